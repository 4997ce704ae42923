//! The same load on ElasticJob, through the driver in `tests/elasticjob`.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::{
    rig::{EXECUTORS, counter, mebibytes, zookeeper},
    row,
    witness::Window,
};

const DRIVER: &str = "tests/elasticjob/target/driver.jar";
const JOBS: [u32; 6] = [30, 50, 60, 80, 100, 130];
/// Its JVMs take this long to reach their speed.
const WARM_UP: Duration = Duration::from_secs(80);
const SETTLE: Duration = Duration::from_secs(15);
const SECONDS: i64 = 60;

pub async fn measure() -> Result<(String, Vec<Window>)> {
    let (zookeeper, folder) = (zookeeper().await?, tempfile::tempdir()?);
    let jar = std::fs::canonicalize(DRIVER).with_context(|| format!("{DRIVER} is not built; use tests/bench"))?;
    let mut drivers = Vec::new();
    for name in EXECUTORS {
        let mut java = Command::new("java");
        java.args(["-Xmx1g", "-jar"]).arg(&jar).args([
            &zookeeper.hosts(),
            name,
            &JOBS[JOBS.len() - 1].to_string(),
            "3",
        ]);
        java.current_dir(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        drivers.push(java.spawn()?);
    }
    let mut ready = String::new();
    for driver in &mut drivers {
        ready.clear();
        BufReader::new(driver.stdout.as_mut().context("no output")?).read_line(&mut ready).await?;
    }
    let name =
        format!("ElasticJob {}", ready.trim().strip_prefix("ready ").context("ElasticJob's driver did not start")?);

    let mut curve = Vec::new();
    for jobs in JOBS {
        for driver in &mut drivers {
            driver.stdin.as_mut().context("no input")?.write_all(format!("{jobs}\n").as_bytes()).await?;
        }
        tokio::time::sleep(if curve.is_empty() { WARM_UP } else { SETTLE }).await;
        let (packets, started) = (counter(&zookeeper, "Received").await?, std::time::Instant::now());
        let window = Window::watch(folder.path(), i64::from(jobs) * 3 * SECONDS, SECONDS).await?;
        let packets = (counter(&zookeeper, "Received").await? - packets) as f64
            / started.elapsed().as_secs_f64()
            / f64::from(jobs * 3);
        row(format!("{name}, {} shard runs a second", window.load), window);
        row(
            "  memory of an executor",
            format!("{:.0} MiB", drivers.iter().map(|driver| mebibytes(driver.id())).fold(0.0, f64::max)),
        );
        row("  ZooKeeper packets a run", format!("{packets:.1}"));
        curve.push(window);
        if !window.is_held() {
            break;
        }
    }
    row(
        format!("{name}: most shard runs a second"),
        curve.iter().rfind(|window| window.is_held()).map_or(0, |window| window.load),
    );
    Ok((name, curve))
}
