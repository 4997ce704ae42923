//! The spool's files. Quiet jobs share one queue of segments, and each noisy job has a queue of its own.
//!
//! A file is named by its number, and a noisy job's file also by the job. A job's chunks are sorted by those numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use daphnis_model::name::Uid;

use crate::segment_files::{SegmentFiles, SegmentName};

/// These limits say how much may wait on disk, and how much may wait in memory after a write to the disk has failed.
const LIMITS: Sizes = Sizes { disk: 256 << 20, memory: 16 << 20 };
const SEGMENT_BYTES: u64 = 1 << 20;
/// An empty file still takes a block.
const SMALLEST_FILE: u64 = 4096;
/// A job is noisy once this much of it waits in the shared queue.
const NOISY_BYTES: u64 = 256 << 10;
const UNREADABLE_PAUSE: Duration = Duration::from_secs(1);

/// A queue is named by the noisy job that it belongs to. `None` names the shared queue.
type Queue = Option<Uid>;

#[derive(Clone, Copy, Default)]
struct Sizes {
    disk: u64,
    memory: u64,
}

#[derive(Default)]
struct Segment {
    queue: Queue,
    bytes: u64,
    /// This holds the segment's contents if they could not be written to the disk.
    in_memory: Option<BytesMut>,
    /// For a segment of the shared queue, this says how many bytes each job has in it.
    shares: BTreeMap<Uid, u64>,
    unreadable_until: Option<Instant>,
}

pub(super) struct Segments {
    files: SegmentFiles,
    limits: Sizes,
    all: BTreeMap<u64, Segment>,
    last_number: u64,
    /// This holds the segment numbers of each queue that has a segment.
    queues: BTreeMap<Queue, BTreeSet<u64>>,
    /// Each queue appends new chunks to the segment that is named here.
    open: BTreeMap<Queue, u64>,
    /// This says how many bytes each job has in the shared queue.
    shares: BTreeMap<Uid, u64>,
    sizes: Sizes,
    /// Each warning is given once, and is not repeated until the spool has been empty.
    warnings: BTreeSet<&'static str>,
}

impl Segments {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut segments = Self {
            files: SegmentFiles::new(folder),
            limits: LIMITS,
            all: BTreeMap::new(),
            last_number: 0,
            queues: BTreeMap::new(),
            open: BTreeMap::new(),
            shares: BTreeMap::new(),
            sizes: Sizes::default(),
            warnings: BTreeSet::new(),
        };
        for (SegmentName { number, job }, bytes) in segments.files.list()? {
            segments.insert(number, Segment { queue: job, bytes, ..Segment::default() });
        }
        Ok(segments)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Returns whether anything is waiting besides the shared queue's newest logs.
    pub fn has_backlog(&self) -> bool {
        self.all.len() > usize::from(self.open.contains_key(&None))
    }

