//! Starts jobs when the jobs that they come `after` have succeeded. The scheduled time is the key of a whole chain.
//!
//! [`tally`] turns the receipts of shards into outcomes of runs. The [`Graph`] says from the schedules alone which cycles
//! of a dependant an outcome belongs to. [`matching`] adds the outcome to them, and [`cycles`] starts or records the run.

pub mod cycles;
mod graph;
pub mod matching;
mod moves;
pub mod pace;
mod pairing;
mod past_pairings;
pub mod tally;
mod timetable;

pub use graph::{Graph, zone_of};
pub use moves::Moves;
pub use pairing::{Need, Target};
pub use timetable::{Days, Timetable};
