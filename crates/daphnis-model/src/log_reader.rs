//! Joins the pieces of a log, and marks where a piece is missing.

use crate::{api::LogPiece, limits::LOG_HEAD_BYTES};

#[derive(Default)]
pub struct LogReader {
    /// The offset at which to ask for the next piece.
    pub offset: u64,
    pub text: Vec<u8>,
}

impl LogReader {
    pub fn at(offset: u64) -> Self {
        Self { offset, text: Vec::new() }
    }

    /// Returns false for an empty piece, which means that the server has no more for now.
    pub fn add(&mut self, LogPiece { offset, bytes }: LogPiece) -> bool {
        if bytes.0.is_empty() {
            return false;
        } else if offset > self.offset {
            let gap = match offset - self.offset {
                bytes if self.offset < LOG_HEAD_BYTES => format!("\n[daphnis] {bytes} bytes are missing here\n"),
                bytes => format!("\n[daphnis] truncated: {bytes} bytes of output are left out here\n"),
            };
            self.text.extend(gap.bytes());
        }
        self.offset = offset + bytes.0.len() as u64;
        self.text.extend_from_slice(&bytes.0);
        true
    }
}
