//! An attempt's log keeps the start of the output as it arrives, and then the end. The output in between is only
//! counted.

use std::{collections::VecDeque, sync::Arc};

use daphnis_engine::{executor::Launch, shard::Verdict};
use daphnis_model::{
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

pub struct Log {
    attempt: AttemptId,
    spool: Spool,
    secrets: Option<Arc<Secrets>>,
    state: Mutex<State>,
}

struct State {
    mask: Option<Mask>,
    echo: Option<Lines>,
    /// This many bytes have been given to the spool.
    length: u64,
    tail: VecDeque<u8>,
    left_out: u64,
    is_mid_line: bool,
    last_activity: Instant,
}

impl Log {
    pub fn new(spool: Spool, echo: Option<&Echo>, launch: &Launch, secrets: Option<Arc<Secrets>>) -> Self {
        let state = State {
            mask: secrets.as_ref().map(Mask::new),
            echo: echo.map(|echo| echo.lines(format!("{}[{}]", launch.job, launch.shard))),
            length: 0,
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

    /// Returns the log's length.
    pub async fn finish(&self, verdict: Verdict, took: Span) -> u64 {
        let (chunks, length) = {
            let mut state = self.state();
            let held = state.mask.as_mut().map(Mask::finish).unwrap_or_default();
            let last_of_head = state.append(self.attempt, &held);
            let mut end = Vec::new();
            if state.left_out > 0 {
                end.extend(
                    format!("\n[daphnis] truncated: {} bytes of output are left out here\n", state.left_out).bytes(),
                );
            }
            end.extend(std::mem::take(&mut state.tail));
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
            self.spool.push(self.attempt.job, chunk).await;
        }
    }
}

impl Output for Log {
    async fn write(&self, bytes: &[u8]) {
        // Only the job's own output waits for room, so a stop is never delayed. Output past the head does not wait,
        // because it is not spooled as it arrives.
        let is_spooled = self.state().length < LOG_HEAD_BYTES;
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
        let (head, rest) = bytes.split_at(bytes.len().min(LOG_HEAD_BYTES.saturating_sub(self.length) as usize));
        if let Some(echo) = &mut self.echo {
            echo.write(head);
        }
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(LOG_TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
        self.chunk(attempt, head)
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
