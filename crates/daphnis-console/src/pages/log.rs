//! This page shows the log of each attempt of one shard of a run.

use axum::response::{IntoResponse, Redirect, Response};
use daphnis_http::{Error, Result};
use daphnis_model::{
    api::{AttemptRow, StatusQuery},
    keys::LISTING,
    log_reader::LogReader,
    logs::AttemptId,
    name::Name,
    size::Size,
    time::WallTime,
};
use daphnis_service::NamespaceHandle;
use maud::{Markup, html};

use crate::{
    components::{
        layout::Section,
        parts,
        parts::icon,
        timeline::{Timeline, attempt_name},
    },
    pages::{run, run::Run},
    request::view::{View, attachment},
};

/// A page shows about this many bytes from the end of the last attempt's log, and fewer for earlier attempts.
const LAST_TAIL: u64 = 128 << 10;
const EARLIER_TAIL: u64 = 16 << 10;
const SHOWN_LOGS: usize = 12;

async fn read(ns: &NamespaceHandle, id: AttemptId, offset: u64) -> Result<LogReader> {
    let mut log = LogReader::at(offset);
    while log.add(ns.log(id, log.offset).await?) {}
    Ok(log)
}

pub async fn download(v: View) -> Result<Response> {
    let id: AttemptId = v.part("attempt")?;
    Ok(attachment(&format!("{id}.log"), read(&v.open().await?, id, 0).await?.text))
}

/// Leads to the page of the shard that the query names by its key, parameter or number.
pub async fn find(v: View) -> Result<Response> {
    let (name, shard) = (v.part::<Name>("job")?, v.query.raw("shard").parse().map_err(Error::invalid)?);
    let query = StatusQuery { run: v.query.optional("run")?, shard: Some(shard), local_times: false };
    let run = v.open().await?.status(&name, &query).await?.run;
    let url = run.and_then(|run| Some(v.log_url(&name, run.summary.run, run.shard_states.first()?.shard)));
    Ok(Redirect::to(&url.unwrap_or_else(|| v.job_url(&name, ""))).into_response())
}

pub async fn page(v: View) -> Result<Response> {
    let (ns, number) = (v.open().await?, v.part::<u32>("shard")?);
    let (v, job, _) = v.of_job(&ns).await?;
    let run = match Run::read(&v, &ns, job).await? {
        Ok(run) => run,
        Err(page) => return Ok(page),
    };
    let (name, id) = (&run.job.name, run.past.summary.run);
    let index = run.past.shards.iter().position(|shard| shard.shard == number);
    let index = index.ok_or_else(|| Error::not_found(format!("run {id} had no shard {number}")))?;
    let shard = &run.past.shards[index];
    let attempts: Vec<&AttemptRow> = run.past.attempts.iter().filter(|attempt| attempt.shard == number).collect();
    let mut logs = Vec::new();
    for (age, attempt) in attempts.iter().rev().enumerate() {
        let tail = (age < SHOWN_LOGS).then_some(if age == 0 { LAST_TAIL } else { EARLIER_TAIL });
        logs.push(attempt_card(&v, &ns, attempt, tail).await?);
    }
    let (run_name, mut trail) = (id.to_string(), run::trail(&v, name));
    trail.push((&run_name, v.run_url(name, id)));
    let (key, param) = if run.is_listed() { (shard.key.as_deref(), None) } else { (None, shard.key.as_deref()) };
    let title = parts::shard_name(&v, number, key);
    let heading = html! {
        (title) @if let Some(param) = param { small { (param) } } (parts::state(&v, shard.state))
    };
    let neighbours = [(index.checked_sub(1), "prev", "←"), (Some(index + 1), "next", "→")];
    let actions = html! {
        (run.orders(&v, Some(number), &[shard.state], ""))
        @for (index, side, arrow) in neighbours {
            @if let Some(other) = index.and_then(|index| run.past.shards.get(index)).map(|other| other.shard).filter(|other| *other != LISTING) {
                a.button rel=(side) href=(v.log_url(name, id, other)) aria-label=(
                    say!(v, "Shard {other}", "分片 {other}")
                ) {
                    @if side == "prev" { (arrow) " " (other) } @else { (other) " " (arrow) }
                }
            }
        }
    };
    let timeline = Timeline::new(&v, &run.past);
    let content = html! {
        (parts::heading(&trail, heading, actions))
        div.card.padded { (timeline.axis()) (timeline.lane(&attempts, None, shard.state, "")) }
        @if let Some(output) = &shard.output {
            (parts::card(v.t("Output", "输出"), html! {}, html! { div.fine { (parts::output(&v, output)) } }))
        }
        @if logs.is_empty() {
            section.card { @if shard.state.is_final() {
                (parts::empty(v.t("It never started", "从未启动"), &v.phrase(&shard.cause)))
            } @else {
                (parts::empty(v.t("It has not started yet", "尚未启动"), v.t("Its log will appear here.", "日志将显示在这里。")))
            } }
        }
        @for log in logs { (log) }
    };
    Ok(v.live_page(Section::Jobs, &format!("{name} {title}"), content))
}

