//! Private folders for attempts and workers. Each is removed whole, whatever was left in it.

use std::{
    fs::{DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    sync::Arc,
};

use daphnis_model::name::Uid;
use daphnis_process::Account;
use nix::{
    errno::Errno,
    sys::statvfs::{FsFlags, statvfs},
    unistd::geteuid,
};
use parking_lot::{Mutex, MutexGuard};

/// This variable tells a command or a worker where its scratch folder is.
pub const VARIABLE: &str = "DAPHNIS_SCRATCH";
const PRIVATE: u32 = 0o700;

#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

struct Shared {
    root: PathBuf,
    executor: Uid,
    /// These folders were left unchanged and can be reused. Most jobs never use their folder, and making one costs a
    /// tenth as much as starting a process.
    untouched: Mutex<Vec<PathBuf>>,
}

/// The folder is removed when this value is dropped.
pub struct ScratchFolder {
    path: PathBuf,
    owner: Option<(u32, u32)>,
}

impl Scratch {
    /// `executor` names this process.
    pub fn new(root: PathBuf, executor: Uid) -> Self {
        Self(Arc::new(Shared { root, executor, untouched: Mutex::default() }))
    }

    fn untouched(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.0.untouched.lock()
    }

    /// Another account cannot reach the executor's folder, so its scratch folder goes in the system's temporary folder.
    pub fn new_folder(&self, account: Option<&Account>) -> io::Result<ScratchFolder> {
        let parent = account.map_or_else(|| self.0.root.clone(), |_| std::env::temp_dir());
        if account.is_none() {
            create_private(&parent)?;
        }
        check_room(&parent)?;
        let folder = tempfile::Builder::new()
            .prefix(&prefix(self.0.executor))
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(parent)?;
        Ok(ScratchFolder { path: folder.keep(), owner: account.map(|account| (account.uid, account.gid)) })
    }

    /// Returns a folder that was given back with [`Scratch::keep`].
    pub fn reuse(&self) -> Option<ScratchFolder> {
        let folder = ScratchFolder { path: self.untouched().pop()?, owner: None };
        check_room(&folder.path).ok().map(|()| folder)
    }

    pub fn keep(&self, mut folder: ScratchFolder) {
        if folder.owner.is_none() {
            self.untouched().push(std::mem::take(&mut folder.path));
        }
    }
}

impl ScratchFolder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives `files`, and then the folder itself, to the job's account. The folder goes last, so that the job cannot
    /// first replace a file with a link to one of root's files.
    pub fn hand_over(&self, files: &[&Path]) -> io::Result<()> {
        let Some((user, group)) = self.owner else { return Ok(()) };
        files.iter().copied().chain([self.path()]).try_for_each(|path| chown(path, Some(user), Some(group)))
    }

    /// Returns whether the folder is still private and has exactly this many entries.
    pub fn holds_only(&self, entries: usize) -> bool {
        self.path
            .symlink_metadata()
            .is_ok_and(|folder| folder.is_dir() && folder.permissions().mode() & 0o7777 == PRIVATE)
            && self.path.read_dir().is_ok_and(|listing| listing.take(entries + 1).count() == entries)
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        // The removal runs on a blocking thread, because a job may have left any number of files. Whatever remains is
        // removed when the executor next starts.
        if !path.as_os_str().is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || remove_whole(&path));
        }
    }
}

fn prefix(executor: Uid) -> String {
    format!("daphnis-{executor}-")
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)
}

/// Checks that the disk has room. Creating an empty file succeeds even on a full disk, and then the job would fail
/// instead.
pub fn check_room(folder: &Path) -> io::Result<()> {
    let disk = statvfs(folder)?;
    let blocks = if geteuid().is_root() { disk.blocks_free() } else { disk.blocks_available() };
    if disk.flags().contains(FsFlags::ST_RDONLY) {
        Err(Errno::EROFS.into())
    } else if (disk.blocks() > 0 && blocks == 0) || (disk.files() > 0 && disk.files_available() == 0) {
        Err(Errno::ENOSPC.into())
    } else {
        Ok(())
    }
}

/// Removes the folders that an executor process made for other accounts.
pub fn remove_folders_of(executor: Uid) {
    let (prefix, entries) = (prefix(executor), std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten());
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())) {
        remove_whole(&entry.path());
    }
}

/// Removes `path` without following links. Files can remain only if they belong to a user whom this process may not
/// override.
pub fn remove_whole(path: &Path) {
    if std::fs::remove_dir_all(path).or_else(|_| std::fs::remove_file(path)).is_ok() || geteuid().is_root() {
        return;
    }
    // Tools such as Go's leave folders that even their owner may not write to.
    let mut unvisited = vec![path.to_owned()];
    while let Some(folder) = unvisited.pop() {
        if folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            _ = std::fs::set_permissions(&folder, Permissions::from_mode(PRIVATE));
            unvisited.extend(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    _ = std::fs::remove_dir_all(path);
}
