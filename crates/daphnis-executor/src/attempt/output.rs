//! A shard's result, which `status` shows and downstream jobs get.

use std::{
    fs::OpenOptions,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use daphnis_model::{cause::Reason, limits::OUTPUT_BYTES};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use parking_lot::Mutex;

/// A handler or an HTTP response puts its output here.
#[derive(Clone, Default)]
pub struct ShardOutput(Arc<Mutex<Option<Vec<u8>>>>);

/// Returns the file behind `DAPHNIS_OUTPUT`. It is hidden, so that a job which empties its scratch folder with `rm *`
/// keeps it.
pub fn file_in(scratch_folder: &Path) -> PathBuf {
    scratch_folder.join(".output")
}

impl ShardOutput {
    pub fn set(&self, bytes: Vec<u8>) {
        *self.0.lock() = Some(bytes);
    }

    /// Returns the output of an attempt that has succeeded. An output that cannot be passed on whole fails the attempt.
    pub fn take(&self, scratch_folder: Option<&Path>) -> Result<Option<String>, Reason> {
        let bytes = match (self.0.lock().take(), scratch_folder) {
            (Some(bytes), _) => bytes,
            (None, Some(folder)) => take_file(&file_in(folder))?,
            (None, None) => return Ok(None),
        };
        if bytes.len() > OUTPUT_BYTES {
            return Err(Reason::OutputTooLarge);
        }
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(Reason::OutputNotText)?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }
}

fn take_file(path: &Path) -> Result<Vec<u8>, Reason> {
    // The job may have put anything there, such as a pipe, or a link to a file that only the executor may read.
    let file = match OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file.ok().filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file())),
    };
    // There is room for the line end that `echo` adds to an output of the full size.
    let (mut bytes, most) = (Vec::new(), OUTPUT_BYTES + "\r\n".len());
    file.and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes).ok()).ok_or(Reason::OutputNotText)?;
    // With the file gone, the scratch folder can serve another attempt.
    _ = std::fs::remove_file(path);
    while bytes.len() <= most && bytes.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_passed_on_whole_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        let of = |bytes: &[u8]| {
            std::fs::write(file_in(folder.path()), bytes).unwrap();
            ShardOutput::default().take(Some(folder.path()))
        };
        assert_eq!(of(b" 4\n2 \r\n"), Ok(Some(" 4\n2 ".into())));
        assert_eq!(of(b"\n"), Ok(None));
        assert_eq!(of(("x".repeat(4096) + "\n").as_bytes()), Ok(Some("x".repeat(4096))));
        assert_eq!(of(&[b'x'; 4097]), Err(Reason::OutputTooLarge));
        assert_eq!(of(("x".repeat(4096) + "\n\n\nmore").as_bytes()), Err(Reason::OutputTooLarge));
        assert_eq!((of(b"\xff"), of(b"a\0")), (Err(Reason::OutputNotText), Err(Reason::OutputNotText)));
        std::os::unix::fs::symlink("/etc/passwd", file_in(folder.path())).unwrap();
        assert_eq!(ShardOutput::default().take(Some(folder.path())), Err(Reason::OutputNotText));
    }
}
