//! What a server keeps in SQL: the history of jobs, accounts, and alerts.
//!
//! The store is the only truth about the present. Jobs keep running, and can be stopped, while the database is down.

mod accounts {
    pub mod audit;
    pub mod logins;
    mod namespaces;
    pub mod sessions;
    mod tokens;
}
mod alerts {
    pub mod channels;
    pub mod deliveries;
    pub mod incidents;
    mod silences;
}
mod database;
mod drills;
mod history {
    pub mod activity;
    pub mod attempts;
    mod evidence;
    pub mod failures;
    pub mod fleet;
    mod ids;
    mod ingest;
    pub mod jobs;
    pub mod log_search;
    mod logs;
    mod progress;
    pub mod retention;
    pub mod runs;
    mod shard_rows;
    pub mod successes;
    pub mod summaries;
}
mod page;
mod sql;

pub use accounts::{logins::Login, sessions::SignIn};
pub use alerts::{channels::StoredChannel, deliveries::Delivery, incidents::AlertChanges};
pub use database::Database;
pub use history::{
    activity::Activity,
    attempts::Busy,
    failures::Failures,
    jobs::Remembered,
    log_search::Search,
    retention::Retention,
    runs::{RunFilter, StoredRun},
    successes::RunCounts,
    summaries::UnfinishedAttempt,
};
pub use page::{Page, Paging, PagingError};
pub use sql::{backend::is_refusal_of_data, postgres_url::PostgresUrl, transfer::copy_to_postgres};
