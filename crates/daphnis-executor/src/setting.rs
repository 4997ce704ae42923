//! What an attempt is given: its variables, its account, and the values that come from files.

use std::{collections::BTreeMap, ffi::CString, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use daphnis_model::{
    job::{Action, Command, Convention, EnvValue, Task},
    size::Size,
};
use daphnis_process::{Account, Spawn};
use nix::unistd::{Uid, User, getgrouplist};
use tokio::io::AsyncReadExt;

use crate::mask::Secrets;

const PATIENCE: Duration = Duration::from_secs(20);
const VALUE_BYTES: u64 = 64 << 10;

/// A setting is a stage's definition, resolved on this host.
#[derive(Default)]
pub struct Setting {
    pub headers: Vec<(String, String)>,
    /// This is `None` if the attempt has no secret values to hide.
    pub secrets: Option<Arc<Secrets>>,
    secret_values: Vec<String>,
    pub account: Option<Account>,
    env: BTreeMap<String, String>,
    workdir: String,
    memory: Option<Size>,
}

impl Setting {
    /// Preparing has a time limit. Otherwise a hung mount or directory server could hold a shard where no stop can
    /// reach it.
    pub async fn prepare(task: Task<'_>, start_folder: &Path) -> Result<Self> {
        let prepared = tokio::time::timeout(PATIENCE, Self::gather(task, start_folder)).await;
        prepared.context("looking up the job's user, or reading its files, took more than 20 s")?
    }

    async fn gather(task: Task<'_>, start_folder: &Path) -> Result<Self> {
        let (mut setting, mut workdir) =
            (Self { memory: task.memory(), ..Self::default() }, task.workdir().map(String::from));
        if let Some(user) = task.job.user.clone() {
            // The look-up runs on a blocking thread, because it may ask a directory server.
            let (account, env) = tokio::task::spawn_blocking(move || look_up(&user)).await??;
            (setting.account, setting.env) = (account, env);
        }
        for (name, value) in task.env() {
            let value = Box::pin(setting.resolve(value)).await.with_context(|| format!("env {name}"))?;
            setting.env.insert(name.clone(), value);
        }
        // Every worker gets this, so that jobs with and without a `stall_timeout` can still share one.
        let is_command = matches!(task.actions().next(), Some(Action::Command(_)));
        if task.handler().is_some() || (is_command && task.stall_timeout().is_some()) {
            // Python holds back what it prints to a pipe, so a busy script would look stalled.
            setting.env.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        }
        if task.job.convention == Some(Convention::Cron)
            && workdir.is_none()
            && let Some(home) = setting.env.get("HOME").cloned().or_else(|| std::env::var("HOME").ok())
        {
            // Accounts such as `nobody` have no home folder. Cron still runs their jobs, so Daphnis does too.
            workdir = tokio::fs::metadata(&home).await.is_ok().then_some(home);
        }
        setting.workdir =
            workdir.map_or(start_folder.into(), |workdir| start_folder.join(workdir)).display().to_string();
        if let Some(Action::Http(request)) = task.actions().next() {
            for (name, value) in &request.headers {
                let value = Box::pin(setting.resolve(value)).await.with_context(|| format!("header {name}"))?;
                setting.headers.push((name.clone(), value));
            }
        }
        let values = std::mem::take(&mut setting.secret_values);
        if !values.is_empty() {
            setting.secrets = Some(tokio::task::spawn_blocking(|| Secrets::shared(values)).await??);
        }
        Ok(setting)
    }

    pub fn spawn(&self, command: &Command) -> Spawn {
        Spawn {
            argv: command.argv(),
            env: self.env.clone().into_iter().collect(),
            workdir: self.workdir.clone(),
            script_program: command.only_program().map(Into::into),
            account: self.account.clone(),
            stdin: None,
            stdout: None,
            memory: self.memory,
        }
    }

    async fn resolve(&mut self, value: &EnvValue) -> Result<String> {
        let path = match value {
            EnvValue::Text(text) => return Ok(text.clone()),
            EnvValue::File { file } => file,
        };
        let mut text = String::new();
        let read = async {
            // Opening a pipe that nobody writes to would block, and a stop could not interrupt that.
            ensure!(tokio::fs::metadata(path).await?.is_file(), "it is not a regular file");
            let size = tokio::fs::File::open(path).await?.take(VALUE_BYTES + 1).read_to_string(&mut text).await?;
            ensure!(size as u64 <= VALUE_BYTES, "it is over the limit of 64 KiB");
            Ok(())
        };
        read.await.with_context(|| format!("cannot read {path}"))?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned();
        self.secret_values.push(text.clone());
        Ok(text)
    }
}

/// Returns the account to switch to, or `None` for the executor's own account, and the account's variables.
fn look_up(name: &str) -> Result<(Option<Account>, BTreeMap<String, String>)> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)));
    let user = found?.with_context(|| format!("there is no user `{name}` on this host"))?;
    let home = user.dir.to_string_lossy().into_owned();
    let env = [("HOME", home), ("USER", user.name.clone()), ("LOGNAME", user.name.clone())];
    let env = env.map(|(name, value)| (name.into(), value)).into();
    if user.uid == Uid::effective() {
        return Ok((None, env));
    } else if !Uid::effective().is_root() {
        bail!("cannot run as `{name}`: the executor is not root");
    }
    let groups = getgrouplist(&CString::new(user.name)?, user.gid)?.into_iter().map(Into::into).collect();
    Ok((Some(Account { uid: user.uid.into(), gid: user.gid.into(), groups }), env))
}
