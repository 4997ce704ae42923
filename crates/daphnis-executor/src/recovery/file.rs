//! The recovery file: lines of JSON that say what one executor process runs, and which outcomes it has yet to store.
//!
//! A separate thread writes the file, so a slow disk delays neither the lease nor a start. Later versions of Daphnis
//! have to be able to read the file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use daphnis_engine::recovery::{Note, Unreleased};
use daphnis_model::{decode, logs::AttemptId, name::Uid, time::Monotonic};
use daphnis_process::{TreeEvent, cgroup::Cgroup, tree::ProcessId};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{clock, recovery::Place, scratch::create_private};

/// After a write, entries gather for this long, so that a busy executor does not wake the thread for each.
const GATHER: Duration = Duration::from_millis(2);
/// The writer looks after the file this often, and records in it that the executor is alive.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// Two flushes to the disk are at least this far apart. A power cut loses what was written since the last flush.
const SYNC_PAUSE: Duration = Duration::from_millis(200);
/// The file is written afresh when it has grown by this much, as the supervisor reads all of it during a failover.
const GROWTH_BYTES: usize = 1 << 20;
const CLOSE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// This id names the executor process, and marks the processes that it starts.
    pub id: Uid,
    pub process: ProcessId,
    pub place: Place,
    pub cgroup: Option<Cgroup>,
}

/// A keeper is named by its process id.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Header(Box<Header>),
    Note(Note),
    /// `attempt` is `None` for a worker's tree, which belongs to no single attempt.
    TreeBegins {
        keeper: ProcessId,
        attempt: Option<AttemptId>,
    },
    Session {
        keeper: i32,
        session: i32,
    },
    TreeGone {
        keeper: i32,
    },
    /// The attempt runs in the worker below this keeper.
    Calls {
        attempt: AttemptId,
        keeper: i32,
    },
    /// At this monotonic time, the process sessions recorded earlier in the file still belonged to the trees.
    Alive(Monotonic),
}

impl From<TreeEvent> for Entry {
    fn from(event: TreeEvent) -> Self {
        match event {
            TreeEvent::Begins { keeper, attempt } => Self::TreeBegins { keeper, attempt },
            TreeEvent::Session { keeper, session } => Self::Session { keeper, session },
            TreeEvent::Gone { keeper } => Self::TreeGone { keeper },
        }
    }
}

pub struct Tree {
    pub keeper: ProcessId,
    pub session: Option<i32>,
    attempt: Option<AttemptId>,
}

/// This is the state that results from applying all entries of a file.
#[derive(Default)]
pub struct Contents {
    pub header: Option<Header>,
    pub unreleased: Unreleased,
    pub trees: BTreeMap<i32, Tree>,
    calls: BTreeMap<AttemptId, i32>,
    pub alive_at: Monotonic,
}

impl Contents {
    /// Lines that cannot be decoded are skipped. A crash may cut the last line short, and a power cut may cut any line.
    pub fn read(path: &Path) -> Self {
        let (mut contents, bytes) = (Self::default(), std::fs::read(path).unwrap_or_default());
        bytes.split(|byte| *byte == b'\n').filter_map(|line| decode(line).ok()).for_each(|entry| contents.add(entry));
        contents
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Header(header) => self.header = Some(*header),
            Entry::Note(note) => {
                if let Note::Ended(attempt, ..) = &note {
                    self.calls.remove(attempt);
                }
                self.unreleased.add(note);
            }
            Entry::TreeBegins { keeper, attempt } => {
                _ = self.trees.insert(keeper.number, Tree { keeper, session: None, attempt })
            }
            Entry::Session { keeper, session } => {
                _ = self.trees.entry(keeper).and_modify(|tree| tree.session = Some(session))
            }
            Entry::TreeGone { keeper } => _ = self.trees.remove(&keeper),
            Entry::Calls { attempt, keeper } => _ = self.calls.insert(attempt, keeper),
            Entry::Alive(at) => self.alive_at = at,
        }
    }

    /// Returns the fewest entries that reproduce these contents.
    fn entries(&self) -> impl Iterator<Item = Entry> {
        let trees = self.trees.values().flat_map(|&Tree { keeper, session, attempt }| {
            let session = session.map(|session| Entry::Session { keeper: keeper.number, session });
            [Entry::TreeBegins { keeper, attempt }].into_iter().chain(session)
        });
        let calls = self.calls.iter().map(|(&attempt, &keeper)| Entry::Calls { attempt, keeper });
        let header = self.header.clone().map(|header| Entry::Header(Box::new(header)));
        let notes = self.unreleased.notes().map(Entry::Note);
        header.into_iter().chain(notes).chain(trees).chain(calls).chain([Entry::Alive(self.alive_at)])
    }

    pub(super) fn attempts_below(&self, keepers: &BTreeSet<i32>) -> impl Iterator<Item = AttemptId> {
        let calls = self.calls.iter().filter(|(_, keeper)| keepers.contains(keeper)).map(|(attempt, _)| *attempt);
        keepers.iter().filter_map(|keeper| self.trees.get(keeper)?.attempt).chain(calls)
    }
}

