//! These pages give commands for one job. Each page asks for confirmation, and says what the command will affect.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use daphnis_engine::{
    Job,
    backlog::Backlog,
    chain::{Days, cycles},
    plan::{self, PastRun},
    snapshot::Snapshot,
};
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    api::{Accepted, RerunRequest, ShardName, StopProgress, StopRequest, TriggerRequest},
    explanation::Note,
    keys::Key,
    limits::SHARDS_PER_JOB,
    name::Name,
    rendered::Rendered,
    run::{RunId, RunKind, State},
};
use daphnis_service::{NamespaceHandle, Operation};
use maud::{Markup, html};

use crate::{
    components::{
        action::Action,
        dialog::Dialog,
        followers,
        followers::NO_DOWNSTREAM,
        parts,
        parts::{hidden, input, tick},
        timetable,
    },
    pages::run::{self, SHARD_KEY},
    request::{
        fields::Fields,
        view::{View, local_path},
    },
    translations::schedule,
};

const HITS: usize = 50;

/// Reads one key, or a list of shards like "0, 2, 5-7, north". An empty list means all shards.
fn shards(v: &View, fields: &Fields) -> Result<Vec<ShardName>> {
    if !fields.raw(SHARD_KEY).is_empty() {
        return Ok(vec![ShardName::Text(fields.raw(SHARD_KEY).into())]);
    }
    let (text, mut ranges, mut params) = (fields.get("shards"), Vec::new(), Vec::new());
    let wrong = || {
        Error::invalid(say!(
            v,
            "`{text}` is not a list of shards; write it like `0, 2, 5-7`",
            "`{text}` 不是分片列表，请写成 `0, 2, 5-7`"
        ))
    };
    for item in text.split([',', '，']).filter(|_| !text.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < SHARDS_PER_JOB => ranges.push((first, last)),
            _ if item.contains(char::is_alphabetic) => params.push(ShardName::Text(item.trim().into())),
            _ => return Err(wrong()),
        }
    }
    ranges.sort_unstable();
    let mut shards: Vec<u32> = Vec::new();
    for (first, last) in ranges {
        shards.extend(shards.last().map_or(first, |taken| first.max(taken + 1))..=last);
    }
    Ok(shards.into_iter().map(ShardName::from).chain(params).collect())
}

fn list_of(shards: &[ShardName]) -> String {
    let numbers = parts::ranges(&shards.iter().filter_map(ShardName::number).collect::<Vec<_>>());
    let keys = shards.iter().filter(|name| name.number().is_none()).map(ToString::to_string);
    Some(numbers).filter(|numbers| !numbers.is_empty()).into_iter().chain(keys).collect::<Vec<_>>().join(", ")
}

/// Adds the notes of a command to `text`. The command has been carried out, so a job that cannot be read for its zone
/// is no reason to fail.
async fn with_notes(v: &View, ns: &NamespaceHandle, text: String, notes: &[Rendered<Note>]) -> String {
    if notes.is_empty() {
        return text;
    }
    let prefs = v.of_job(ns).await.map_or_else(|_| v.prefs.clone(), |(v, ..)| v.prefs);
    notes.iter().fold(text, |text, note| format!("{text} ({})", prefs.phrase(note)))
}

/// Says that a run is queued, what may keep it from starting, and which jobs follow.
async fn queued(v: &View, ns: &NamespaceHandle, text: &str, accepted: &Accepted) -> String {
    let text = with_notes(v, ns, text.into(), &accepted.notes).await;
    followers::describe(v, &accepted.downstream).into_iter().fold(text, |text, more| format!("{text} {more}"))
}

