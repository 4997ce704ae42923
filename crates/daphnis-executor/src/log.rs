//! An attempt's log passes on the start of the output as it arrives. After that it passes on only the newest output, once
//! a second, and the offsets show what is left out. A service never ends, so its log may take more every second.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use daphnis_engine::{executor::Launch, shard::Verdict};
use daphnis_model::{
    keys::LISTING,
    limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES},
    logs::{AttemptId, Chunk},
    time::Span,
};
use daphnis_process::Output;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{
    echo::{Echo, Lines},
    mask::{Mask, Secrets},
    spool::Spool,
};

/// A service that writes more than this in a second, for long, has the excess left out.
const SERVICE_BYTES_PER_SECOND: u64 = 1 << 20;
const TAIL_PAUSE: Duration = Duration::from_secs(1);

pub struct Log {
    attempt: AttemptId,
    spool: Spool,
    secrets: Option<Arc<Secrets>>,
    state: Mutex<State>,
}

struct State {
    mask: Option<Mask>,
    echo: Option<Lines>,
    /// The next bytes for the spool have this offset, unless some have been left out.
    length: u64,
    /// This many more bytes may be given to it as they arrive.
    allowance: u64,
    is_of_service: bool,
    caught_up_at: Instant,
    tail: VecDeque<u8>,
    left_out: u64,
    is_mid_line: bool,
    last_activity: Instant,
}

impl Log {
    pub fn new(spool: Spool, echo: Option<&Echo>, launch: &Launch, secrets: Option<Arc<Secrets>>) -> Self {
        let shard = match launch.spec.listing() {
            Some(listing) if launch.shard == LISTING => listing.name.to_string(),
            Some(_) => launch.shard_param.chars().filter(|c| !c.is_control()).collect(),
            None => launch.shard.to_string(),
        };
        let state = State {
            mask: secrets.as_ref().map(Mask::new),
            echo: echo.map(|echo| echo.lines(format!("{}[{}]", launch.job, shard))),
            length: 0,
            allowance: LOG_HEAD_BYTES,
            is_of_service: launch.spec.service,
            caught_up_at: Instant::now(),
            tail: VecDeque::new(),
            left_out: 0,
            is_mid_line: false,
            last_activity: Instant::now(),
        };
        Self { attempt: launch.id, spool, secrets, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn last_activity(&self) -> Instant {
        self.state().last_activity
    }

    pub fn touch(&self) {
        self.state().last_activity = Instant::now();
    }

    pub fn masked(&self, text: &str) -> String {
        self.secrets.as_ref().map_or(text.into(), |secrets| secrets.hide(text))
    }

    /// Adds a line that comes from Daphnis itself, not from the job.
    pub async fn note(&self, text: &str) {
        let chunk = {
            let mut state = self.state();
            let line = format!("{}[daphnis] {text}\n", if state.is_mid_line { "\n" } else { "" });
            state.append(self.attempt, line.as_bytes())
        };
        self.send(chunk).await;
    }

    /// Raises the allowance of a service, and passes on the latest output that was held back.
    pub async fn catch_up(&self) {
        let chunk = {
            let mut state = self.state();
            let waited = state.caught_up_at.elapsed();
            if state.is_of_service {
                let earned = waited.as_millis() as u64 * SERVICE_BYTES_PER_SECOND / 1000;
                state.allowance = (state.allowance + earned).min(LOG_HEAD_BYTES);
            } else if waited < TAIL_PAUSE {
                return;
            }
            state.caught_up_at = Instant::now();
            let held = state.take_tail();
            state.chunk(self.attempt, &held)
        };
        self.send(chunk).await;
    }

    /// Returns the log's length.
    pub async fn finish(&self, verdict: Verdict, took: Span) -> u64 {
        let (chunks, length) = {
            let mut state = self.state();
            let held = state.mask.as_mut().map(Mask::finish).unwrap_or_default();
            let last_of_head = state.append(self.attempt, &held);
            let end = state.take_tail();
            if let Some(echo) = &mut state.echo {
                echo.end_line();
                let outcome = match verdict {
                    Verdict::Succeeded => "succeeded",
                    Verdict::Failed | Verdict::NotStarted => "failed",
                    Verdict::Stopped(_) => "stopped",
                    Verdict::Interrupted => "lost",
                };
                echo.write(format!("-- {outcome} in {took}\n").as_bytes());
            }
            ([last_of_head, state.chunk(self.attempt, &end)], state.length)
        };
        self.send(chunks.concat()).await;
        length
    }

    async fn send(&self, chunk: Vec<u8>) {
        if !chunk.is_empty() {
            Box::pin(self.spool.push(self.attempt.job, chunk)).await;
        }
    }
}

impl Output for Log {
    async fn write(&self, bytes: &[u8]) {
        // Only the job's own output waits for room, so a stop is never delayed. Output past the head does not wait,
        // because it is not spooled as it arrives.
        let is_spooled = self.state().allowance > 0;
        if is_spooled {
            self.spool.wait_for_room(self.attempt.job, || self.touch()).await;
        }
        let chunk = {
            let mut state = self.state();
            state.last_activity = Instant::now();
            let masked = state.mask.as_mut().map(|mask| mask.push(bytes));
            state.append(self.attempt, masked.as_deref().unwrap_or(bytes))
        };
        self.send(chunk).await;
    }
}

impl State {
    /// Returns what is to be spooled now.
    fn append(&mut self, attempt: AttemptId, bytes: &[u8]) -> Vec<u8> {
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        let (head, rest) = bytes.split_at(bytes.len().min(self.allowance as usize));
        self.allowance -= head.len() as u64;
        if let Some(echo) = &mut self.echo {
            echo.write(head);
        }
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(LOG_TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
        self.chunk(attempt, head)
    }

    fn take_tail(&mut self) -> Vec<u8> {
        self.length += std::mem::take(&mut self.left_out);
        std::mem::take(&mut self.tail).into()
    }

    fn chunk(&mut self, attempt: AttemptId, bytes: &[u8]) -> Vec<u8> {
        let mut chunk = Vec::new();
        if !bytes.is_empty() {
            Chunk { attempt, offset: self.length, bytes }.write(&mut chunk);
            self.length += bytes.len() as u64;
        }
        chunk
    }
}
