//! A job that keeps its own account of when it ran, in a file that Daphnis never sees.
//!
//! While it works it holds a lock on its shard, so the kernel itself tells of two at once.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use daphnis_model::{
    keys,
    run::RunId,
    time::{Span, WallTime},
};
use daphnis_worker::{Handler, Worker};
use serde::{Deserialize, Serialize};

/// The first argument that makes the binary a witness.
pub const COMMAND: &str = "witness";
/// The variable that names the fleet's folder. It also marks the fleet's processes.
pub const FOLDER: &str = "WITNESS_FOLDER";
/// The variable that names the binary, for jobs to call.
pub const PROGRAM: &str = "WITNESS";

const LEDGER: &str = "ledger";
const HEARTBEAT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// `start`, `alive`, `end`, `overlap`, or whatever a job or a hook chose to note.
    pub event: String,
    pub at: WallTime,
    pub job: String,
    pub run: RunId,
    pub shard: u32,
    pub stage: String,
    pub attempt: u32,
    pub fence: u64,
    pub executor: String,
    pub pid: u32,
    pub remark: String,
}

impl Entry {
    /// Names the shard of a start. Keys and the hosts of `each_executor` have other numbers in each run, so a shard
    /// that has a parameter is named by it.
    fn shard_name(&self) -> String {
        let Self { job, shard, remark, .. } = self;
        if remark.is_empty() { format!("{job}.{shard}") } else { format!("{job}@{}", keys::hash(remark)) }
    }
}

/// One spell of work, as it saw itself.
#[derive(Clone, Debug)]
pub struct Spell {
    pub start: Entry,
    pub last_seen: WallTime,
    pub is_finished: bool,
}

pub struct Ledger(pub Vec<Entry>);

struct Witness {
    folder: PathBuf,
    identity: Entry,
}

/// `work LENGTH [deaf]`, `note EVENT [REMARK...]` or `worker`. A length is a duration, or a file to wait for.
pub fn run(arguments: &[String]) -> Result<()> {
    if arguments == ["worker"] {
        return serve();
    }
    let variable =
        |name: &str| std::env::var(format!("DAPHNIS_{name}")).context("a witness runs only as a job of a drill");
    let witness = Witness::new(Entry {
        event: String::new(),
        at: WallTime::default(),
        job: variable("JOB")?,
        run: variable("RUN")?.parse().map_err(anyhow::Error::msg)?,
        shard: variable("SHARD")?.parse()?,
        stage: variable("STAGE")?,
        attempt: variable("ATTEMPT")?.parse()?,
        fence: variable("FENCE")?.parse()?,
        executor: variable("EXECUTOR")?,
        pid: std::process::id(),
        remark: variable("SHARD_PARAM")?,
    })?;
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["note", event, remark @ ..] => witness.note(event, &remark.join(" ")),
        ["work", length] => witness.work(length, || false),
        ["work", length, "deaf"] => {
            signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::default())?;
            witness.work(length, || false)
        }
        _ => bail!("a witness takes `work LENGTH [deaf]` or `note EVENT [REMARK...]`"),
    }
}

/// The same as handlers: `work` for the length in the job's parameter, and `deaf`, which ignores cancellation.
fn serve() -> Result<()> {
    let witness = |context: &daphnis_worker::Context| {
        Witness::new(Entry {
            event: String::new(),
            at: WallTime::default(),
            job: context.job.clone(),
            run: context.run.parse().map_err(anyhow::Error::msg)?,
            shard: context.shard,
            stage: context.stage.clone(),
            attempt: context.attempt,
            fence: context.fence,
            executor: context.executor.clone(),
            pid: std::process::id(),
            remark: context.shard_param.clone(),
        })
    };
    let handler = |is_deaf: bool| {
        Handler::blocking(move |context| witness(&context)?.work(&context.param, || !is_deaf && context.cancelled()))
            .post_force_stop(move |context| {
                witness(&context)?.note("hook", context.stop_cause.as_deref().unwrap_or_default())
            })
    };
    Ok(Worker::new().handler("work", handler(false)).handler("deaf", handler(true)).serve()?)
}

