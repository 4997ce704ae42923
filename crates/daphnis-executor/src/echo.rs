//! Shows on standard output what attempts write, for `daphnis up`.

use std::{
    io::Write,
    sync::mpsc::{SyncSender, sync_channel},
};

/// Lines past this many unprinted ones are left out, so that a slow terminal never holds up a job.
const BACKLOG: usize = 1024;
const LINE_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Echo(SyncSender<String>);

/// Prints the lines of one attempt.
pub struct Lines {
    echo: Echo,
    prefix: String,
    line: Vec<u8>,
}

impl Echo {
    pub fn start() -> Self {
        let (sender, lines) = sync_channel::<String>(BACKLOG);
        std::thread::spawn(move || lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}")));
        Self(sender)
    }

    pub fn lines(&self, prefix: String) -> Lines {
        Lines { echo: self.clone(), prefix, line: Vec::new() }
    }
}

impl Lines {
    pub fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece.iter().take(LINE_BYTES - self.line.len()));
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    pub fn end_line(&mut self) {
        if !self.line.is_empty() {
            let text = String::from_utf8_lossy(&self.line).replace(|c: char| c.is_control() && c != '\t', "");
            _ = self.echo.0.try_send(format!("{} {text}", self.prefix));
            self.line.clear();
        }
    }
}
