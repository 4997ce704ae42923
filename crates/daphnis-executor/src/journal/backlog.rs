//! The backlog keeps events on this executor's disk, in numbered files of JSON lines. Each file is small enough for one
//! write to the store.

use std::{collections::VecDeque, path::PathBuf};

use anyhow::{Context, Result};
use daphnis_model::{
    decode, encode,
    journal::{Event, What},
    name::Uid,
    time::WallTime,
};
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};

use crate::{
    journal::{Diverted, Place, ranges::Ranges},
    segment_files::{SegmentFiles, SegmentName},
};

const SEGMENT_BYTES: u64 = 256 << 10;
const RANGES_PER_WRITE: usize = 100;
/// The number in the file name is the version of this folder's format.
const GAP_FILE: &str = "gap.1.json";

/// A gap is a period during which the journal was full. It records what that has cost so far.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gap {
    pub uid: Uid,
    pub from: WallTime,
    pub folded: u64,
    pub dropped: u64,
    pub interrupted: bool,
}

pub struct Backlog {
    files: SegmentFiles,
    limit: u64,
    bytes: Gauge,
    gap: Option<Gap>,
    /// The segments are listed with their sizes, and the oldest comes first.
    segments: VecDeque<(SegmentName, u64)>,
    is_last_open: bool,
    is_failing: bool,
    ranges: Ranges,
    /// These ranges are being sent to the store.
    outgoing: Vec<Event>,
}

impl Backlog {
    pub fn open(folder: PathBuf, limit: u64, bytes: Gauge) -> Result<Self> {
        let files = SegmentFiles::new(&folder);
        let segments = files.list().with_context(|| format!("cannot read {}", folder.display()))?;
        bytes.set(segments.iter().map(|(_, size)| *size as i64).sum());
        let gap = std::fs::read(folder.join(GAP_FILE)).ok().and_then(|bytes| decode(&bytes).ok());
        let (segments, ranges, outgoing) = (segments.into(), Ranges::default(), Vec::new());
        let mut backlog =
            Self { files, limit, bytes, gap, segments, is_last_open: false, is_failing: false, ranges, outgoing };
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
        // If the file cannot be removed, the only harm is that the gap is reported twice.
        _ = std::fs::remove_file(self.files.folder().join(GAP_FILE));
    }

    /// While this process runs, the gap file describes the gap as it would be if the process died now.
    fn save_gap(&self, is_running: bool) {
        if let Some(gap) = self.gap {
            // If the file cannot be written, the server relies on the executor's disappearance instead.
            _ = std::fs::write(
                self.files.folder().join(GAP_FILE),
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

    /// Returns whether the event was written to the disk.
    fn append(&mut self, event: &Event) -> bool {
        let result = self.write(&[encode(event), vec![b'\n']].concat());
        if let Err(error) = &result {
            // The segment may end in half a line, so nothing more goes into it.
            self.is_last_open = false;
            if !std::mem::replace(&mut self.is_failing, true) {
                tracing::warn!(
                    "outcomes are kept only as ranges: cannot write to {}: {error}",
                    self.files.folder().display()
                );
            }
        }
        result.is_ok()
    }

    fn write(&mut self, line: &[u8]) -> std::io::Result<()> {
        let name = match self.segments.back() {
            Some(&(last, size)) if self.is_last_open && size < SEGMENT_BYTES => last,
            last => {
                let name = SegmentName { number: last.map_or(1, |(last, _)| last.number + 1), job: None };
                self.files.append(name, &[])?;
                self.segments.push_back((name, 0));
                name
            }
        };
        self.files.append(name, line)?;
        self.is_last_open = true;
        self.segments.back_mut().into_iter().for_each(|(_, size)| *size += line.len() as u64);
        self.bytes.inc_by(line.len() as i64);
        Ok(())
    }

    /// Returns the events to send to the store next. They stay in the backlog until [`Backlog::remove_oldest`] is
    /// called.
    pub fn oldest(&mut self) -> std::io::Result<Option<Vec<Event>>> {
        if self.outgoing.is_empty() && self.segments.is_empty() {
            self.outgoing = self.ranges.take(RANGES_PER_WRITE);
        }
        if !self.outgoing.is_empty() {
            return Ok(Some(self.outgoing.clone()));
        }
        let Some(&(name, _)) = self.segments.front() else { return Ok(None) };
        self.is_last_open &= self.segments.len() > 1;
        let text = self.files.read(name)?;
        let lines = text.iter().flat_map(|text| text.split_inclusive(|byte| *byte == b'\n'));
        let events: Vec<Option<Event>> = lines.map(|line| decode(line).ok()).collect();
        if let Some(gap) = &mut self.gap {
            gap.interrupted |= text.is_none() || events.contains(&None);
        }
        Ok(Some(events.into_iter().flatten().collect()))
    }

    pub fn remove_oldest(&mut self) {
        if !self.outgoing.is_empty() {
            self.outgoing.clear();
        } else if let Some((name, size)) = self.segments.pop_front() {
            self.bytes.dec_by(size as i64);
            self.files.remove(name);
        }
    }

    /// Writes the ranges that are still in memory to the disk. It is called before an orderly exit.
    pub fn close(&mut self) {
        let ranges = [std::mem::take(&mut self.outgoing), self.ranges.take(usize::MAX)].concat();
        let is_whole = ranges.iter().all(|range| self.append(range));
        self.save_gap(!is_whole);
    }
}

fn outcomes(event: &Event) -> u64 {
    if let What::Shard(transition) = &event.what { transition.outcomes() } else { 0 }
}