pub async fn trigger(v: View, fields: Fields) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    let dialog = async {
        let (v, job, graph) = v.of_job(&ns).await?;
        let (count, own) = (v.shards(job.control.current.roster.len()), job.spec.param.as_deref().unwrap_or_default());
        let param_hint = match own {
            "" => v.t("Given to every shard as `DAPHNIS_PARAM`.", "通过 `DAPHNIS_PARAM` 传给每个分片。").into(),
            _ => say!(v, "Left empty, it is the job's own: `{own}`", "留空则使用作业自身的参数：`{own}`"),
        };
        let shards_hint = say!(
            v,
            "Like `0, 2, 5-7`. Left empty, it runs on its {count}.",
            "如 `0, 2, 5-7`。留空则运行全部 {count}。"
        );
        let zone = graph.zone(&name);
        let at_hint = match timetable::has_times(&graph, &job) {
            true => say!(
                v,
                "A past time like `2027-01-31 02:30`, in {zone}, or a date for that day's fire. Left empty, it is now.",
                "过去的时间，如 `2027-01-31 02:30`，时区为 {zone}；只写日期表示当天的触发。留空则为现在。"
            ),
            false => say!(
                v,
                "A past time like `2027-01-31 02:30`, in {zone}. Left empty, it is now.",
                "过去的时间，如 `2027-01-31 02:30`，时区为 {zone}。留空则为现在。"
            ),
        };
        let has_calendar = graph.timetable(&name, Days::OfCalendars) != graph.timetable(&name, Days::All);
        let force = match (job.control.current.enabled, has_calendar) {
            (true, false) => None,
            (true, true) => Some(v.t("Run it although the date is outside the calendar", "即使该日期不在日历中也运行")),
            (false, false) => Some(v.t("Run it although it is disabled", "即使已禁用也运行")),
            (false, true) => Some(v.t(
                "Run it although it is disabled, even for a date outside the calendar",
                "即使已禁用或该日期不在日历中也运行",
            )),
        };
        let body = html! {
            @if job.spec.service {
                p { (v.t("Its stopped shards start, and stay up.", "已停止的分片将启动并持续运行。")) }
            } @else {
                p { (v.t("It runs once, now. A shard that is busy finishes first.", "立即运行一次。正忙的分片会先完成当前任务。")) }
            }
            (input("param", v.t("Parameter", "参数"), fields.raw("param"), &param_hint))
            @if job.spec.listing().is_some() {
                label.field {
                    span { (v.t("Keys", "键")) }
                    textarea name="keys" rows="4" { (fields.raw("keys")) }
                    small { (v.t("One on each line. Left empty, the job lists its own.", "每行一个。留空则由作业自行列出。")) }
                }
            } @else {
                (input("shards", v.t("Shards", "分片"), fields.get("shards"), &shards_hint))
                @if job.spec.shard_param(0).is_some() {
                    p #shard-names {
                        @for (number, param) in (0..HITS as u32).map_while(|number| Some((number, job.spec.shard_param(number)?))) {
                            span.chip { (number) " " (param) }
                        }
                    }
                }
            }
            (input("at", v.t("As of", "计划时间"), fields.get("at"), &at_hint))
            @if let Some(label) = force { (tick("force", label, fields.has("force"))) }
            (followers::choice(&v, &graph, &name, &fields))
            (hidden("key", &uuid::Uuid::new_v4().to_string()))
        };
        Ok(Dialog::new(
            say!(v, "Trigger {name}", "立即执行 {name}"),
            Action::Trigger.verb(&v),
            &v.job_url(&name, ""),
            body,
        ))
    };
    let command = async {
        let request = TriggerRequest {
            at: fields.some("at").map(Into::into),
            no_downstream: fields.has(NO_DOWNSTREAM),
            param: Some(fields.raw("param").to_owned()).filter(|param| !param.is_empty()),
            shards: shards(&v, &fields)?,
            shards_from: fields.has("keys").then(|| fields.raw("keys").lines().map(Into::into).collect()),
            force: fields.has("force"),
            idempotency_key: Some(fields.required("key")?),
        };
        let accepted: Accepted = ns.execute(Operation::Trigger { job: name.clone(), request }).await?;
        Ok(v.done(
            &v.run_url(&name, accepted.run),
            queued(&v, &ns, v.t("The run is queued.", "已加入队列。"), &accepted).await,
        ))
    };
    v.ask(Role::Operator, dialog, command).await
}

/// Returns the page that the user goes back to after a command about a run.
fn origin(v: &View, fields: &Fields, name: &Name, run: Option<RunId>) -> String {
    let default = run.map_or_else(|| v.job_url(name, ""), |run| v.run_url(name, run));
    local_path(fields.get("back")).map_or(default, Into::into)
}

