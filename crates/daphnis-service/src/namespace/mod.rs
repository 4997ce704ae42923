//! This module has a server's state for one namespace, and the code that commands, queries and background work share.

pub mod catalog;
pub mod chain;
mod health;
pub mod hints;
mod jobs;
pub mod journal;
pub mod levels;
pub mod quota;
pub mod service;
