//! A PostgreSQL server for one test, on loopback.

use std::{
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use daphnis_sandbox::{
    Output, free_address,
    process::{Process, Signal},
    wait_for,
};
use nix::unistd::{User, getuid};
use tempfile::TempDir;

pub const PASSWORD: &str = "the-databases-own-password";

pub struct Postgres {
    address: SocketAddr,
    process: Option<Process>,
    folder: TempDir,
    settings: &'static [&'static str],
}

fn program(name: &str) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed; use tests/run");
    let programs = versions.map(|version| version.unwrap().path().join("bin").join(name));
    let mut command = Command::new(programs.filter(|path: &PathBuf| path.exists()).max().unwrap());
    // It refuses to run as root.
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir("/");
    command
}

fn owner() -> Option<User> {
    getuid().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}

impl Postgres {
    /// Starts a small server that does not wait for its disk.
    pub async fn start() -> Self {
        Self::start_with(&["-F", "-B", "16MB"]).await
    }

    pub async fn start_with(settings: &'static [&'static str]) -> Self {
        let folder = tempfile::Builder::new().prefix("daphnis-postgres-").tempdir_in("/tmp").unwrap();
        std::os::unix::fs::chown(folder.path(), owner().map(|user| user.uid.as_raw()), None).unwrap();
        std::fs::write(folder.path().join("password"), PASSWORD).unwrap();
        let mut create = program("initdb");
        // A locale that does not sort by bytes, as most real databases have.
        create.args(["--username=daphnis", "--auth=scram-sha-256", "--no-sync", "--encoding=UTF8", "--locale=C"]);
        create.args(["--locale-provider=icu", "--icu-locale=en", "--pwfile"]).arg(folder.path().join("password"));
        create.arg(folder.path().join("data"));
        let output = Output::of(create).await.unwrap();
        assert_eq!(output.code, Some(0), "{output:?}");
        let mut postgres = Self { address: free_address().unwrap(), process: None, folder, settings };
        postgres.launch().await;
        postgres
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Process::pid)
    }

    pub fn url(&self) -> String {
        format!("postgres://daphnis:{PASSWORD}@{}/postgres", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Loads what [`Postgres::dump`] has returned into a new schema `public`.
    pub async fn restore(&self, dump: &str) {
        let file = self.folder.path().join("dump.sql");
        std::fs::write(
            &file,
            format!("SET transaction_read_only = off; DROP SCHEMA public CASCADE; CREATE SCHEMA public;\n{dump}"),
        )
        .unwrap();
        let mut command = program("psql");
        command.args(["-X1q", "-v", "ON_ERROR_STOP=1", "-d", &self.url(), "-f"]).arg(file);
        let output = Output::of(command).await.unwrap();
        assert_eq!(output.code, Some(0), "{output:?}");
    }

    /// Restarts with TLS. `pem` has the key and the certificate.
    pub async fn use_certificate(&mut self, pem: &Path) {
        let file = self.folder.path().join("server.pem");
        std::fs::copy(pem, &file).unwrap();
        std::os::unix::fs::chown(&file, owner().map(|user| user.uid.as_raw()), None).unwrap();
        for setting in ["ssl_cert_file", "ssl_key_file"] {
            self.ask(&format!("ALTER SYSTEM SET {setting} = '{}'", file.display())).await;
        }
        self.ask("ALTER SYSTEM SET ssl = on").await;
        self.stop();
        self.launch().await;
    }

    /// Starts PgBouncer in transaction mode, with fewer connections than a server uses. Returns it with its URL.
    pub fn start_pooler(&self) -> (Process, String) {
        let (address, folder) = (free_address().unwrap(), self.folder.path());
        let settings = format!(
            "[databases]\npostgres = host={} port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            self.address.ip(),
            self.address.port(),
            address.ip(),
            address.port()
        );
        std::fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(folder.join("users"), format!("\"daphnis\" \"{PASSWORD}\"\n")).unwrap();
        let mut command = Command::new("/usr/sbin/pgbouncer");
        command
            .args(owner().into_iter().flat_map(|user| ["-u".into(), user.name]))
            .arg("pgbouncer.ini")
            .current_dir(folder);
        let url = self.url().replace(&self.address.to_string(), &address.to_string());
        (Process::start(&mut command, &folder.join("pgbouncer.log")).unwrap(), url)
    }

    pub async fn launch(&mut self) {
        let mut command = program("postgres");
        command.arg("-D").arg(self.folder.path().join("data")).args(self.settings).args(["-k", ""]);
        command.args(["-h", &self.address.ip().to_string(), "-p", &self.address.port().to_string()]);
        self.process = Some(Process::start(&mut command, &self.folder.path().join("log")).unwrap());
        wait_for("PostgreSQL", async || self.try_ask("SELECT 1").await).await.unwrap();
    }

    /// At once, as a crash would, but it frees its shared memory.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::SIGQUIT);
            while process.status().is_none() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
    }

    async fn try_ask(&self, sql: &str) -> Option<String> {
        let mut command = program("psql");
        command.args(["-XAt", "-d", &self.url(), "-c", sql]);
        Output::of(command).await.ok().filter(|output| output.code == Some(0)).map(|output| output.stdout)
    }

    pub async fn ask(&self, sql: &str) -> String {
        self.try_ask(sql).await.unwrap()
    }

    pub async fn dump(&self) -> String {
        let mut command = program("pg_dump");
        command.arg(self.url());
        Output::of(command).await.unwrap().stdout
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- postgres\n{}", std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
        self.stop();
    }
}
