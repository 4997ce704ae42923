//! This module has a server's state for one namespace, and the code that commands, queries and background work share.

pub mod catalog;
pub mod chain;
pub mod drills;
mod health;
pub mod hints;
mod jobs;
pub mod journal;
pub mod levels;
pub mod quota;
mod report;
pub mod service;
