use std::{process::ExitCode, time::Instant};

use clap::Parser;
use daphnis_sim::{Sabotage, Settings, simulate_all};

/// Simulates fleets under faults, and checks the promises of Daphnis
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this one seed, and print all that happens
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Switch off a safeguard
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

fn main() -> ExitCode {
    let Arguments { seeds, from, replay, sabotage } = Arguments::parse();
    let (from, seeds) = replay.map_or((from, seeds), |seed| (seed, 1));
    let started = Instant::now();
    match simulate_all(from..from.saturating_add(seeds), Settings { sabotage, trace: replay.is_some() }) {
        Ok(totals) => {
            println!("{seeds} seeds kept every promise, in {:.0?}: {totals:?}", started.elapsed());
            ExitCode::SUCCESS
        }
        Err((seed, violation)) => {
            println!("seed {seed} broke {:?}: {}\nSee it with --replay {seed}", violation.promise, violation.detail);
            ExitCode::FAILURE
        }
    }
}
