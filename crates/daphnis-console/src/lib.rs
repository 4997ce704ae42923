//! The web console. Pages are rendered here. They work without their script, which only keeps them up to date.

/// Formats a sentence in the reader's language.
macro_rules! say {
    ($prefs:expr, $english:literal, $chinese:literal) => {
        if $prefs.is_chinese { format!($chinese) } else { format!($english) }
    };
}

mod components {
    pub mod absent_hosts;
    pub mod action;
    pub mod attention;
    pub mod charts;
    pub mod dialog;
    pub mod followers;
    pub mod form;
    pub mod graph;
    pub mod grid;
    pub mod layout;
    pub mod needs_attention;
    pub mod parts;
    pub mod timeline;
    pub mod timetable;
    pub mod why;
}
mod console;
mod pages {
    pub mod actions;
    pub mod admin;
    pub mod alerts;
    pub mod backfill;
    pub mod batch;
    pub mod calendars;
    pub mod deleted;
    pub mod drills;
    pub mod editor;
    pub mod executors;
    pub mod job;
    pub mod jobs;
    pub mod log;
    pub mod log_search;
    pub mod overview;
    pub mod pause;
    pub mod pools;
    pub mod reload;
    pub mod revisions;
    pub mod run;
    pub mod runs;
    pub mod sign_in;
    pub mod silences;
    pub mod single_sign_on;
    pub mod upload;
}
mod request {
    pub mod fields;
    pub mod guard;
    pub mod live;
    pub mod view;
}
mod router;
mod translations {
    mod actions;
    mod messages;
    pub mod preferences;
    pub mod schedule;
}

pub use router::router;
