//! A ZooKeeper and a fleet for one test. Jobs have `work` and `note`, from `bin/`, on their path.

use std::{
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
};

use daphnis_model::{
    api::{Accepted, AlertRow, AttemptRow, RunDetail, RunRow, Status},
    name::Name,
    run::{RunId, State},
    time::WallTime,
};
use daphnis_sandbox::{Ensemble, Fleet, Output, free_address, process::Process, wait_for, witness::Entry};
use daphnis_store::{Connector, Namespace, Secret, ZooKeeperOptions};
use daphnis_testbed::postgres::Postgres;

/// Long enough to outlast a busy machine's pauses, and short enough to wait for.
pub const SHORT_SESSION: &[&str] = &["--session-timeout", "5s"];

pub struct Lab {
    fleet: Fleet,
    pub zookeeper: Ensemble,
    pub postgres: Option<Postgres>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
}

/// Makes two tests of each of these functions.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test($crate::lab::Database::Sqlite).await
            }

            #[tokio::test]
            async fn postgres() {
                super::$test($crate::lab::Database::Postgres).await
            }
        })+
    };
}
pub(crate) use on_both_databases;

/// What the server answered. A body that is not JSON is a string.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: reqwest::header::HeaderMap,
    pub body: serde_json::Value,
}

impl Answer {
    pub async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) }
    }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().into()
}

pub fn fleet_on(zookeeper: &str) -> Fleet {
    let mut fleet =
        Fleet::new(env!("CARGO_BIN_EXE_daphnis").as_ref(), zookeeper, Secret::generate().unwrap().reveal()).unwrap();
    let path = format!("{}/tests/e2e/bin:{}", env!("CARGO_MANIFEST_DIR"), std::env::var("PATH").unwrap());
    fleet.env.push(("PATH".into(), path));
    fleet
}

impl Lab {
    /// Neither a server nor executors.
    pub async fn bare() -> Self {
        let zookeeper = Ensemble::start_quick().await.unwrap();
        Self { fleet: fleet_on(&zookeeper.hosts()), zookeeper, postgres: None }
    }

    /// Neither a server nor executors, but any server will have this database and these flags.
    pub async fn on(database: Database, server_flags: &[&str]) -> Self {
        let mut lab = Self::bare().await;
        lab.server_flags.extend(server_flags.iter().map(|flag| flag.to_string()));
        if database == Database::Postgres {
            let postgres = Postgres::start().await;
            lab.server_flags.extend(["--database".into(), postgres.url()]);
            lab.postgres = Some(postgres);
        }
        lab
    }

    /// Another server with the same flags and admin token, and its URL.
    pub async fn second_server(&self) -> (Process, String) {
        let (mut command, address) = (self.command(), free_address().unwrap().to_string());
        command.args(["server", "--zookeeper", &self.zookeeper.hosts(), "--listen", &address, "--data-dir", "second"]);
        command.args(["--admin-token-file", "server/admin.token"]).args(&self.server_flags);
        let process = Process::start(&mut command, &self.folder().join("second.log")).unwrap();
        self.logged("second", "serving on").await;
        (process, format!("http://{address}"))
    }

