//! Events on this executor's disk, in numbered files of JSON lines, each small enough for one write to the store.

use std::{collections::VecDeque, fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use daphnis_model::{
    decode, encode,
    journal::{Event, What},
    name::Uid,
    time::{Millis, WallTime},
};
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};

use super::{Diverted, Place, ranges::Ranges};

const SEGMENT_BYTES: u64 = 256 << 10;
const RANGES_PER_WRITE: usize = 100;
/// The number is the version of the format of this folder.
const GAP_FILE: &str = "gap.1.json";

/// A spell during which the journal was full, and what it has cost so far.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gap {
    pub uid: Uid,
    pub from: WallTime,
    pub folded: u64,
    pub dropped: u64,
    pub interrupted: bool,
}

pub struct Backlog {
    folder: PathBuf,
    limit: u64,
    bytes: Gauge,
    gap: Option<Gap>,
    /// Numbers and sizes, oldest first.
    segments: VecDeque<(u64, u64)>,
    /// The last segment, while it takes more.
    open: Option<File>,
    is_failing: bool,
    ranges: Ranges,
    /// Ranges that are being handed in.
    outgoing: Vec<Event>,
}

impl Backlog {
    pub fn open(folder: PathBuf, limit: u64, bytes: Gauge) -> Result<Self> {
        let mut segments = Vec::new();
        for entry in std::fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
            let entry = entry?;
            if let Ok(number) = entry.file_name().to_string_lossy().parse::<u64>() {
                segments.push((number, entry.metadata()?.len()));
            }
        }
        segments.sort_unstable();
        bytes.set(segments.iter().map(|(_, size)| *size as i64).sum());
        let gap = std::fs::read(folder.join(GAP_FILE)).ok().and_then(|bytes| decode(&bytes).ok());
        let (segments, ranges, outgoing) = (segments.into(), Ranges::default(), Vec::new());
        let mut backlog = Self { folder, limit, bytes, gap, segments, open: None, is_failing: false, ranges, outgoing };
        if backlog.gap.is_none() && !backlog.segments.is_empty() {
            backlog.open_gap(crate::clock::wall());
        }
        backlog.save_gap(true);
        Ok(backlog)
    }

    pub fn gap(&self) -> Option<Gap> {
        self.gap
    }

    pub fn open_gap(&mut self, from: WallTime) {
        self.gap = Some(Gap { uid: daphnis_store::new_uid(), from, folded: 0, dropped: 0, interrupted: false });
        self.is_failing = false;
        self.save_gap(true);
    }

    pub fn close_gap(&mut self) {
        self.gap = None;
        // One that stays behind is only reported twice.
        _ = std::fs::remove_file(self.folder.join(GAP_FILE));
    }

    /// While this process runs, the file says what would be true if it died.
    fn save_gap(&self, is_running: bool) {
        if let Some(gap) = self.gap {
            // Without the file, the server goes by the executor's disappearance.
            _ = std::fs::write(
                self.folder.join(GAP_FILE),
                encode(&Gap { interrupted: gap.interrupted || is_running, ..gap }),
            );
        }
    }

    pub fn has_room(&self) -> bool {
        !self.is_failing && (self.bytes.get() as u64) < self.limit
    }

    pub fn add(&mut self, Diverted { event, place, next_fire }: Diverted) {
        if place == Place::Disk && self.append(&event) {
            return;
        }
        let outcomes = outcomes(&event);
        let is_folded = self.ranges.fold(event, next_fire);
        if let Some(gap) = &mut self.gap {
            *(if is_folded { &mut gap.folded } else { &mut gap.dropped }) += outcomes;
        }
    }

    pub fn give_up(&mut self, event: &Event) {
        if let Some(gap) = &mut self.gap {
            gap.dropped += outcomes(event);
        }
    }

    /// Returns whether the disk took it.
    fn append(&mut self, event: &Event) -> bool {
        let result = self.write(&[encode(event), vec![b'\n']].concat());
        if let Err(error) = &result {
            // The segment may end in half a line, so nothing more goes into it.
            self.open = None;
            if !std::mem::replace(&mut self.is_failing, true) {
                tracing::warn!("outcomes are kept only as ranges: cannot write to {}: {error}", self.folder.display());
            }
        }
        result.is_ok()
    }

    fn write(&mut self, line: &[u8]) -> std::io::Result<()> {
        let (last, size) = self.segments.back().copied().unwrap_or_default();
        let mut file = match self.open.take().filter(|_| size < SEGMENT_BYTES) {
            Some(file) => file,
            None => File::create(self.path(last + 1)).inspect(|_| self.segments.push_back((last + 1, 0)))?,
        };
        file.write_all(line)?;
        self.open = Some(file);
        self.segments.back_mut().into_iter().for_each(|(_, size)| *size += line.len() as u64);
        self.bytes.inc_by(line.len() as i64);
        Ok(())
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// What to hand in next. It stays until [`Backlog::remove_oldest`].
    pub fn oldest(&mut self) -> std::io::Result<Option<Vec<Event>>> {
        if self.outgoing.is_empty() && self.segments.is_empty() {
            self.outgoing = self.ranges.take(RANGES_PER_WRITE);
        }
        if !self.outgoing.is_empty() {
            return Ok(Some(self.outgoing.clone()));
        }
        let Some(&(number, _)) = self.segments.front() else { return Ok(None) };
        self.open.take_if(|_| self.segments.len() == 1);
        let text = match std::fs::read(self.path(number)) {
            // Only a file that is gone is given up. Any other may be readable later.
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error),
            text => text,
        };
        let lines = text.iter().flat_map(|text| text.split_inclusive(|byte| *byte == b'\n'));
        let events: Vec<Option<Event>> = lines.map(|line| decode(line).ok()).collect();
        if let Some(gap) = &mut self.gap {
            gap.interrupted |= text.is_err() || events.contains(&None);
        }
        Ok(Some(events.into_iter().flatten().collect()))
    }

    pub fn remove_oldest(&mut self) {
        if !self.outgoing.is_empty() {
            self.outgoing.clear();
        } else if let Some((number, size)) = self.segments.pop_front() {
            self.bytes.dec_by(size as i64);
            // One that stays behind is only handed in twice.
            _ = std::fs::remove_file(self.path(number));
        }
    }

    /// Before an orderly exit.
    pub fn close(&mut self) {
        let ranges = [std::mem::take(&mut self.outgoing), self.ranges.take(usize::MAX)].concat();
        let is_whole = ranges.iter().all(|range| self.append(range));
        self.save_gap(!is_whole);
    }
}

fn outcomes(event: &Event) -> u64 {
    if let What::Shard(transition) = &event.what { transition.outcomes() } else { 0 }
}