/// This handler reads no history, so that a job can be stopped while the database is down.
pub async fn force_stop(v: View, fields: Fields) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    let request = StopRequest { run: fields.optional("run")?, shards: shards(&v, &fields)? };
    let back = origin(&v, &fields, &name, request.run);
    let dialog = async {
        let job = ns.job(&name).await?;
        let hooks = [&job.spec.hooks.before_force_stop, &job.spec.hooks.post_force_stop];
        let (grace, list) = (v.length(job.spec.grace().0), parts::shorten(&list_of(&request.shards), 80).to_string());
        let body = html! {
            (hits(&v, &job, &ns.snapshot(&job).await?, &request))
            p {
                (say!(v, "Each process is asked to end, and killed after {grace}. ", "先通知进程退出，{grace}后强制终止。"))
                @if hooks.iter().any(|hook| hook.is_some()) { (v.t("The job's stop hooks run. ", "将执行作业的停止钩子。")) }
                @if job.spec.service {
                    (v.t("The service stays down until you enable or trigger it.", "服务将保持停止，直到再次启用或触发。"))
                }
                @if job.control.current.enabled && job.spec.schedule.is_some() {
                    (v.t("The schedule goes on unless you disable the job too.", "除非同时禁用作业，否则定时调度会继续。"))
                }
            }
            @if job.control.current.enabled && request.run.is_none() {
                (tick("disable", v.t("Disable the job too", "同时禁用作业"), fields.has("disable")))
            }
            @for key in ["run", "shards", SHARD_KEY, "back"] { (hidden(key, fields.raw(key))) }
        };
        let title = match (request.run, list.is_empty()) {
            (_, false) => say!(v, "Force-stop shard {list} of {name}?", "强制停止 {name} 的分片 {list}？"),
            (Some(run), _) => say!(v, "Force-stop run {run} of {name}?", "强制停止 {name} 的运行 {run}？"),
            (None, _) => say!(v, "Force-stop {name}?", "强制停止 {name}？"),
        };
        Ok(Dialog::new(title, Action::ForceStop.verb(&v), &back, body).destructive())
    };
    let command = async {
        // First, or a fire could slip in between the two. Whatever comes of it, the stop goes out.
        let disable = Operation::SetEnabled { job: name.clone(), enabled: false };
        let disabled = if fields.has("disable") { ns.execute(disable).await } else { Ok(()) };
        let progress: StopProgress =
            ns.execute(Operation::ForceStop { job: name.clone(), request: request.clone() }).await?;
        disabled?;
        let (reached, remaining) = (v.shards(progress.reached.unwrap_or(0)), v.shards(progress.remaining));
        let notice = match (progress.reached.unwrap_or(0), progress.remaining) {
            (0, 0) => v.t("Nothing was running or waiting.", "没有运行中或等待中的任务。").into(),
            (_, 0) => say!(v, "Stopped {reached}.", "已停止 {reached}。"),
            _ => say!(v, "Stopping {remaining}.", "正在停止 {remaining}。"),
        };
        Ok(v.done(&back, with_notes(&v, &ns, notice, &progress.notes).await))
    };
    v.ask(Role::Operator, dialog, command).await
}

/// Shows what a stop would affect if it were sent now.
fn hits(v: &View, job: &Job, snapshot: &Snapshot, request: &StopRequest) -> Markup {
    let numbers = plan::shard_names::in_job(job, &request.shards).unwrap_or_default();
    let is_named = |shard: &u32| request.shards.is_empty() || numbers.contains(shard);
    let is_named_key =
        |key: &Key| request.shards.is_empty() || request.shards.iter().any(|name| name.to_string() == key.text);
    let (mut groups, mut waiting) = (BTreeMap::<_, Vec<ShardName>>::new(), 0);
    for backlog @ Backlog { record_index, record, .. } in snapshot.backlogs(job) {
        if job.control.current.roster.shard(record_index).as_ref().is_some_and(is_named) {
            waiting = waiting.max(backlog.count_queued());
        }
        if let Some(work) = record.work.as_ref().filter(|work| request.run.is_none_or(|run| run == work.run))
            && let Some(shard) = match &work.key {
                Some(key) => is_named_key(key).then(|| ShardName::Text(key.text.clone())),
                None if work.is_listing() => request.shards.is_empty().then(|| ShardName::Text("list".into())),
                None => Some(job.shard_of(record_index, work)).filter(is_named).map(ShardName::from),
            }
        {
            groups
                .entry((work.run, work.attempt.as_ref().map(|attempt| &attempt.holder.name)))
                .or_default()
                .push(shard);
        }
    }
    // Only a stop of all shards reaches a run that waits for upstream jobs.
    let is_hit = |run: &RunId| request.shards.is_empty() && request.run.is_none_or(|named| named == *run);
    let owed = cycles::waiting(job).iter().filter(|(run, _)| is_hit(run)).count();
    let runs = v.count(waiting, "waiting run", "个等待中的运行");
    html! {
        ul.hits {
            @for ((run, executor), shards) in groups.iter().take(HITS) {
                @let list = parts::shorten(&list_of(shards), 80);
                li {
                    (parts::state(v, if executor.is_some() { State::Running } else { State::Queued })) " "
                    b { (say!(v, "Shard {list}", "分片 {list}")) }
                    @if let Some(executor) = executor { (say!(v, " on {executor}", "，位于 {executor}")) }
                    small { (run) }
                }
            }
            @if groups.len() > HITS {
                @let more = v.shards(groups.values().skip(HITS).map(Vec::len).sum::<usize>());
                li { (say!(v, "and {more} besides", "另有 {more}")) }
            }
            @if owed > 0 {
                @let runs = v.count(owed, "run", "次运行");
                li { (parts::state(v, State::Queued)) " " (say!(v, "{runs} waiting for upstream jobs", "{runs}正在等待上游作业")) }
            }
            @if waiting > 0 && request.run.is_none() {
                li { (parts::state(v, State::Queued)) " " (runs) }
            } @else if groups.is_empty() && owed == 0 {
                li.quiet { (v.t(
                    "Nothing of it is running now. The stop still reaches whatever is due by the time you confirm.",
                    "当前没有运行中的任务。确认时已到期的任务仍会被停止。",
                )) }
            }
        }
    }
}