    /// `line` is like `GET /metrics`. An empty token is none.
    pub fn request(&self, token: &str, line: &str, body: serde_json::Value) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let request = http().request(method.parse().unwrap(), format!("{}{path}", self.url()));
        let request = if body.is_null() { request } else { request.json(&body) };
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }

    pub async fn call(&self, line: &str, body: serde_json::Value) -> Answer {
        Answer::to(self.request(&self.token(), line, body)).await
    }

    pub async fn new_token(&self, name_and_flags: &str) -> String {
        self.cli(&format!("token create {name_and_flags}")).await.trim().into()
    }

    /// Runs a command line with another token.
    pub async fn run_as(&self, token: &str, line: &str) -> Output {
        let mut command = self.client(&line.split(' ').collect::<Vec<_>>());
        command.env("DAPHNIS_TOKEN", token);
        Output::of(command).await.unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.folder().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// The first executor is the leader.
    pub async fn new(executors: &[&str], flags: &[&str]) -> Self {
        let mut lab = Self::bare().await;
        lab.start(executors, flags).await;
        lab
    }

    pub async fn start(&mut self, executors: &[&str], flags: &[&str]) {
        self.start_server().await.unwrap();
        for name in executors {
            self.start_executor(name, flags).await.unwrap();
        }
    }

    /// `jobs` is what goes under `jobs:`.
    pub async fn define(&self, jobs: &str) -> String {
        self.apply(&format!("jobs:\n {jobs}")).await.unwrap()
    }

    /// Runs a command line that has to succeed. No argument may have a space.
    pub async fn cli(&self, line: &str) -> String {
        self.ok(&line.split(' ').collect::<Vec<_>>()).await.unwrap()
    }

    pub async fn list<T: serde::de::DeserializeOwned>(&self, line: &str) -> T {
        self.json(&line.split(' ').collect::<Vec<_>>()).await.unwrap()
    }

    /// Runs a command line that has to fail, and returns what it said.
    pub async fn refused(&self, line: &str) -> String {
        let Output { code, stdout, stderr } = self.run(&line.split(' ').collect::<Vec<_>>()).await.unwrap();
        assert_eq!(code, Some(1), "{line}: {stdout}{stderr}");
        stderr
    }

    pub async fn trigger(&self, job_and_flags: &str) -> RunId {
        self.list::<Accepted>(&format!("trigger {job_and_flags}")).await.run
    }

    pub async fn detail(&self, job: &str, run: RunId) -> RunDetail {
        self.list::<Status>(&format!("status {job} --run {run}")).await.run.unwrap()
    }

    /// Waits for a run to end.
    pub async fn outcome(&self, job: &str, run: RunId) -> RunDetail {
        self.until("the run to end", async || {
            Some(self.detail(job, run).await).filter(|run| run.summary.state.is_final())
        })
        .await
    }

    /// Triggers a job, and waits for the run to end.
    pub async fn complete(&self, job: &str) -> RunDetail {
        self.outcome(job, self.trigger(job).await).await
    }

    /// Oldest first.
    pub async fn runs(&self, job: &str) -> Vec<RunRow> {
        self.list::<Vec<_>>(&format!("runs {job} --limit 10000")).await.into_iter().rev().collect()
    }

    /// Waits for at least `count` runs in `state`, and returns all such.
    pub async fn runs_in(&self, job: &str, state: State, count: usize) -> Vec<RunRow> {
        let found = async || {
            Some(self.runs(job).await.into_iter().filter(|run| run.state == state).collect::<Vec<_>>())
                .filter(|runs| runs.len() >= count)
        };
        self.until(&format!("{count} {state} runs of {job}"), found).await
    }

    /// By shard, then oldest first.
    pub async fn attempts(&self, job: &str) -> Vec<AttemptRow> {
        let mut attempts: Vec<AttemptRow> = self.list(&format!("attempts {job} --limit 10000")).await;
        attempts.sort_by_key(|attempt| (attempt.shard, attempt.fence));
        attempts
    }

    pub async fn attempt_states(&self, job: &str) -> Vec<State> {
        self.attempts(job).await.iter().map(|attempt| attempt.state).collect()
    }

    pub fn notes(&self, job: &str, event: &str) -> Vec<Entry> {
        self.ledger().notes(job, event)
    }

    pub fn remarks(&self, job: &str, event: &str) -> Vec<String> {
        self.notes(job, event).into_iter().map(|note| note.remark).collect()
    }

    /// Waits for at least `count` such notes, and returns all.
    pub async fn noted(&self, job: &str, event: &str, count: usize) -> Vec<Entry> {
        self.until(&format!("{count} `{event}` notes of {job}"), async || {
            Some(self.notes(job, event)).filter(|notes| notes.len() >= count)
        })
        .await
    }

    pub async fn until<T>(&self, what: &str, ask: impl AsyncFnMut() -> Option<T>) -> T {
        wait_for(what, ask).await.unwrap()
    }

    pub async fn logged(&self, process: &str, text: &str) {
        self.until(&format!("{process} to say `{text}`"), async || self.log(process).contains(text).then_some(()))
            .await;
    }

    /// Waits until the executors, by name, own these numbers of shards.
    pub async fn placed(&self, shards: &[u32]) {
        let owned = async || self.listed().await.unwrap().iter().map(|row| row.shards).collect::<Vec<_>>();
        self.until(&format!("a placement of {shards:?}"), async || (owned().await == shards).then_some(())).await;
    }

    /// A session of the test's own, in the default namespace.
    pub async fn store(&self) -> Namespace {
        let options = ZooKeeperOptions {
            transport: Default::default(),
            hosts: self.zookeeper.hosts(),
            secret: self.secret.parse().unwrap(),
            session_timeout: std::time::Duration::from_secs(60),
            namespace: None,
            outlasts_outages: false,
        };
        Namespace::open(&options.connect().await.unwrap(), &Name::default_namespace()).await.unwrap()
    }

    /// Waits for an alert.
    pub async fn alerted(&self, event: &str, subject: &str) -> AlertRow {
        let is_wanted = |row: &AlertRow| row.event.as_str() == event && &*row.subject == subject;
        self.until(&format!("the alert {event} for {subject}"), async || {
            self.list::<Vec<AlertRow>>("alerts").await.into_iter().find(is_wanted)
        })
        .await
    }

    /// Waits until `why` says this.
    pub async fn explained(&self, job: &str, text: &str) -> String {
        self.until(&format!("`why` to say `{text}`"), async || {
            Some(self.cli(&format!("why {job}")).await).filter(|why| why.contains(text))
        })
        .await
    }

    /// Waits until the executor is listed in this state.
    pub async fn in_state(&self, name: &str, state: &str) {
        self.until(&format!("{name} to be {state}"), async || {
            self.listed().await.ok()?.iter().any(|row| &*row.name == name && row.state.as_str() == state).then_some(())
        })
        .await;
    }

    /// Waits until no executor of this name is registered.
    pub async fn await_gone(&self, name: &str) {
        self.until(&format!("the session of {name} to end"), async || {
            self.listed().await.ok()?.iter().all(|row| &*row.name != name).then_some(())
        })
        .await;
    }

    /// From now on, executors are started by this shell script, which ends in `exec "$@"`.
    pub fn wrap_executors(&mut self, before: &[&str], script: &str) {
        self.executor_wrapper = [before, &["sh", "-c", script, "sh"]].concat().into_iter().map(Into::into).collect();
    }

    /// Returns the lines that jobs have written to a file.
    pub fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.folder().join(file)).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Waits for at least `count` lines, and returns all.
    pub async fn written(&self, file: &str, count: usize) -> Vec<String> {
        self.until(file, async || Some(self.lines(file)).filter(|lines| lines.len() >= count)).await
    }

    /// Lets work that waits for this file finish.
    pub fn release(&self, file: &str) {
        std::fs::write(self.folder().join(file), "").unwrap();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.names()
                .into_iter()
                .chain(["server".into()])
                .for_each(|name| eprintln!("--- {name}\n{}", self.log(&name)));
        } else {
            let overlaps = self.ledger().overlaps();
            assert!(overlaps.is_empty(), "two attempts of a shard overlapped: {overlaps:?}");
        }
    }
}

impl Deref for Lab {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Fleet {
        &mut self.fleet
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

/// Checks that each shard has one note for every second from the first fire to the last that all shards reached.
#[track_caller]
pub fn assert_every_second_once(notes: &[Entry], shards: u32) {
    let fires = |shard| notes.iter().filter(|note| note.shard == shard).map(|note| note.run.at).collect::<Vec<_>>();
    let first = notes.iter().map(|note| note.run.at).min().unwrap();
    for fires in (0..shards).map(fires) {
        assert_eq!(fires, (first.0..=fires.last().unwrap().0).step_by(1000).map(WallTime).collect::<Vec<_>>());
    }
}
