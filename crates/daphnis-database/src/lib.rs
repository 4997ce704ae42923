//! What a server keeps in SQL: the history of jobs, accounts, and alerts.
//!
//! The store is the only truth about the present. Jobs keep running, and can be stopped, while the database is down.

mod accounts {
    pub mod audit;
    mod namespaces;
    pub mod sessions;
    mod tokens;
}
mod alerts {
    mod channels;
    pub mod deliveries;
    pub mod incidents;
    mod silences;
}
mod database;
mod history {
    pub mod activity;
    pub mod attempts;
    pub mod failures;
    pub mod fleet;
    mod ids;
    mod ingest;
    mod jobs;
    pub mod log_search;
    mod logs;
    pub mod retention;
    pub mod runs;
    mod shard_rows;
    pub mod successes;
    pub mod summaries;
}
mod page;
mod sql;

pub use accounts::sessions::SignIn;
pub use alerts::{deliveries::Delivery, incidents::AlertChanges};
pub use database::Database;
pub use history::{
    activity::Activity,
    attempts::Busy,
    failures::Failures,
    log_search::Search,
    retention::Retention,
    runs::{RunFilter, StoredRun},
    successes::RunCounts,
    summaries::UnfinishedAttempt,
};
pub use page::{Page, Paging, PagingError};