pub async fn rerun(v: View, fields: Fields) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    let (run, no_downstream) = (fields.required("run")?, fields.has(NO_DOWNSTREAM));
    let request = RerunRequest { run, shards: shards(&v, &fields)?, no_downstream, force: fields.has("force") };
    let back = origin(&v, &fields, &name, Some(run));
    let dialog = async {
        let (v, job, graph) = v.of_job(&ns).await?;
        let stored = ns.run(&job, run).await?;
        let (body, is_possible) = match run::waiting_cycle(&job, run) {
            _ if stored.summary.repaired_by.is_some() => {
                (html! { p { (parts::repaired_by(&v, &stored.summary)) } }, false)
            }
            Some(cycle) => {
                let body = html! {
                    p { (v.t(
                        "It starts now, on all its shards, without these upstream runs and their outputs:",
                        "将立即在全部分片上启动，不再等待以下上游运行，也不会得到其输出：",
                    )) }
                    ul.hits { (run::awaited(&v, &job, cycle)) }
                };
                (body, true)
            }
            None => {
                let past = stored.to_past();
                let asked = plan::shard_names::in_run(&past, &request.shards).map_err(daphnis_service::Error::from)?;
                shards_again(&v, &past, &asked)
            }
        };
        let body = html! {
            (body)
            @if is_possible { (followers::choice(&v, &graph, &name, &fields)) }
            @if is_possible && ns.may_lack_success(&job, run).await? {
                p.callout.warning { (v.t(
                    "The database was put back from a backup, which may lack a success of this run.",
                    "数据库已从备份恢复，备份中可能缺少本次运行的成功记录。",
                )) }
                (parts::tick("force", v.t("I know that it has not succeeded", "我确认它没有成功过"), request.force))
            }
            @for key in ["run", SHARD_KEY, "back"] { (hidden(key, fields.raw(key))) }
        };
        let dialog =
            Dialog::new(say!(v, "Rerun {run} of {name}?", "重跑 {name} 的 {run}？"), v.t("Rerun", "重跑"), &back, body);
        Ok(Dialog { verb: dialog.verb.filter(|_| is_possible), ..dialog })
    };
    let command = async {
        let accepted = ns.execute(Operation::Rerun { job: name.clone(), request: request.clone() }).await?;
        Ok(v.done(&back, queued(&v, &ns, v.t("The rerun is queued.", "重跑已加入队列。"), &accepted).await))
    };
    v.ask(Role::Operator, dialog, command).await
}

