//! Servers that only tests need. The `daphnis` binary does not link this crate; its drills use `daphnis-sandbox`.
#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    reason = "a helper that cannot be set up should fail its test at once"
)]

pub mod postgres;
pub mod receivers;
