//! Reads other schedulers' jobs.