/// Shows the shards that a rerun of `asked` would run, and returns whether there are any.
fn shards_again(v: &View, past: &PastRun, asked: &[u32]) -> (Markup, bool) {
    let mut again: BTreeMap<State, Vec<ShardName>> = BTreeMap::new();
    for shard in plan::rerun::eligible(past, asked) {
        let key = || ShardName::Text(shard.key.clone().unwrap_or("list".into()));
        again.entry(shard.state).or_default().push(if past.is_listed() { key() } else { shard.shard.into() });
    }
    let named: BTreeSet<u32> = again.values().flatten().filter_map(ShardName::number).collect();
    let is_only_owed = past.id.kind == RunKind::Upstream && past.started_at.is_none();
    let body = html! {
        ul.hits {
            @for (state, shards) in &again {
                @let list = parts::shorten(&list_of(shards), 200);
                li { (parts::state(v, *state)) " " b { (say!(v, "Shard {list}", "分片 {list}")) } }
            }
            @if again.is_empty() {
                li.quiet { (v.t("Each such shard has succeeded, or is still going.", "相关分片均已成功或仍在进行。")) }
            }
        }
        p { (v.t(
            "They run the current revision, with the run's own time, parameter and checkpoints. What succeeded is not repeated.",
            "将使用当前版本，并沿用该次运行的时间、参数和检查点。已成功的分片不会重复运行。",
        )) }
        @if is_only_owed {
            p { (v.t("It starts even if an upstream job has not succeeded for that time.", "即使上游作业在该时间尚未成功，也会启动。")) }
        }
        // A run that never started can be rerun after the job's shards have changed, but only if no shard is named.
        @if !is_only_owed || !asked.is_empty() { (hidden("shards", &parts::ranges(&Vec::from_iter(named)))) }
    };
    (body, !again.is_empty())
}

pub async fn switch(v: View) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    let (enables, back) = (v.uri.path().ends_with("/enable"), v.job_url(&name, ""));
    let action = if enables { Action::Enable } else { Action::Disable };
    let dialog = async {
        let (v, Job { spec, .. }, graph) = v.of_job(&ns).await?;
        let verb = action.verb(&v);
        let body = html! {
            ul.hits { li {
                (schedule::starts(&v, &spec)) @if spec.schedule.is_some() { " (" (spec.zone()) ")" }
                @for fire in timetable::next_times(&graph, &name, 1) {
                    small { (v.t("Next fire: ", "下次触发：")) (v.time(fire)) }
                }
            } }
            @match (spec.service, enables) {
                (true, true) => p { (v.t("Its shards start now, and stay up.", "其分片将立即启动并持续运行。")) },
                (true, false) => p { (v.t("This ends every shard of the service.", "这将停止该服务的所有分片。")) },
                (false, _) => p { (action.effect(&v)) },
            }
        };
        Ok(Dialog {
            is_destructive: !enables,
            ..Dialog::new(say!(v, "{verb} {name}?", "{verb} {name}？"), verb, &back, body)
        })
    };
    let command = async {
        ns.execute::<()>(Operation::SetEnabled { job: name.clone(), enabled: enables }).await?;
        let state = if enables { v.t("enabled", "已启用") } else { v.t("disabled", "已禁用") };
        Ok(v.done(&back, say!(v, "{name} is {state}.", "{name} {state}。")))
    };
    v.ask(Role::Operator, dialog, command).await
}

pub async fn delete(v: View, fields: Fields) -> Result<Response> {
    let (ns, name) = (v.open().await?, v.part::<Name>("job")?);
    let dialog = async {
        let (job, jobs, title) =
            (ns.job(&name).await?, ns.recent_jobs().await?, say!(v, "Delete {name}?", "删除 {name}？"));
        let follows = |other: &Job| other.spec.after.as_ref().is_some_and(|after| after.jobs.contains(&name));
        let dependants: Vec<Name> =
            jobs.values().filter(|other| follows(other)).map(|other| other.name.clone()).collect();
        if !dependants.is_empty() {
            let text =
                v.t("These jobs run after it, so change or delete them first: ", "以下作业依赖它，请先修改或删除：");
            let body = html! { p.callout.warning { (text) (parts::job_links(&v, &dependants)) } };
            return Ok(Dialog { verb: None, ..Dialog::new(title, "", &v.job_url(&name, ""), body) });
        }
        let body = html! {
            (hits(&v, &job, &ns.snapshot(&job).await?, &StopRequest::default()))
            p { (Action::Delete.effect(&v)) }
            (hidden("if_revision", &job.control.current.revision.to_string()))
        };
        Ok(Dialog::new(title, Action::Delete.verb(&v), &v.job_url(&name, ""), body).destructive())
    };
    let command = async {
        ns.execute::<()>(Operation::DeleteJob {
            job: name.clone(),
            if_revision: Some(fields.required("if_revision")?),
        })
        .await?;
        Ok(v.done(&v.url("/jobs"), say!(v, "{name} is deleted.", "{name} 已删除。")))
    };
    v.ask(Role::Editor, dialog, command).await
}