impl Witness {
    /// `identity` is copied into every entry. Its remark is the shard's parameter.
    fn new(identity: Entry) -> Result<Self> {
        Ok(Self {
            folder: std::env::var_os(FOLDER).context("a witness runs only as a job of a drill")?.into(),
            identity,
        })
    }

    fn note(&self, event: &str, remark: &str) -> Result<()> {
        let entry = Entry { event: event.into(), at: crate::now(), remark: remark.into(), ..self.identity.clone() };
        let mut ledger = OpenOptions::new().create(true).append(true).open(self.folder.join(LEDGER))?;
        Ok(ledger.write_all((serde_json::to_string(&entry)? + "\n").as_bytes())?)
    }

    /// Works for a duration, or until a file of that name is in the fleet's folder, unless it is cancelled.
    fn work(&self, length: &str, is_cancelled: impl Fn() -> bool) -> Result<()> {
        let lock = File::create(self.folder.join(format!("{}.lock", self.identity.shard_name())))?;
        if lock.try_lock().is_err() {
            self.note("overlap", "")?;
        }
        self.note("start", &self.identity.remark)?;
        let end = length.parse::<Span>().ok().map(|length| Instant::now() + length.duration());
        while end.map_or_else(|| !self.folder.join(length).exists(), |end| Instant::now() < end) {
            std::thread::sleep(
                end.map_or(HEARTBEAT, |end| end.saturating_duration_since(Instant::now()).min(HEARTBEAT)),
            );
            if is_cancelled() {
                return self.note("alive", "");
            } else if end.is_none_or(|end| Instant::now() < end) {
                self.note("alive", "")?;
            }
        }
        self.note("end", "")
    }
}

impl Ledger {
    pub(crate) fn read(folder: &Path) -> Self {
        let text = std::fs::read_to_string(folder.join(LEDGER)).unwrap_or_default();
        // The last line may be half written.
        Self(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub fn notes(&self, job: &str, event: &str) -> Vec<Entry> {
        self.0.iter().filter(|entry| entry.job == job && entry.event == event).cloned().collect()
    }

    /// In the order of their starts.
    pub fn spells(&self) -> Vec<Spell> {
        let (mut spells, mut open) = (Vec::new(), BTreeMap::new());
        for entry in &self.0 {
            let key = (&entry.job, entry.run, entry.shard, entry.fence);
            if entry.event == "start" {
                open.insert(key, spells.len());
                spells.push(Spell { start: entry.clone(), last_seen: entry.at, is_finished: false });
            } else if let Some(&index) = open.get(&key).filter(|_| ["alive", "end"].contains(&&*entry.event)) {
                (spells[index].last_seen, spells[index].is_finished) = (entry.at, entry.event == "end");
            }
        }
        spells
    }

    pub fn spells_of(&self, job: &str) -> Vec<Spell> {
        self.spells().into_iter().filter(|spell| spell.start.job == job).collect()
    }

    /// Returns the most spells that were at work at one time, of those whose start is counted.
    pub fn most_at_once(&self, is_counted: impl Fn(&Entry) -> bool) -> usize {
        let spells: Vec<_> = self.spells().into_iter().filter(|spell| is_counted(&spell.start)).collect();
        let at_work = |at| spells.iter().filter(|spell| (spell.start.at..spell.last_seen).contains(&at)).count();
        spells.iter().map(|spell| at_work(spell.start.at)).max().unwrap_or(0)
    }

    /// The times that a shard's lock was already held, or that a fence failed to rise.
    pub fn overlaps(&self) -> Vec<Entry> {
        let mut fences = BTreeMap::new();
        let is_overlap = |entry: &&Entry| {
            entry.event == "overlap"
                || (entry.event == "start" && fences.insert(entry.shard_name(), entry.fence) >= Some(entry.fence))
        };
        self.0.iter().filter(is_overlap).cloned().collect()
    }
}
