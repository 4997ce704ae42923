//! Starts a tree's main process: in a session of its own, with only its three standard descriptors.
//!
//! The keeper uses `posix_spawn`, which is quicker than `fork`. That call can change neither the user nor the folder,
//! so the keeper, which has one thread, changes its own user and folder during the call.

use std::{
    collections::BTreeMap,
    ffi::{CString, NulError, OsStr, OsString},
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileTypeExt, OpenOptionsExt},
        },
    },
    path::PathBuf,
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::SigSet,
    },
    unistd::{AccessFlags, Gid, Pid, Uid, access, getgroups, getresgid, getresuid, setgroups, setresgid, setresuid},
};

use crate::{
    script::Header,
    wire::{Account, Spawn},
};

/// Programs are looked for in these folders when there is no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SHELL: &str = "/bin/sh";

/// A keeper's environment never changes, so it is prepared once for all its trees.
static INHERITED: LazyLock<BTreeMap<OsString, CString>> = LazyLock::new(|| {
    let prepare =
        |(name, value): (OsString, OsString)| Some((name.clone(), variable(name.as_bytes(), value.as_bytes()).ok()?));
    std::env::vars_os().filter_map(prepare).collect()
});

pub struct Started {
    pub main: Pid,
    /// If the shell is going to fail to start the script's program, this says why.
    pub program_missing: Option<String>,
}

/// The outer error means that the keeper could not become its own user again, and so must not go on.
pub fn start(spawn: &Spawn, output: &OwnedFd) -> Result<Result<Started>> {
    // The last tree may have made the shared pipe non-blocking.
    fcntl(output, FcntlArg::F_SETFL(OFlag::empty()))?;
    let input = open_input(spawn.stdin.as_deref()).context("cannot open the standard input");
    let entered = std::env::set_current_dir(&spawn.workdir);
    let entered = entered.with_context(|| format!("cannot use the workdir {}", spawn.workdir));
    let stdout = spawn.stdout.as_deref().map(open_pipe).transpose().context("cannot open the standard output");
    let start =
        || entered.and(input).and_then(|input| start_here(spawn, &input, stdout?.as_ref().unwrap_or(output), output));
    let started = match &spawn.account {
        Some(account) => as_account(account, start)?,
        None => start(),
    };
    // An idle keeper must not keep a file system from being unmounted.
    std::env::set_current_dir("/")?;
    Ok(started)
}

/// The saved ids stay those of the keeper, so that the keeper can switch back. A started program loses them.
fn as_account<T>(account: &Account, work: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
    let (own_user, own_group, own_groups) = (getresuid()?, getresgid()?, getgroups()?);
    let (user, group) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
    if let Err(error) = setgroups(&groups) {
        return Ok(Err(error).context("cannot switch to the job's user"));
    }
    let switched =
        setresgid(group, group, own_group.effective).and_then(|()| setresuid(user, user, own_user.effective));
    let result = switched.context("cannot switch to the job's user").and_then(|()| work());
    setresuid(own_user.effective, own_user.effective, own_user.effective)?;
    setresgid(own_group.real, own_group.effective, own_group.saved)?;
    setgroups(&own_groups)?;
    Ok(result)
}

fn start_here(spawn: &Spawn, input: &File, stdout: &OwnedFd, output: &OwnedFd) -> Result<Started> {
    let added = spawn.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let added: BTreeMap<&str, &str> = [("PWD", spawn.workdir.as_str())].into_iter().chain(added).collect();
    let search_path = added.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
    let search_path = search_path.as_deref().unwrap_or(OsStr::new(DEFAULT_PATH));
    let find = |program: &str| find(program, search_path).with_context(|| format!("cannot start {program}"));
    let mut program_missing = match spawn.script_program.as_deref().map(find) {
        Some(Ok(file)) => {
            let header = Header::read(file)?;
            header.interpreters().and_then(|names| names.into_iter().try_for_each(|name| find(name).map(drop))).err()
        }
        missing => missing.and_then(Result::err),
    };
    let program = spawn.argv.first().context("the command is empty")?;
    let file = find(program)?;
    let header = (program != SHELL).then(|| Header::read(file.clone())).transpose()?;
    let check_line_end = || header.as_ref().map_or(Ok(()), Header::check_line_end);
    program_missing = program_missing.or_else(|| check_line_end().err());

    let mut actions = PosixSpawnFileActions::init()?;
    for (from, to) in [(input.as_raw_fd(), 0), (stdout.as_raw_fd(), 1), (output.as_raw_fd(), 2)] {
        actions.add_dup2(from, to)?;
    }
    let mut attributes = PosixSpawnAttr::init()?;
    let new_session = PosixSpawnFlags::from_bits_retain(nix::libc::POSIX_SPAWN_SETSID.into());
    attributes
        .set_flags(new_session | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK)?;
    attributes.set_sigdefault(&SigSet::all())?;
    attributes.set_sigmask(&SigSet::empty())?;
    let own = added.iter().map(|(name, value)| variable(name.as_bytes(), value.as_bytes()));
    let own = own.collect::<Result<Vec<_>, _>>().context("a variable holds a NUL character")?;
    let inherited = INHERITED.iter().filter(|(name, _)| !name.to_str().is_some_and(|name| added.contains_key(name)));
    let env: Vec<&CString> = inherited.map(|(_, variable)| variable).chain(&own).collect();
    let mut argv = spawn.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;

    let mut main = posix_spawn(&file, &actions, &attributes, &argv, &env);
    // As in a shell, a file that is no program and has no `#!` line is a shell script.
    if main == Err(Errno::ENOEXEC) && !header.as_ref().is_some_and(Header::is_binary) {
        argv.splice(..1, [c"/bin/sh".into(), CString::new(file.as_os_str().as_bytes())?]);
        main = posix_spawn(SHELL, &actions, &attributes, &argv, &env);
    }
    if main.is_err() {
        check_line_end()?;
    }
    let main = main.map_err(io::Error::from).with_context(|| format!("cannot start {program}"))?;
    Ok(Started { main, program_missing: program_missing.map(|error| format!("{error:#}")) })
}

fn variable(name: &[u8], value: &[u8]) -> Result<CString, NulError> {
    let mut bytes = Vec::with_capacity(name.len() + value.len() + b"=\0".len());
    [name, b"=", value].iter().for_each(|part| bytes.extend(*part));
    CString::new(bytes)
}

fn find(program: &str, search_path: &OsStr) -> io::Result<PathBuf> {
    let check = |file: PathBuf| {
        access(&file, AccessFlags::X_OK)?;
        if file.is_file() { Ok(file) } else { Err(io::Error::from(Errno::EACCES)) }
    };
    if program.contains('/') {
        return check(program.into());
    }
    let mut files = std::env::split_paths(search_path).map(|folder| folder.join(program));
    files.find_map(|file| check(file).ok()).ok_or_else(|| Errno::ENOENT.into())
}

/// The folder of the pipe may belong to the job's account, so no link is followed, and nothing but a pipe is taken.
fn open_pipe(path: &str) -> Result<OwnedFd> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let pipe = File::options().write(true).custom_flags(flags.bits()).open(path)?;
    ensure!(pipe.metadata()?.file_type().is_fifo(), "it is not a pipe");
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(pipe.into())
}

fn open_input(text: Option<&str>) -> io::Result<File> {
    let Some(text) = text else { return File::open("/dev/null") };
    let mut file = File::from(memfd_create(c"stdin", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
