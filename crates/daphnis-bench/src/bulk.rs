//! Commands that act on many jobs or many fires at once.

use anyhow::Result;
use daphnis_model::time::{MINUTE, to_the_second};
use daphnis_sandbox::now;

use crate::{
    Options,
    rig::{Rig, handler, jobs, timed},
    row,
};

pub async fn measure(options: &Options) -> Result<()> {
    let counts = if options.loads.is_empty() { options.sizes(10_000) } else { options.loads.clone() };
    for count in counts {
        many_jobs(options, count).await?;
    }
    for fires in options.sizes(10_000) {
        backfill(options, fires).await?;
    }
    Ok(())
}

async fn many_jobs(options: &Options, count: u32) -> Result<()> {
    let rig = Rig::start(options, &[]).await?;
    let file = jobs(count, |_| "schedule: '0 0 0 1 1 ? 2099', command: 'true'".into());
    row(format!("{count} jobs: `apply`"), format!("{:.0?}", timed(rig.fleet.apply(&file)).await?));
    rig.await_placement(count).await?;
    row("  `apply` with no change", format!("{:.0?}", timed(rig.fleet.apply(&file)).await?));
    let names: Vec<String> = (0..count).map(|job| format!("j{job}")).collect();
    for command in ["disable", "enable"] {
        let line: Vec<&str> = std::iter::once(command).chain(names.iter().map(String::as_str)).collect();
        row(format!("  `{command}` of all"), format!("{:.0?}", timed(rig.fleet.ok(&line)).await?));
    }
    for command in ["jobs", "export"] {
        row(format!("  `{command}`"), format!("{:.0?}", timed(rig.fleet.ok(&[command])).await?));
    }
    Ok(())
}

async fn backfill(options: &Options, fires: u32) -> Result<()> {
    let (rig, handler) = (Rig::start(options, &[]).await?, handler()?);
    rig.fleet.apply(&jobs(1, |_| format!("schedule: '0 * * * * ?', {handler}"))).await?;
    // This run starts the worker.
    rig.fleet.ok(&["trigger", "j0", "--wait"]).await?;
    let last = now().floor(MINUTE) - 10 * MINUTE;
    let (from, to) = (to_the_second(last - i64::from(fires - 1) * MINUTE), to_the_second(last));
    let time = timed(rig.fleet.ok(&["backfill", "j0", "--from", &from, "--to", &to, "--force", "--wait"])).await?;
    row(format!("A backfill of {fires} fires"), format!("{:.0} a second", f64::from(fires) / time.as_secs_f64()));
    Ok(())
}
