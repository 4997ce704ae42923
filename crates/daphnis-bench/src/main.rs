//! The benchmark. Counts and lateness come from the jobs' own witness. `tests/bench` builds and runs it.

mod chart;
mod commands;
mod elasticjob;
mod history;
mod load;
mod rig;
mod scale;
mod witness;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(name = "tests/bench")]
pub struct Options {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Run each part but ElasticJob briefly and small, to see that it works
    #[arg(long)]
    smoke: bool,
    /// Measure only these loads of the `load` part, in shard runs a second
    #[arg(long, value_delimiter = ',')]
    loads: Vec<u32>,
    /// Where lateness against load is drawn
    #[arg(long, default_value = "target/lateness.svg")]
    chart: PathBuf,
    #[arg(long, hide = true)]
    daphnis: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Lateness and memory with `command` jobs, and how many start a second
    Commands,
    /// No-op handlers every second, at rising loads
    Load,
    /// The same on ElasticJob
    Elasticjob,
    /// Saturn's published maximum, in one namespace
    Saturn,
    /// The crash of an executor with many running shards
    Crash,
    /// The cost of jobs that are not due
    Idle,
    /// One job with many shards
    Wide,
    /// Many executors joining at once
    Crowd,
    /// Listings and storage at a million runs
    History,
}

impl Options {
    /// A tenth of the size and then all of it, so that a cost that grows faster than the work shows.
    fn sizes(&self, full: u32) -> Vec<u32> {
        if self.smoke { vec![(full / 400).max(3)] } else { vec![full / 10, full] }
    }

    fn seconds(&self, full: i64) -> i64 {
        if self.smoke { 2 } else { full }
    }
}

/// `println!` would abort on a closed pipe, and leave the fleet running.
fn say(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

/// One row of the table.
fn row(measure: impl std::fmt::Display, figure: impl std::fmt::Display) {
    say(format!("{:<66} {figure}", measure.to_string()));
}

fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|command| command == witness::WORKER) {
        return witness::serve();
    }
    let options = Options::parse();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        tokio::select! {
            result = measure(&options) => result,
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        }
    })
}

async fn measure(options: &Options) -> Result<()> {
    let is_wanted = |part: &Part| {
        options.parts.contains(part) || (options.parts.is_empty() && !(options.smoke && *part == Part::Elasticjob))
    };
    let mut curves = Vec::new();
    for part in Part::value_variants().iter().copied().filter(is_wanted) {
        match part {
            Part::Commands => commands::measure(options).await?,
            Part::Load => curves.push(("Daphnis".into(), load::measure(options).await?)),
            Part::Elasticjob => curves.push(elasticjob::measure().await?),
            Part::Saturn => scale::saturn(options).await?,
            Part::Crash => scale::crash(options).await?,
            Part::Idle => scale::idle(options).await?,
            Part::Wide => scale::wide(options).await?,
            Part::History => history::measure(options).await?,
            Part::Crowd => scale::crowd(options).await?,
        }
        say("");
    }
    if !curves.is_empty() {
        std::fs::write(&options.chart, chart::draw(&curves))?;
        say(format!("Lateness against load is drawn in {}", options.chart.display()));
    }
    Ok(())
}
