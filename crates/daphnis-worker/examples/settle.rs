//! A handler that resumes from its checkpoint and cleans up after a stop. `jobs.yaml`, beside this file, runs it.

use std::{error::Error, time::Duration};

use daphnis_worker::{Context, Handler, Worker};

const BATCHES: u8 = 20;

fn settle(context: Context) -> Result<String, Box<dyn Error>> {
    let done = context.checkpoint().and_then(|saved| saved.first().copied()).unwrap_or(0);
    for batch in done + 1..=BATCHES {
        context.sleep(Duration::from_millis(200))?;
        context.save_checkpoint([batch])?;
        context.log(format!("{}: batch {batch} of {BATCHES}", context.shard_param));
    }
    Ok(format!("settled {}", context.shard_param))
}

fn release(context: Context) {
    context.log(format!(
        "released the lock on {} ({})",
        context.shard_param,
        context.stop_cause.as_deref().unwrap_or_default()
    ));
}

fn main() -> std::io::Result<()> {
    Worker::new().handler("settle", Handler::blocking(settle).post_force_stop(release)).serve()
}
