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
    /// Instead, measure what a failure and a join cost in a fleet of this many executors, each with 1,000 shards
    #[arg(long, value_name = "EXECUTORS", value_parser = clap::value_parser!(u32).range(12..=1000), exclusive = true)]
    scale: Option<u32>,
    /// Switch off a safeguard
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

fn main() -> ExitCode {
    let Arguments { seeds, from, replay, scale, sabotage } = Arguments::parse();
    if let Some(executors) = scale {
        let report = |event: &str, cost| println!("{event}: {cost:?}");
        return daphnis_sim::scale::measure(executors, 1000, report).map_or_else(
            |violation| {
                println!("{violation:?}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        );
    }
    let (from, seeds) = replay.map_or((from, seeds), |seed| (seed, 1));
    let started = Instant::now();
    match simulate_all(from..from.saturating_add(seeds), Settings { sabotage, trace: replay.is_some() }) {
        Ok(totals) => {
            println!("{seeds} seeds kept every promise, in {:.0?}: {totals:?}", started.elapsed());
            ExitCode::SUCCESS
        }
        Err((seed, violation)) => {
            eprintln!("seed {seed} broke {:?}: {}\nSee it with --replay {seed}", violation.promise, violation.detail);
            ExitCode::FAILURE
        }
    }
}