/// Draws one attempt. If `tail` is `None`, the log is not shown and can only be downloaded.
async fn attempt_card(v: &View, ns: &NamespaceHandle, attempt: &AttemptRow, tail: Option<u64>) -> Result<Markup> {
    let mut log = html! {};
    if let Some(tail) = tail {
        let start = ns.log_tail_offset(attempt.id, tail).await?;
        let LogReader { text: bytes, offset: end } = read(ns, attempt.id, start).await?;
        let (skipped, executor) = (bytesize::ByteSize(start), &attempt.executor);
        let remark = match attempt.log_bytes {
            Some(length) if length > end => {
                Some(say!(v, "The rest has not come from {executor} yet.", "其余部分尚未从 {executor} 送达。"))
            }
            None if attempt.state.is_final() => Some(say!(
                v,
                "{executor} vanished, so the end may be missing.",
                "{executor} 已失联，日志末尾可能缺失。"
            )),
            _ if bytes.is_empty() => Some(v.t("No output.", "没有输出。").into()),
            _ => None,
        };
        log = html! {
            div.log tabindex="0" role="log" aria-live="off" {
                p hidden[start == 0] { (say!(v, "The first {skipped} are not shown. The download has all that is kept.", "前 {skipped} 未显示，保留的全部内容请下载查看。")) }
                pre { "\n" (readable(&String::from_utf8_lossy(&bytes))) }
                @if let Some(remark) = remark { p { (remark) } }
            }
        };
    }
    Ok(html! {
        section.card.attempt id={ "attempt-" (attempt.fence) } {
            header {
                h2 { (attempt_name(v, attempt)) " " (parts::state(v, attempt.state)) }
                span.wide.quiet {
                    a href=(v.executor_url(&attempt.executor)) { (attempt.executor) }
                    " · " (v.time(WallTime::from(attempt.started_at)))
                    " · " (parts::took(v, Some(attempt.started_at), attempt.ended_at))
                    @if let Some((bytes, cpu)) = attempt.peak_memory.zip(attempt.cpu_ms) {
                        @let (memory, cpu) = (Size(bytes).rounded(), v.length(cpu));
                        " · " (say!(v, "memory {memory}, CPU {cpu}", "内存 {memory}，CPU {cpu}"))
                    }
                    @if let Some(message) = &attempt.message { " · " (v.phrase(message)) }
                }
                a.button.small href=(v.url(&format!("/logs/{}", attempt.id))) {
                    (icon("download")) (v.t("Download", "下载"))
                }
            }
            (log)
        }
    })
}

/// Removes a terminal's colours and other controls.
pub fn readable(text: &str) -> String {
    // Each line is stripped on its own, so an escape sequence that never ends hides no more than the rest of its line.
    let lines = text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
    lines.map(|line| anstream::adapter::strip_str(line).to_string()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_loses_its_colours_and_keeps_its_lines() {
        let text = "\x1b[1;31m红\x1b[0m\tred\r\n10%\r20%\n\x1b]0;a title that never ends\nlast\n";
        assert_eq!(super::readable(text), "红\tred\n10%\n20%\n\nlast\n");
    }
}
