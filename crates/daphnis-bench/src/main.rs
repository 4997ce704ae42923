//! The benchmark. Counts and lateness come from the jobs' own witness. `tests/bench` builds and runs it.

mod bulk;
mod chart;
mod commands;
mod compare;
mod elasticjob;
mod history;
mod interfaces;
mod rig;
mod scale;
mod sdks;
mod trial;
mod witness;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use trial::Contender;

// This binary is also the worker, and a busy worker would choose a quick allocator too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "tests/bench", args_override_self = true)]
pub struct Options {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Run Daphnis alone, briefly and small, to see that the benchmark works
    #[arg(long)]
    smoke: bool,
    /// Compare only these [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How often each comparison is made. The median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// In runs a second: the loads of `lateness` or, for each contender in turn, the first load of `most`. For `bulk`,
    /// the numbers of jobs
    #[arg(long, value_delimiter = ',')]
    loads: Vec<u32>,
    /// Where lateness against load is drawn
    #[arg(long, default_value = "target/lateness.svg")]
    chart: PathBuf,
    /// The binary to measure, such as that of another release
    #[arg(long)]
    daphnis: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Lateness and memory with `command` jobs, and how many start a second
    Commands,
    /// Lateness of runs that do nothing, every second, beside the peers
    Lateness,
    /// The most of such runs a second, and what happens at twice that
    Most,
    /// 10,000 such runs that are due at once
    Burst,
    /// Such runs on ElasticJob, at rising loads
    Elasticjob,
    /// Saturn's published maximum, in one namespace
    Saturn,
    /// Commands on thousands of jobs, and long backfills
    Bulk,
    /// Each feature through the command line, the API and the console
    Interfaces,
    /// The same handlers in Rust, Java and Python
    Sdks,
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

    fn rounds(&self) -> u32 {
        if self.smoke { 1 } else { self.rounds }
    }

    fn contenders(&self) -> Vec<Contender> {
        match &self.only[..] {
            [] if self.smoke => vec![Contender::Sqlite, Contender::Postgres],
            [] => Contender::value_variants().into(),
            only => only.into(),
        }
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
        let is_long = matches!(part, Part::Elasticjob | Part::Most | Part::Burst | Part::Sdks);
        options.parts.contains(part) || (options.parts.is_empty() && !(options.smoke && is_long))
    };
    let mut curves = Vec::new();
    for part in Part::value_variants().iter().copied().filter(is_wanted) {
        match part {
            Part::Commands => commands::measure(options).await?,
            Part::Lateness => curves.extend(compare::lateness(options).await?),
            Part::Most => compare::most(options).await?,
            Part::Burst => compare::burst(options).await?,
            Part::Elasticjob => curves.push(elasticjob::measure().await?),
            Part::Saturn => scale::saturn(options).await?,
            Part::Bulk => bulk::measure(options).await?,
            Part::Interfaces => interfaces::measure(options).await?,
            Part::Sdks => sdks::measure(options).await?,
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
