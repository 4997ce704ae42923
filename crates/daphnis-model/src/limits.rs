//! The bounds on what users hand in and on what Daphnis stores.

pub const SHARDS_PER_JOB: u32 = 10_000;
pub const STAGES_PER_JOB: usize = 64;
pub const JOB_BYTES: usize = 256 << 10;
pub const JOBS_PER_NAMESPACE: usize = 100_000;
pub const JOB_FILE_BYTES: usize = 32 << 20;
pub const JOB_FILE_DEPTH: usize = 16;
pub const PARAM_BYTES: usize = 4 << 10;
pub const CHECKPOINT_BYTES: usize = 4 << 10;
pub const OUTPUT_BYTES: usize = 4 << 10;
/// The outputs and parameters of one upstream run may take this much room in the store, as JSON.
pub const UPSTREAM_BYTES: u64 = 8 << 20;
pub const NAME_CHARS: usize = 128;
/// A job may have this many manual, upstream and backfill orders that some shard has not finished yet. The runs that
/// another job's backfill starts do not count, because that backfill waits for them.
pub const WAITING_TRIGGERS: usize = 100;
/// This many separate stretches of scheduled fires may wait on one shard.
pub const WAITING_STRETCHES: usize = 32;
pub const BACKFILL_FIRES: usize = 100_000;
/// This many runs of a job may wait for upstream jobs. A backfill that needs upstream results from history may have as
/// many fires.
pub const OPEN_CYCLES: usize = 1000;
/// One command may copy this many bytes of outputs from history into the store, and a job's waiting runs may hold as
/// many.
pub const HELD_OUTPUT_BYTES: u64 = 64 << 20;
/// This many jobs may name one job in `after`.
pub const DEPENDANTS_PER_JOB: usize = 256;
/// Commands other than stops are refused if they would make a job's control node larger than this.
pub const CONTROL_BYTES: usize = 512 << 10;
/// One write to the store may be this large. ZooKeeper drops the connection at 1 MiB.
pub const WRITE_BYTES: usize = 900 << 10;
/// One reply from the store may be this large. ZooKeeper has no limit of its own, and builds each reply in its heap.
pub const READ_BYTES: usize = 16 << 20;
/// An attempt's log keeps this much of the start of its output.
pub const LOG_HEAD_BYTES: u64 = 4 << 20;
/// An attempt's log keeps this much of the end of its output.
pub const LOG_TAIL_BYTES: usize = 64 << 10;
pub const CALENDARS_PER_NAMESPACE: usize = 1000;
/// A calendar may list this many dates and ranges. Each job that uses the calendar holds a copy of them.
pub const CALENDAR_ENTRIES: usize = 2000;
/// All calendars of a namespace are in one node of this size.
pub const CALENDARS_BYTES: usize = 512 << 10;
pub const CHANNELS_PER_NAMESPACE: usize = 1000;
/// A job remembers this many of its triggers' idempotency keys, each for a day.
pub const IDEMPOTENCY_KEYS: usize = 256;
/// A namespace remembers the last revisions of this many deleted jobs.
pub const RETIRED_JOBS: usize = 10_000;
pub const IDEMPOTENCY_KEY_BYTES: usize = 256;
/// A job with `shards: {from}` may have this many unfinished keys.
pub const KEYS_PER_JOB: usize = SHARDS_PER_JOB as usize;
/// One list of keys may be this large, with its repeated and empty lines.
pub const LIST_BYTES: usize = 8 << 20;
pub const POOLS_PER_NAMESPACE: usize = 1000;
pub const SEATS_PER_POOL: u32 = 1_000_000;
/// The log of a service's attempt keeps this much of the end of its output.
pub const SERVICE_LOG_BYTES: u64 = 4 << 20;
/// History keeps this many attempts of each shard in one run of a service.
pub const SERVICE_ATTEMPTS: u32 = 20;
pub const PAUSES_PER_NAMESPACE: usize = 100;
/// Edits may take the labels of a pause from this many jobs while it lasts.
pub const KEPT_PAUSED_JOBS: usize = 1000;
pub const SILENCES_PER_NAMESPACE: usize = 1000;
/// The reason and the selector of a pause or a silence may each be this long.
pub const REASON_CHARS: usize = 500;
/// A message may have this many of the last lines of each alert's log.
pub const ALERT_LOG_LINES: u32 = 100;
pub const LONGEST_SILENCE: crate::time::Millis = 366 * crate::time::DAY;
/// One report covers at most this many fires.
pub const REPORT_FIRES: u64 = 1_000_000;
/// One report lists at most this many lost attempts, and as many overlaps.
pub const REPORT_ROWS: u32 = 100_000;
pub const DRILL_STEPS: usize = 1000;