    /// The disk may be slow, so it is never touched on the runtime's own thread.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SegmentFiles) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let files = self.files.clone();
        tokio::task::spawn_blocking(move || work(&files)).await?
    }

    fn warn(&mut self, what: &'static str, detail: impl std::fmt::Display) {
        if self.warnings.insert(what) {
            tracing::warn!("{what}: {detail}");
        }
    }

    fn insert(&mut self, number: u64, segment: Segment) {
        self.last_number = self.last_number.max(number);
        self.queues.entry(segment.queue).or_default().insert(number);
        *self.sizes.of(&segment) += segment.bytes.max(SMALLEST_FILE);
        self.all.insert(number, segment);
    }

    fn take(&mut self, number: u64) -> Option<Segment> {
        let segment = self.all.remove(&number)?;
        *self.sizes.of(&segment) -= segment.bytes.max(SMALLEST_FILE);
        if self.queues.get_mut(&segment.queue).is_some_and(|queue| queue.remove(&number) && queue.is_empty()) {
            self.queues.remove(&segment.queue);
        }
        self.open.retain(|_, open| *open != number);
        Some(segment)
    }

    pub async fn append(&mut self, chunks: Vec<(Uid, Bytes)>) {
        // The shared queue sorts first, as a job that turns noisy has its earlier chunks there.
        let mut additions: BTreeMap<Queue, (BytesMut, BTreeMap<Uid, u64>)> = BTreeMap::new();
        for (job, chunk) in chunks {
            let share = self.shares.get(&job).copied().unwrap_or(0);
            let is_noisy = share >= NOISY_BYTES || self.queues.contains_key(&Some(job));
            let (bytes, shares) = additions.entry(is_noisy.then_some(job)).or_default();
            if !is_noisy {
                *self.shares.entry(job).or_default() += chunk.len() as u64;
                *shares.entry(job).or_default() += chunk.len() as u64;
            }
            bytes.extend_from_slice(&chunk);
        }
        for (queue, (bytes, shares)) in additions {
            self.append_to(queue, bytes.freeze(), shares).await;
        }
    }

    async fn append_to(&mut self, queue: Queue, bytes: Bytes, shares: BTreeMap<Uid, u64>) {
        let open = self.open.get(&queue).copied().and_then(|number| Some((number, self.take(number)?)));
        let (mut number, mut segment) = open.unwrap_or((self.last_number + 1, Segment { queue, ..Segment::default() }));
        let (name, data) = (SegmentName { number, job: queue }, bytes.clone());
        if segment.in_memory.is_none()
            && let Err(error) = self.with_files(move |files| files.append(name, &data)).await
        {
            self.warn(
                "logs wait in memory",
                format_args!("cannot write to {}: {error}", self.files.clone().folder().display()),
            );
            // The file may end in half a chunk, so nothing more goes into it.
            self.insert(number, segment);
            (number, segment) =
                (self.last_number + 1, Segment { queue, in_memory: Some(BytesMut::new()), ..Segment::default() });
        }
        segment.bytes += bytes.len() as u64;
        segment.in_memory.iter_mut().for_each(|held| held.extend_from_slice(&bytes));
        shares.into_iter().for_each(|(job, share)| *segment.shares.entry(job).or_default() += share);
        self.open.extend((segment.bytes < SEGMENT_BYTES).then_some((queue, number)));
        self.insert(number, segment);
    }

    /// Returns the oldest readable segment, and closes it to new chunks. The segment stays until the caller removes it.
    pub async fn read_next(&mut self) -> Option<(u64, Bytes)> {
        loop {
            let now = Instant::now();
            let mut readable =
                self.all.iter().filter(|(_, segment)| segment.unreadable_until.is_none_or(|at| at <= now));
            // The quiet jobs go ahead of the noisy ones, but not so often that they alone keep the server busy.
            let is_quiet = |(number, segment): &(&u64, &Segment)| {
                segment.queue.is_none() && (self.open.get(&None) != Some(number) || **number + 1 < self.last_number)
            };
            let (&number, segment) = readable.clone().find(is_quiet).or_else(|| readable.next())?;
            let (name, is_empty) = (SegmentName { number, job: segment.queue }, segment.bytes == 0);
            let read = match segment.in_memory.clone() {
                Some(bytes) => Ok(Some(bytes.freeze())),
                None if is_empty => Ok(None),
                None => self.with_files(move |files| files.read(name)).await,
            };
            self.open.retain(|_, open| *open != number);
            let path = self.files.path(name);
            match read {
                Ok(Some(bytes)) => return Some((number, bytes)),
                Ok(None) => {
                    if !is_empty {
                        self.warn("logs are lost", format_args!("{} is gone", path.display()));
                    }
                    self.remove(number).await;
                }
                Err(error) => {
                    self.warn("logs wait until they can be read", format_args!("{}: {error}", path.display()));
                    self.all
                        .entry(number)
                        .and_modify(|segment| segment.unreadable_until = Some(now + UNREADABLE_PAUSE));
                }
            }
        }
    }

    pub async fn remove(&mut self, number: u64) {
        let Some(segment) = self.take(number) else { return };
        for (job, bytes) in &segment.shares {
            let share = self.shares.remove(job).unwrap_or(0).saturating_sub(*bytes);
            self.shares.extend((share > 0).then_some((*job, share)));
        }
        let (files, name) = (self.files.clone(), SegmentName { number, job: segment.queue });
        _ = tokio::task::spawn_blocking(move || files.remove(name)).await;
        if self.all.is_empty() && segment.in_memory.is_none() && segment.bytes > 0 {
            self.warnings.clear();
        }
    }

    fn is_over(&self, factor: u64) -> bool {
        self.sizes.disk > self.limits.disk * factor || self.sizes.memory > self.limits.memory * factor
    }

    /// Returns the noisy jobs if the spool is full, and no jobs otherwise.
    pub fn jobs_over_limit(&self) -> BTreeSet<Uid> {
        self.queues.keys().flatten().copied().filter(|_| self.is_over(1)).collect()
    }

    /// Drops the oldest logs of the longest queue until the rest fit. While a server takes logs, noisy jobs wait, and
    /// quiet jobs may fill the spool to twice the limit.
    pub async fn make_room(&mut self, is_server_taking: bool) {
        while self.is_over(if is_server_taking { 2 } else { 1 }) {
            let in_memory = self.sizes.memory > self.limits.memory;
            let counted = |numbers: &'_ BTreeSet<u64>| {
                let segments = numbers.iter().filter_map(|number| Some((*number, self.all.get(number)?)));
                let segments = segments.filter(|(_, segment)| segment.in_memory.is_some() == in_memory);
                segments.map(|(number, segment)| (number, segment.bytes)).collect::<Vec<_>>()
            };
            let longest = self.queues.iter().map(|(queue, numbers)| (queue.is_some(), counted(numbers)));
            // A noisy job's logs are dropped before those of the quiet jobs, however many quiet jobs there are.
            let longest = longest
                .filter(|(_, segments)| !segments.is_empty())
                .max_by_key(|(is_noisy, segments)| (*is_noisy, segments.iter().map(|(_, bytes)| bytes).sum::<u64>()));
            let Some(&(oldest, _)) = longest.as_ref().and_then(|(_, segments)| segments.first()) else { return };
            self.warn("logs are being dropped, those of the noisiest job first", "the spool is full");
            self.remove(oldest).await;
        }
    }
}

