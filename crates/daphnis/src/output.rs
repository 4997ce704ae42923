//! Results go to standard output and advice to standard error.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
};

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use daphnis_model::time::{MINUTE, SECOND, Span, WallTime, Zone};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::Usage;

/// Standard output was closed by its reader.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => Ok(result?),
    }
}

pub fn print(line: impl Display) -> Result<()> {
    write(format!("{}\n", plain(&line)).as_bytes())
}

pub fn json(value: &impl Serialize) -> Result<()> {
    write((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn advise(line: impl Display) {
    // There is nowhere left to report that this failed.
    _ = writeln!(std::io::stderr(), "{}", plain(&line));
}

/// Fails unless a person at a terminal answers yes.
pub fn ask(question: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!(Usage("there is no terminal on which to ask, so nothing was changed; confirm with --yes".into()));
    }
    write!(std::io::stderr(), "{} [y/N] ", plain(&question))?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was changed");
    }
    Ok(())
}

/// Users' text must not steer the terminal, or break a table's rows.
pub fn plain(text: &impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    write((table.trim_fmt() + "\n").as_bytes())
}

/// Lists the first few entries for a cell, and counts the rest.
pub fn some_of(entries: Vec<String>) -> String {
    const LISTED: usize = 4;
    match entries.split_at_checked(LISTED) {
        Some((listed, rest)) if !rest.is_empty() => format!("{} and {} more", listed.join(", "), rest.len()),
        _ if entries.is_empty() => "-".into(),
        _ => entries.join(", "),
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn time(at: Option<Timestamp>) -> String {
    time_in(at, &Zone::UTC)
}

/// A job's times are shown in its zone, with the offset.
pub fn time_in(at: Option<Timestamp>, zone: &Zone) -> String {
    or_dash(at.map(|at| zone.show(at.into())))
}

/// How long something took, or has taken so far.
pub fn elapsed(started: Option<Timestamp>, ended: Option<Timestamp>) -> String {
    or_dash(started.map(|started| {
        match ended.map_or_else(daphnis_clock::wall, WallTime::from) - WallTime::from(started) {
            millis @ ..SECOND => format!("{}ms", millis.max(0)),
            millis @ ..MINUTE => format!("{:.1}s", millis as f64 / 1000.0),
            millis => Span(millis / SECOND * SECOND).to_string(),
        }
    }))
}
