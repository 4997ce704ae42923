//! The real binary, against real ZooKeeper servers. What ran is judged by the jobs' own witness.
#![cfg(test)]

mod access;
mod alerts;
mod api;
mod browser;
mod clocks;
mod console;
mod console_guards;
mod console_pages;
mod database;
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
mod outages;
mod placement;
mod postgres;
mod receivers;
mod running;
mod saturn;
mod saturn_rest;
mod schedule;
mod stages;
mod stopping;
mod transport;
mod up;
mod visitor;