impl Sizes {
    fn of(&mut self, segment: &Segment) -> &mut u64 {
        if segment.in_memory.is_some() { &mut self.memory } else { &mut self.disk }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Uid = Uid(1);
    const NOISY: Uid = Uid(2);

    async fn drain(segments: &mut Segments) -> Vec<u8> {
        let mut sent = Vec::new();
        while let Some((number, bytes)) = segments.read_next().await {
            sent.extend(bytes);
            segments.remove(number).await;
        }
        sent
    }

    /// The quiet job writes ten bytes of 0, while the noisy one writes a MiB of each of the bytes 1 to 10.
    async fn flood(segments: &mut Segments, is_server_taking: bool) {
        segments.limits = Sizes { disk: 6 << 20, memory: 6 << 20 };
        for round in 1..=10 {
            let noise = std::iter::repeat_n((NOISY, vec![round; 32 << 10].into()), 32);
            segments.append(noise.chain([(QUIET, vec![0].into())]).collect()).await;
            segments.make_room(is_server_taking).await;
        }
    }

    #[tokio::test]
    async fn with_no_server_only_the_noisy_job_loses_logs_on_disk_or_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        for can_write in [true, false] {
            let mut segments = Segments::open(folder.path()).unwrap();
            if !can_write {
                segments.files = SegmentFiles::new("/dev/null/spool".as_ref());
            }
            flood(&mut segments, false).await;
            let sent = drain(&mut segments).await;
            assert_eq!(sent.iter().filter(|byte| **byte == 0).count(), 10);
            assert!(sent.len() <= 6 << 20 && sent.contains(&10));
        }
    }

    #[tokio::test]
    async fn with_a_server_the_noisy_job_waits_and_its_order_survives_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut segments = Segments::open(folder.path()).unwrap();
        flood(&mut segments, true).await;
        assert_eq!(segments.jobs_over_limit(), [NOISY].into());
        let mut sent = drain(&mut Segments::open(folder.path()).unwrap()).await;
        sent.retain(|byte| *byte != 0);
        assert!(sent.len() == 10 << 20 && sent.is_sorted());
    }

    #[tokio::test]
    async fn a_segment_that_cannot_be_read_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut segments = Segments::open(folder.path()).unwrap();
        segments.append(vec![(QUIET, vec![7].into())]).await;
        let (file, aside) = (folder.path().join("1"), folder.path().join("aside"));
        std::fs::rename(&file, &aside).and_then(|()| std::fs::create_dir(&file)).unwrap();
        assert!(segments.read_next().await.is_none() && !segments.is_empty());
        std::fs::remove_dir(&file).and_then(|()| std::fs::rename(&aside, &file)).unwrap();
        segments.all.values_mut().for_each(|segment| segment.unreadable_until = None);
        assert_eq!(drain(&mut segments).await, [7]);
    }
}
