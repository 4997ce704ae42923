//! Real ZooKeeper servers, on loopback.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    address::free_address,
    link::{Link, LinkState},
    process::{Process, Signal},
    wait::wait_for,
};

const DEBIAN_JAR: &str = "/usr/share/java/zookeeper.jar";
/// Quick to start and small, at some cost in peak speed.
const SMALL_JVM: [&str; 3] = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

pub struct Ensemble {
    servers: Vec<Server>,
    /// How each server reaches each other, should that one lead.
    links: BTreeMap<(usize, usize), Link>,
    jvm: Vec<String>,
    _folder: TempDir,
}

struct Server {
    address: SocketAddr,
    folder: PathBuf,
    process: Option<Process>,
}

impl Ensemble {
    /// With ZooKeeper's default timing. One server runs standalone.
    pub async fn start(size: usize) -> Result<Self> {
        Self::start_with(size, 2000, &SMALL_JVM).await
    }

    /// A tick of 500 ms allows sessions from 1 s, and ends them within half a second of their timeout.
    pub async fn start_quick() -> Result<Self> {
        Self::start_with(1, 500, &SMALL_JVM).await
    }

    pub async fn start_with(size: usize, tick_ms: u32, jvm: &[&str]) -> Result<Self> {
        let class_path = match std::env::var("ZOOKEEPER_HOME") {
            Ok(home) => format!("{home}/lib/*"),
            Err(_) => {
                let problem = "ZooKeeper is not installed; install Debian's `zookeeper` package, set ZOOKEEPER_HOME, or give --zookeeper";
                ensure!(Path::new(DEBIAN_JAR).exists(), problem);
                DEBIAN_JAR.into()
            }
        };
        Self::start_from(&class_path, size, tick_ms, jvm).await
    }

    /// One server of the release whose jars are in the `lib` folder of `home`.
    pub async fn start_release(home: &Path) -> Result<Self> {
        Self::start_from(&format!("{}/lib/*", home.display()), 1, 500, &SMALL_JVM).await
    }

    async fn start_from(class_path: &str, size: usize, tick_ms: u32, jvm: &[&str]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("daphnis-zookeeper-").tempdir()?;
        let quorum = (0..size).map(|_| free_address()).collect::<Result<Vec<_>>>()?;
        let election = (0..size).map(|_| free_address().map(|address| address.port())).collect::<Result<Vec<_>>>()?;
        let (mut servers, mut links) = (Vec::new(), BTreeMap::new());
        for own in 0..size {
            let server =
                Server { address: free_address()?, folder: folder.path().join(own.to_string()), process: None };
            let mut config = format!(
                "tickTime={tick_ms}\ninitLimit=10\nsyncLimit=5\nmaxSessionTimeout=600000\ndataDir={}\nclientPortAddress={}\n\
                 clientPort={}\nmaxClientCnxns=0\nadmin.enableServer=false\n4lw.commands.whitelist=srvr,mntr\npreAllocSize=4096\n",
                server.folder.display(),
                server.address.ip(),
                server.address.port(),
            );
            for other in (0..size).filter(|_| size > 1) {
                // ZooKeeper takes one host for both ports, so a link listens on the host of the server behind it.
                let mut address = quorum[other];
                if other != own {
                    let link = Link::on(address.ip(), address.to_string(), Duration::from_secs(4)).await?;
                    address = link.address;
                    links.insert((own, other), link);
                }
                config += &format!("server.{}={address}:{}\n", other + 1, election[other]);
            }
            std::fs::create_dir(&server.folder)?;
            std::fs::write(server.folder.join("myid"), (own + 1).to_string())?;
            std::fs::write(server.folder.join("zoo.cfg"), config)?;
            servers.push(server);
        }
        let jvm = jvm.iter().copied().chain(["-XX:-UsePerfData", "-cp", class_path]).map(Into::into).collect();
        let mut ensemble = Self { servers, links, jvm, _folder: folder };
        (0..size).try_for_each(|server| ensemble.launch(server))?;
        ensemble.await_serving().await?;
        Ok(ensemble)
    }

    pub fn size(&self) -> usize {
        self.servers.len()
    }

    pub fn hosts(&self) -> String {
        self.servers.iter().map(|server| server.address.to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn pid(&self, server: usize) -> Option<u32> {
        self.servers[server].process.as_ref().map(Process::pid)
    }

    /// Starts a server that is not running.
    pub fn launch(&mut self, server: usize) -> Result<()> {
        let Server { folder, process: process @ None, .. } = &mut self.servers[server] else { return Ok(()) };
        let mut java = Command::new("java");
        java.args(&self.jvm).arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(folder.join("zoo.cfg"));
        *process = Some(Process::start(java.current_dir(&folder), &folder.join("output"))?);
        Ok(())
    }

    /// Adds to a server's settings and to the JVM's arguments, from its next launch on.
    pub fn configure(&mut self, server: usize, settings: &str, jvm: &[&str]) -> Result<()> {
        let file = self.servers[server].folder.join("zoo.cfg");
        self.jvm.extend(jvm.iter().map(|argument| argument.to_string()));
        Ok(std::fs::write(&file, std::fs::read_to_string(&file)? + settings)?)
    }

    pub fn kill(&mut self, server: usize) {
        self.servers[server].process = None;
    }

    /// Kills a server, and deletes all that it stored.
    pub fn wipe(&mut self, server: usize) -> Result<()> {
        self.kill(server);
        Ok(std::fs::remove_dir_all(self.data_folder(server))?)
    }

    /// Returns the folder that has all of a server's data.
    pub fn data_folder(&self, server: usize) -> PathBuf {
        self.servers[server].folder.join("version-2")
    }

    pub fn set_frozen(&mut self, server: usize, frozen: bool) {
        if let Some(process) = &mut self.servers[server].process {
            process.signal(if frozen { Signal::SIGSTOP } else { Signal::SIGCONT });
        }
    }

    /// Cuts a server off from the other servers, though not from its clients.
    pub fn set_isolated(&self, server: usize, isolated: bool) {
        for (_, link) in self.links.iter().filter(|((from, to), _)| *from == server || *to == server) {
            link.set(if isolated { LinkState::Cut } else { LinkState::Open });
        }
    }

    /// One of ZooKeeper's four-letter commands.
    pub async fn ask(&self, server: usize, command: &str) -> Option<String> {
        let ask = async {
            let mut stream = TcpStream::connect(self.servers[server].address).await.ok()?;
            let mut answer = String::new();
            stream.write_all(command.as_bytes()).await.ok()?;
            stream.read_to_string(&mut answer).await.ok().map(|_| answer)
        };
        tokio::time::timeout(Duration::from_secs(1), ask).await.ok()?
    }

    /// `leader`, `follower` or `standalone`, while it serves.
    async fn mode(&self, server: usize) -> Option<String> {
        self.ask(server, "srvr").await?.lines().find_map(|line| line.strip_prefix("Mode: ")).map(Into::into)
    }

    pub async fn leader(&self) -> Result<usize> {
        wait_for("ZooKeeper to elect a leader", async || {
            for server in 0..self.size() {
                if self.mode(server).await.is_some_and(|mode| mode != "follower") {
                    return Some(server);
                }
            }
            None
        })
        .await
    }

    pub async fn await_serving(&self) -> Result<()> {
        for server in 0..self.size() {
            wait_for("ZooKeeper to serve", async || self.mode(server).await).await?;
        }
        Ok(())
    }
}
