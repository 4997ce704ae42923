//! The same handlers in each SDK's conformance worker.

use std::path::absolute;

use anyhow::{Context, Result};

use crate::{
    Options,
    rig::{MANY_SLOTS, Rig, median_time},
    row,
};

pub async fn measure(options: &Options) -> Result<()> {
    let built = |path: &str| {
        // A virtual environment's Python is a link, which must not be resolved.
        let file = absolute(path).ok().filter(|file| file.exists());
        file.map(|file| file.display().to_string()).with_context(|| format!("{path} is not built; use tests/bench"))
    };
    let workers = [
        ("Rust", vec![options.daphnis.canonicalize()?.with_file_name("examples/conformance").display().to_string()]),
        ("Java", vec!["java".into(), "-jar".into(), built("sdk/java/conformance/target/daphnis-conformance.jar")?]),
        ("Python", vec![built("sdk/python/.venv/bin/python")?, built("sdk/python/conformance/worker.py")?]),
    ];
    for (language, worker) in workers {
        for size in options.sizes(10_000) {
            let rig = Rig::start(options, &MANY_SLOTS).await?;
            let handler = |name| format!("{{worker: {worker:?}, name: {name}, isolation: shared}}");
            let (noop, chain) = (handler("noop"), handler("chain"));
            let file = format!(
                "jobs:
  wide: {{shards: {size}, handler: {noop}}}
  keys: {{param: '{size}', shards: {{from: {{worker: {worker:?}, name: list}}}}, handler: {noop}}}
  outputs: {{shards: {size}, handler: {chain}}}\n"
            );
            rig.fleet.apply(&file).await?;
            let mut rates = Vec::new();
            for job in ["wide", "keys", "outputs"] {
                let run = async || rig.fleet.ok(&["trigger", job, "--wait"]).await.map(drop);
                // This run starts the workers.
                run().await?;
                rates.push(format!("{:.0}", f64::from(size) / median_time(run).await?.as_secs_f64()));
            }
            row(format!("{language}, {size} at once: shards, keys and outputs a second"), rates.join(", "));
        }
    }
    Ok(())
}