#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Message>);

enum Message {
    Entry(Entry),
    /// The writer answers once all earlier entries are written. It removes the file if there is nothing to recover.
    Close(oneshot::Sender<()>),
}

struct Writer {
    path: PathBuf,
    contents: Contents,
    /// This is `None` after a failure, until the whole file has been written again.
    file: Option<Arc<File>>,
    /// These are the file's size when it was last rewritten, and the number of bytes added since.
    sizes: (usize, usize),
    syncs: mpsc::SyncSender<Arc<File>>,
    is_failing: bool,
}

impl Recorder {
    /// Starts the writer, and also returns the file's path.
    pub fn start(folder: &Path, header: Header) -> io::Result<(Self, PathBuf)> {
        let path = folder.join(format!("{}.1.jsonl", header.id));
        let ((sender, messages), (syncs, unsynced)) = (mpsc::channel(), mpsc::sync_channel::<Arc<File>>(1));
        let contents = Contents { header: Some(header), ..Contents::default() };
        let mut writer = Writer { path: path.clone(), contents, file: None, sizes: (0, 0), syncs, is_failing: false };
        writer.rewrite();
        std::thread::Builder::new().spawn(move || writer.run(&messages))?;
        std::thread::Builder::new().spawn(move || {
            for file in unsynced {
                _ = file.sync_data();
                std::thread::sleep(SYNC_PAUSE);
            }
        })?;
        Ok((Self(sender), path))
    }

    pub fn record(&self, entry: Entry) {
        _ = self.0.send(Message::Entry(entry));
    }

    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        _ = self.0.send(Message::Close(done));
        _ = tokio::time::timeout(CLOSE_WAIT, closed).await;
    }
}

impl Writer {
    fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let mut ticked = Instant::now();
        loop {
            let first = match messages.recv_timeout(TICK) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (mut lines, mut closing, mut has_notes) = (Vec::new(), None, false);
            let is_tick = ticked.elapsed() >= TICK;
            let alive =
                (is_tick && !self.contents.trees.is_empty()).then(|| Message::Entry(Entry::Alive(clock::monotonic())));
            for message in first.into_iter().chain(messages.try_iter()).chain(alive) {
                match message {
                    Message::Entry(entry) => {
                        has_notes |= matches!(entry, Entry::Note(_));
                        write_line(&mut lines, &entry);
                        self.contents.add(entry);
                    }
                    Message::Close(done) => closing = Some(done),
                }
            }
            self.append(&lines, has_notes);
            if let Some(done) = closing {
                if self.contents.trees.is_empty() && self.contents.unreleased.attempts().next().is_none() {
                    _ = std::fs::remove_file(&self.path);
                }
                return done.send(()).unwrap_or_default();
            }
            let is_lost = || self.file.as_ref().is_none_or(|file| file.metadata().is_ok_and(|file| file.nlink() == 0));
            if self.sizes.1 > GROWTH_BYTES + self.sizes.0 || (is_tick && is_lost()) {
                self.rewrite();
            }
            if is_tick {
                ticked = Instant::now();
            }
            std::thread::sleep(GATHER);
        }
    }

    /// Only notes cause a flush. Other entries do not matter after a power cut, because no process survives one.
    fn append(&mut self, lines: &[u8], has_notes: bool) {
        // After a failed write the file may end in half a line, so nothing more goes into it.
        self.file.take_if(|file| file.write_all(lines).is_err());
        self.sizes.1 += lines.len();
        if let Some(file) = self.file.as_ref().filter(|_| has_notes) {
            // If a flush is waiting already, it covers these lines too.
            _ = self.syncs.try_send(file.clone());
        }
    }

    fn rewrite(&mut self) {
        let mut lines = Vec::new();
        self.contents.alive_at = clock::monotonic();
        self.contents.entries().for_each(|entry| write_line(&mut lines, &entry));
        self.sizes = (lines.len(), 0);
        let replace = || {
            let folder = self.path.parent().unwrap_or(Path::new("/"));
            create_private(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&lines)?;
            draft.as_file().sync_data()?;
            io::Result::Ok(draft.persist(&self.path)?)
        };
        let result = replace().map(|file| self.file = Some(Arc::new(file)));
        if let Err(error) = &result
            && !self.is_failing
        {
            tracing::warn!("outcomes would not survive a crash: cannot write {}: {error}", self.path.display());
        }
        self.is_failing = result.is_err();
    }
}

fn write_line(lines: &mut Vec<u8>, entry: &Entry) {
    // Writing to memory cannot fail.
    _ = serde_json::to_writer(&mut *lines, entry);
    lines.push(b'\n');
}
