//! The service in this process, on the embedded store, SQLite and a paused clock.
#![cfg(test)]

mod accounts;
mod alerts;
mod apply;
mod calendars;
mod cluster;
mod runs;
