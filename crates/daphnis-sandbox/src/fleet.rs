//! A server and executors of the real binary, each executor behind links of its own.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use daphnis_model::api::ExecutorRow;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{
    address::free_address,
    link::{Link, LinkState},
    process,
    process::{Process, Signal},
    wait::{PATIENCE, wait_for},
    witness,
    witness::Ledger,
};

pub struct Fleet {
    pub binary: PathBuf,
    pub secret: String,
    /// Given to every executor.
    pub executor_flags: Vec<String>,
    /// A command line that each executor's own is appended to, as to `nohup`.
    pub executor_wrapper: Vec<String>,
    /// Given to the server.
    pub server_flags: Vec<String>,
    /// Added to the environment of every process.
    pub env: Vec<(String, String)>,
    /// Without links, executors reach ZooKeeper directly, and their connections cannot be faulted.
    pub has_links: bool,
    hosts: Vec<String>,
    chroot: String,
    address: SocketAddr,
    server: Option<Process>,
    executors: BTreeMap<String, Executor>,
    folder: Folder,
}

struct Executor {
    supervisor: Process,
    links: Vec<Link>,
    flags: Vec<String>,
}

/// Whatever still carries its mark when it is dropped has escaped, and is killed.
struct Folder(TempDir);

impl Drop for Folder {
    fn drop(&mut self) {
        process::marked(witness::FOLDER, self.0.path()).into_iter().for_each(|pid| process::send(pid, Signal::SIGKILL));
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Fleet {
    /// Starts nothing yet. `zookeeper` may end in a chroot.
    pub fn new(binary: &Path, zookeeper: &str, secret: String) -> Result<Self> {
        let (hosts, chroot) = zookeeper.split_at(zookeeper.find('/').unwrap_or(zookeeper.len()));
        let with_port =
            |host: &str| if host.contains(':') { host.trim().into() } else { format!("{}:2181", host.trim()) };
        Ok(Self {
            binary: binary.into(),
            secret,
            executor_flags: Vec::new(),
            executor_wrapper: Vec::new(),
            server_flags: Vec::new(),
            env: Vec::new(),
            has_links: true,
            hosts: hosts.split(',').map(with_port).collect(),
            chroot: chroot.into(),
            address: free_address()?,
            server: None,
            executors: BTreeMap::new(),
            folder: Folder(tempfile::Builder::new().prefix("daphnis-fleet-").tempdir()?),
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.0.path()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn zookeeper(&self) -> String {
        self.hosts.join(",") + &self.chroot
    }

    pub fn token(&self) -> String {
        std::fs::read_to_string(self.folder().join("server/admin.token")).unwrap_or_default().trim().into()
    }

    /// The binary, deaf to the settings of any real fleet on this machine.
    pub fn command(&self) -> Command {
        self.wrapped_command(&[])
    }

    /// The same, run by the command line `wrapper`.
    pub fn wrapped_command(&self, wrapper: &[String]) -> Command {
        let mut command = Command::new(wrapper.first().map_or(&*self.binary, Path::new));
        if let Some((_, arguments)) = wrapper.split_first() {
            command.args(arguments).arg(&self.binary);
        }
        let inherited = std::env::vars_os()
            .filter(|(name, _)| name == "DAPHNIS_LOG" || !name.as_encoded_bytes().starts_with(b"DAPHNIS_"));
        command.env_clear().envs(inherited).current_dir(self.folder()).env("XDG_DATA_HOME", self.folder());
        command
            .env(witness::FOLDER, self.folder())
            .env(witness::PROGRAM, &self.binary)
            .env("DAPHNIS_SECRET", &self.secret);
        command.envs(self.env.iter().cloned());
        command
    }

    /// Has a server started, with its output in `log("server")`.
    pub fn launch_server(&mut self, flags: &[&str]) -> Result<()> {
        let mut command = self.command();
        command.args([
            "server",
            "--zookeeper",
            &self.zookeeper(),
            "--listen",
            &self.address.to_string(),
            "--data-dir",
            "server",
        ]);
        self.server =
            Some(Process::start(command.args(&self.server_flags).args(flags), &self.folder().join("server.log"))?);
        Ok(())
    }

    pub async fn start_server(&mut self) -> Result<()> {
        self.launch_server(&[])?;
        wait_for("the server", async || self.run(&["jobs"]).await.ok().filter(|output| output.code == Some(0)))
            .await
            .map(drop)
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    pub fn server_pid(&self) -> Option<u32> {
        self.server.as_ref().map(Process::pid)
    }

    /// Has an executor started, with its output in `log(name)`. An earlier one of that name is killed.
    pub async fn launch_executor(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        self.executors.remove(name);
        let mut links = Vec::new();
        for host in self.hosts.iter().filter(|_| self.has_links) {
            links.push(Link::to(host.clone()).await?);
        }
        let linked = links.iter().map(|link| link.address.to_string()).collect::<Vec<_>>().join(",") + &self.chroot;
        let mut command = self.wrapped_command(&self.executor_wrapper);
        command.args(["executor", "--zookeeper", &if self.has_links { linked } else { self.zookeeper() }]);
        command.env("DAPHNIS_NAME", name).args(["--data-dir", name]).args(&self.executor_flags).args(flags);
        let supervisor = Process::start(&mut command, &self.folder().join(format!("{name}.log")))?;
        self.executors.insert(
            name.into(),
            Executor { supervisor, links, flags: flags.iter().map(|flag| flag.to_string()).collect() },
        );
        Ok(())
    }

    /// Starts a host again, with the flags that it had.
    pub async fn relaunch(&mut self, name: &str) -> Result<()> {
        let flags = self.executor(name)?.flags.clone();
        self.launch_executor(name, &flags.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    pub async fn start_executor(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        self.launch_executor(name, flags).await?;
        self.await_joined(name).await
    }

    /// Waits until the executor's present process is registered.
    pub async fn await_joined(&self, name: &str) -> Result<()> {
        let has_joined = async || {
            self.listed()
                .await
                .ok()?
                .into_iter()
                .find(|row| &*row.name == name && row.pid.is_some() && row.pid == self.executor_pid(name))
        };
        wait_for(&format!("{name} to join"), has_joined).await.map(drop)
    }

    pub async fn listed(&self) -> Result<Vec<ExecutorRow>> {
        self.json(&["executors"]).await
    }

    pub async fn leader(&self) -> Result<String> {
        wait_for("a leader", async || {
            Some(self.listed().await.ok()?.into_iter().find(|row| row.leader)?.name.to_string())
        })
        .await
    }

    pub fn names(&self) -> Vec<String> {
        self.executors.keys().cloned().collect()
    }

    fn executor(&mut self, name: &str) -> Result<&mut Executor> {
        self.executors.get_mut(name).with_context(|| format!("there is no executor {name}"))
    }

    pub fn supervisor(&mut self, name: &str) -> Result<&mut Process> {
        self.executor(name).map(|executor| &mut executor.supervisor)
    }

    /// The supervisor and all below it.
    pub fn processes_of(&self, name: &str) -> Vec<u32> {
        let supervisor = self.executors.get(name).map(|executor| executor.supervisor.pid());
        supervisor
            .filter(|pid| process::parent(*pid) == Some(std::process::id()))
            .map(process::tree)
            .unwrap_or_default()
    }

    /// The supervisor's child. There is none while it waits to start another.
    pub fn executor_pid(&self, name: &str) -> Option<u32> {
        self.processes_of(name).into_iter().skip(1).find(|pid| process::first_argument(*pid) == "executor")
    }

    /// The fork server, and then the keepers.
    pub fn keepers_of(&self, name: &str) -> Vec<u32> {
        self.processes_of(name).into_iter().filter(|pid| process::first_argument(*pid) == "keepers").collect()
    }

    /// Stops Daphnis's own processes of a host, and returns them. Those of its jobs get no signal.
    pub fn freeze_daphnis(&mut self, name: &str) -> Result<Vec<u32>> {
        let supervisor = self.supervisor(name)?.pid();
        let all: Vec<u32> =
            [supervisor].into_iter().chain(self.executor_pid(name)).chain(self.keepers_of(name)).collect();
        // Parents come first, as each continues a child of its own that has been stopped.
        all.iter().for_each(|pid| process::send(*pid, Signal::SIGSTOP));
        Ok(all)
    }

    /// Does what `pkill -9 daphnis` does on its host, so quickly that no process can act on another's death.
    pub fn kill_daphnis(&mut self, name: &str) -> Result<()> {
        self.freeze_daphnis(name)?.iter().rev().for_each(|pid| process::send(*pid, Signal::SIGKILL));
        Ok(())
    }

    /// Signals the executor alone: not its supervisor, nor its attempts.
    pub fn signal_executor(&self, name: &str, signal: Signal) -> Result<u32> {
        self.executor_pid(name)
            .inspect(|pid| process::send(*pid, signal))
            .with_context(|| format!("{name} is not running"))
    }

    pub fn kill_host(&mut self, name: &str) -> Result<()> {
        self.supervisor(name).map(Process::kill_tree)
    }

    pub async fn await_exit(&mut self, name: &str) -> Result<ExitStatus> {
        let supervisor = self.supervisor(name)?;
        wait_for(&format!("{name} to exit"), async || supervisor.status()).await
    }

    /// An executor's links, one to each ZooKeeper server.
    pub fn links(&self, name: &str) -> &[Link] {
        self.executors.get(name).map_or(&[], |executor| &executor.links)
    }

    pub fn set_links(&self, name: &str, state: LinkState) {
        self.links(name).iter().for_each(|link| link.set(state));
    }

    pub fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder().join(format!("{name}.log"))).unwrap_or_default()).into()
    }

    /// What the jobs have witnessed so far.
    pub fn ledger(&self) -> Ledger {
        Ledger::read(self.folder())
    }

    /// Every process of this fleet, also one whose parent has died.
    pub fn processes(&self) -> Vec<u32> {
        process::marked(witness::FOLDER, self.folder())
    }

    /// A client's command line, with this fleet's server and token.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = self.command();
        command.args(arguments).env("DAPHNIS_SERVER", self.url()).env("DAPHNIS_TOKEN", self.token());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<Output> {
        Output::of(self.client(arguments)).await
    }

    /// Runs a command that has to succeed, and returns what it printed.
    pub async fn ok(&self, arguments: &[&str]) -> Result<String> {
        let output = self.run(arguments).await?;
        ensure!(output.code == Some(0), "`daphnis {}` failed: {}{}", arguments.join(" "), output.stdout, output.stderr);
        Ok(output.stdout)
    }

    pub async fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        Ok(serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat()).await?)?)
    }

    /// Writes `jobs.yaml` in the fleet's folder, and applies it.
    pub async fn apply(&self, file: &str) -> Result<String> {
        std::fs::write(self.folder().join("jobs.yaml"), file)?;
        self.ok(&["apply", "-f", "jobs.yaml"]).await
    }
}

impl Output {
    pub async fn of(command: Command) -> Result<Self> {
        let mut command = tokio::process::Command::from(command);
        let running = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output();
        let output = tokio::time::timeout(PATIENCE, running)
            .await
            .with_context(|| format!("{:?} did not end", command.as_std().get_args()))??;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }
}
