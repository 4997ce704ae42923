//! The real binary, against real ZooKeeper servers. What ran is judged by the jobs' own witness.
#![cfg(test)]

mod clocks;
mod dependencies;
mod drill;
mod edits;
mod elasticjob;
mod failover;
mod faults;
mod handlers;
mod history;
mod import;
mod lab;
mod mistakes;
mod placement;
mod running;
mod saturn;
mod schedule;
mod stages;
mod stopping;
mod up;
