//! This thin layer over SQL takes statements with numbered parameters, and returns rows as structs.
//!
//! Statements are written for SQLite, in the part of it that [`postgres`] can translate.

pub mod backend;
pub mod filter;
mod migrations;
mod postgres;
mod postgres_probe;
pub mod postgres_url;
mod sqlite;
pub mod statement;
pub mod transfer;
