//! `convention: saturn`: the profile, the result file and the parameter of local mode.

use std::{
    fs::OpenOptions,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use daphnis_engine::executor::Launch;
use daphnis_model::{
    cause::Reason,
    job::{Command, Convention, EnvValue},
};
use daphnis_process::{Outcome, Spawn};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use serde_json::{Map, Value};

use crate::scratch::{Scratch, ScratchFolder};

/// The profile is read through `command`, so that a mistake in the profile does not end the shell.
const READ_PROFILE: &str = "[ ! -r /etc/profile ] || command . /etc/profile; ";
const RESULT_BYTES: u64 = 1 << 20;
const SUCCESS_GROUP: i32 = 200;

/// Returns the parameter that Saturn's `*=` gave to each shard of a job in local mode.
pub fn local_mode_param(launch: &Launch) -> Option<String> {
    let job = &launch.spec;
    match (job.convention, job.shard_count(), job.env.get(Convention::SATURN_SHARD_PARAM)) {
        (Some(Convention::Saturn), None, Some(EnvValue::Text(param))) => Some(param.clone()),
        _ => None,
    }
}

pub fn adapt(spawn: &mut Spawn, command: &Command, result: &ResultFile) {
    if let Command::Shell(script) = command {
        spawn.argv = Command::Shell(format!("{READ_PROFILE}{script}")).argv();
        // The profile may change where programs are looked for.
        spawn.script_program.take_if(|program| !program.starts_with('/'));
    }
    spawn.env.push(("VIP_SATURN_OUTPUT_PATH".into(), result.path().to_string_lossy().into_owned()));
}

/// Each result file has its own folder, so that a script may write another file beside it and then rename that file.
pub struct ResultFile(ScratchFolder);

impl ResultFile {
    pub fn create(scratch: &Scratch, spawn: &Spawn) -> std::io::Result<Self> {
        let file = Self(scratch.new_folder(spawn.account.as_ref())?);
        std::fs::write(file.path(), "")?;
        file.0.hand_over(&[&file.path()])?;
        Ok(file)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("result")
    }

    /// Returns the outcome of a command that has exited with status 0.
    pub fn outcome(&self) -> Outcome {
        self.read().and_then(|text| judge(&text)).unwrap_or_else(|error| {
            Outcome::failure(format!("cannot read the result in VIP_SATURN_OUTPUT_PATH: {error:#}"))
        })
    }

    fn read(&self) -> Result<String> {
        let mut bytes = Vec::new();
        // The job may have replaced the file with anything, such as a link or a pipe.
        match OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => _ = file?.take(RESULT_BYTES + 1).read_to_end(&mut bytes)?,
        }
        ensure!(bytes.len() as u64 <= RESULT_BYTES, "it is over the limit of 1 MiB");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// As in Saturn, only the error group decides whether the command succeeded.
fn judge(text: &str) -> Result<Outcome> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(Outcome::success());
    }
    let fields: Option<Map<String, Value>> =
        serde_json::from_str(&strict_json(text)).ok().context("it is not a JSON object")?;
    let field = |name: &str| match fields.as_ref().and_then(|fields| fields.get(name)) {
        None | Some(Value::Null) => Ok(None),
        Some(value) => value.as_str().map(Some).with_context(|| format!("{name} is a list or an object")),
    };
    let number = |name: &str| {
        let whole = |text: &str| text.trim().parse().ok().filter(|number: &f64| f64::from(*number as i32) == *number);
        let parse = |text| whole(text).map(|number| number as i32).with_context(|| format!("{name} is not a number"));
        field(name)?.map(parse).transpose()
    };
    let (code, group) = (number("returnCode")?.unwrap_or(0), number("errorGroup")?.unwrap_or(SUCCESS_GROUP));
    let codes = format!("return code {code}, error group {group}");
    let message = match field("returnMsg")?.filter(|message| !message.is_empty()) {
        message if (code, group) == (0, SUCCESS_GROUP) => message.map(Into::into),
        Some(message) => Some(format!("{message} ({codes})")),
        None => Some(codes),
    };
    Ok(Outcome {
        message: message.map(Reason::from),
        ..if group == SUCCESS_GROUP { Outcome::success() } else { Outcome::failure(String::new()) }
    })
}

/// Converts `text` to strict JSON, because Saturn also accepts what a careless `echo` writes: bare words, single
/// quotes, and line ends within text. Every scalar except `null` becomes a string.
fn strict_json(text: &str) -> String {
    let is_bare = |c: &char| !c.is_ascii_whitespace() && !"{}[]:,".contains(*c);
    let (mut strict, mut chars) = (String::new(), text.chars().peekable());
    while let Some(first) = chars.next() {
        if first == '"' || first == '\'' {
            strict.push('"');
            while let Some(c) = chars.next() {
                match c {
                    '\\' if chars.next_if_eq(&'\'').is_some() => strict.push('\''),
                    '\\' => strict.extend([c].into_iter().chain(chars.next())),
                    _ if c == first => {
                        strict.push('"');
                        break;
                    }
                    '"' | '\0'..' ' => strict += &format!("\\u{:04x}", u32::from(c)),
                    _ => strict.push(c),
                }
            }
        } else if is_bare(&first) {
            let word: String = [first].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_bare))).collect();
            strict += &if word == "null" { word } else { Value::from(word).to_string() };
        } else {
            strict.push(first);
        }
    }
    strict
}

#[cfg(test)]
mod tests {
    use daphnis_engine::shard::Verdict::{Failed, Succeeded};

    use super::*;

    #[test]
    fn the_error_group_decides_however_loosely_it_is_written() {
        for (text, verdict, message) in [
            (" \n", Succeeded, ""),
            (r#"{"returnMsg":"好 \"x\"","prop":{"k":"v"},"other":[1]}"#, Succeeded, "好 \"x\""),
            (r#"{"returnCode":5,"errorGroup":null}"#, Succeeded, "return code 5, error group 200"),
            ("{\"errorGroup\":\"500\",\"returnMsg\":\"a\nb\"}", Failed, "a\nb (return code 0, error group 500)"),
            ("{returnCode:2, errorGroup:550, returnMsg:'a \"b\"'}", Failed, "a \"b\" (return code 2, error group 550)"),
        ] {
            let outcome = judge(text).unwrap();
            assert_eq!(
                (outcome.verdict, outcome.message.map(|reason| reason.to_string()).unwrap_or_default()),
                (verdict, message.into()),
                "{text}"
            );
        }
        for text in ["done", "[]", r#"{"errorGroup":200"#, r#"{"errorGroup":"ok"}"#, r#"{"errorGroup":200.5}"#, "{}{}"]
        {
            assert!(judge(text).is_err(), "{text}");
        }
    }
}
