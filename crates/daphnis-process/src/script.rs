//! Reads the start of a program's file, to say why the kernel or a shell would not run it as its author meant.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

/// The kernel reads this much to decide how to run a file.
const HEADER_BYTES: usize = 256;

pub struct Header {
    file: PathBuf,
    /// This is empty if the file cannot be read.
    line: String,
}

impl Header {
    /// Refuses a script that would fail with no clear message, or would run under the wrong interpreter.
    pub fn read(file: PathBuf) -> Result<Self> {
        let header = Self { line: first_line(&file), file };
        ensure!(
            !header.line.starts_with("\u{feff}#!"),
            "{} has a byte order mark before its #! line; save it as UTF-8 with no BOM",
            header.file.display()
        );
        // Some other interpreters, such as Perl, accept a carriage return after an option.
        if header.words().first().is_some_and(|program| program.ends_with("sh") || program.contains("python")) {
            header.check_line_end()?;
        }
        Ok(header)
    }

    /// Returns the program in the `#!` line. If that is `env`, also returns the program that `env` runs.
    pub fn interpreters(&self) -> Result<Vec<&str>> {
        self.check_line_end()?;
        Ok(match self.words()[..] {
            [env, program] if env.ends_with("/env") && !program.starts_with('-') => vec![env, program],
            [program, ..] => vec![program],
            [] => Vec::new(),
        })
    }

    /// Recognises a binary, such as a program for another processor, which a shell could not run as a script.
    pub fn is_binary(&self) -> bool {
        self.line.starts_with("\x7fELF")
    }

    pub fn check_line_end(&self) -> Result<()> {
        ensure!(
            !(self.line.starts_with("#!") && self.line.ends_with('\r')),
            "the #! line of {} ends in CRLF; save the script with LF line ends",
            self.file.display()
        );
        Ok(())
    }

    fn words(&self) -> Vec<&str> {
        self.line.strip_prefix("#!").unwrap_or_default().split([' ', '\t']).filter(|word| !word.is_empty()).collect()
    }
}

fn first_line(file: &Path) -> String {
    let mut start = Vec::with_capacity(HEADER_BYTES);
    _ = File::open(file).and_then(|file| file.take(HEADER_BYTES as u64).read_to_end(&mut start));
    String::from_utf8_lossy(start.split(|byte| *byte == b'\n').next().unwrap_or_default()).into()
}
