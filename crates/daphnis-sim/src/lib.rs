//! Drives the engine's real code over a model of the store, with faults and orders drawn from one seed.
//!
//! The same seed gives the same history, so a failure can be replayed with a trace.

mod chain;
mod checker;
mod connection;
mod faults;
mod host;
mod machine;
mod operator;
mod orders;
mod process;
pub mod scale;
mod server;
mod sessions;
mod shapes;
mod store;
mod traffic;
mod world;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use checker::{Promise, Violation};

/// A safeguard to switch off, to see that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Sabotage {
    /// The store ignores the version of shard records.
    VersionCheck,
    /// Executors never see stops.
    StopCutoff,
    /// Executors believe that their sessions last three times as long as they do.
    Lease,
    /// Successors do not wait for attempts that tolerate an outage.
    SuccessorWait,
    /// Executors do not keep outcomes on their disks.
    KeptOutcomes,
    /// Old executors join a namespace whose level they do not understand.
    LevelCheck,
    /// A new leader takes the seats that are granted for free.
    GrantedSeats,
    /// A listing looks at the unfinished keys when it ends, and not when it begins.
    EarlyLook,
    /// A command returns as soon as it is stored, and does not wait for early claims.
    EarlyReturn,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub sabotage: Option<Sabotage>,
    /// Prints all that happens.
    pub trace: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub faults: u64,
    pub orders: u64,
    pub attempts: u64,
    pub outcomes: u64,
    /// Crashes after which nothing else was wrong, so that the failover could be timed.
    pub timed_failovers: u64,
    /// Attempts that were still running when their executor came back with a new session.
    pub attempts_kept: u64,
    /// Downstream runs that the checker demanded.
    pub downstream_runs: u64,
    /// Runs of a fixed chain whose upstream times and outputs were checked.
    pub paired_runs: u64,
    /// Fleets that began with executors of the first level.
    pub mixed_fleets: u64,
    /// Attempts that took the last seat of a pool or of a `max_parallel`.
    pub last_seats: u64,
    pub keys: u64,
    /// Keys that finished during a listing that had them.
    pub raced_keys: u64,
    pub service_starts: u64,
    /// Attempts that were claimed before their time, and then started or were lost.
    pub early_claims: u64,
}

pub fn simulate(seed: u64, settings: Settings) -> Result<Totals, Violation> {
    world::World::new(seed, settings).run()
}

/// Runs `seeds` on every core, until one fails. The error names the lowest seed that failed.
pub fn simulate_all(seeds: std::ops::Range<u64>, settings: Settings) -> Result<Totals, (u64, Violation)> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut sum = Totals::default();
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed)) {
            sum = sum.plus(simulate(seed, settings).map_err(|violation| {
                next.store(seeds.end, Relaxed);
                (seed, violation)
            })?);
        }
        Ok(sum)
    };
    let results: Vec<Result<Totals, (u64, Violation)>> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..std::thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    match results.iter().filter_map(|result| result.as_ref().err()).min_by_key(|(seed, _)| *seed) {
        Some(failure) => Err(failure.clone()),
        None => Ok(results.into_iter().flatten().fold(Totals::default(), Totals::plus)),
    }
}

impl Totals {
    fn plus(self, other: Self) -> Self {
        Self {
            faults: self.faults + other.faults,
            orders: self.orders + other.orders,
            attempts: self.attempts + other.attempts,
            outcomes: self.outcomes + other.outcomes,
            timed_failovers: self.timed_failovers + other.timed_failovers,
            attempts_kept: self.attempts_kept + other.attempts_kept,
            downstream_runs: self.downstream_runs + other.downstream_runs,
            paired_runs: self.paired_runs + other.paired_runs,
            mixed_fleets: self.mixed_fleets + other.mixed_fleets,
            last_seats: self.last_seats + other.last_seats,
            keys: self.keys + other.keys,
            raced_keys: self.raced_keys + other.raced_keys,
            service_starts: self.service_starts + other.service_starts,
            early_claims: self.early_claims + other.early_claims,
        }
    }
}
