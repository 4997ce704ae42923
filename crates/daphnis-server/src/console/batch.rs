//! One order for several jobs.

use std::collections::BTreeMap;

use axum::{http::StatusCode, response::Response};
use daphnis_model::{
    access::Role,
    api::{Apply, StopRequest, TriggerRequest},
    job::{JobSpec, LabelValues},
    name::Name,
};
use daphnis_store::new_uid;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use super::{
    dialog::Dialog,
    jobs,
    parts::{self, hidden},
    preferences::Preferences,
    view::{Fields, View, with_query},
};
use crate::{
    error::{Error, Result},
    service::Desk,
};

const MOST_JOBS: usize = 1000;
const AT_ONCE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Trigger,
    Enable,
    Disable,
    Label,
    Prefer,
    ForceStop,
    Delete,
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Trigger, Self::Enable, Self::Disable, Self::Label, Self::Prefer, Self::ForceStop, Self::Delete];

    pub fn key(self) -> &'static str {
        match self {
            Self::Trigger => "trigger",
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Label => "label",
            Self::Prefer => "prefer",
            Self::ForceStop => "force-stop",
            Self::Delete => "delete",
        }
    }

    pub fn role(self) -> Role {
        if matches!(self, Self::Label | Self::Prefer | Self::Delete) { Role::Editor } else { Role::Operator }
    }

    pub fn verb(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Trigger => prefs.t("Trigger", "立即执行"),
            Self::Enable => prefs.t("Enable", "启用"),
            Self::Disable => prefs.t("Disable", "禁用"),
            Self::Label => prefs.t("Set a label", "设置标签"),
            Self::Prefer => prefs.t("Prefer executors", "设置优先执行器"),
            Self::ForceStop => prefs.t("Force-stop", "强制停止"),
            Self::Delete => prefs.t("Delete", "删除"),
        }
    }

    pub fn effect(self, prefs: &Preferences) -> &'static str {
        match self {
            Self::Trigger => prefs.t("Each runs once, on all its shards.", "每个作业在其全部分片上运行一次。"),
            Self::Enable => prefs.t(
                "Fires start again from now. Those that fell due meanwhile are not caught up.",
                "从现在起恢复触发。禁用期间到期的触发不会补跑。",
            ),
            Self::Disable => prefs.t(
                "Nothing more fires. What is running now goes on to its end.",
                "不再触发。正在运行的任务会继续直至结束。",
            ),
            Self::Label | Self::Prefer => prefs.t(
                "Each gets a new revision. Running attempts are not touched.",
                "每个作业将生成新版本，不影响正在运行的任务。",
            ),
            Self::ForceStop => prefs.t(
                "Running processes are ended, waiting runs are dropped, and the stop hooks run. The schedule goes on.",
                "将终止运行中的进程、丢弃等待中的运行并执行停止钩子。定时调度不受影响。",
            ),
            Self::Delete => prefs.t(
                "Whatever is running is force-stopped, and the definition is removed. This cannot be undone.",
                "运行中的任务将被强制停止，作业定义将被移除。此操作无法撤销。",
            ),
        }
    }
}

pub async fn act(v: View, fields: Fields) -> Result<Response> {
    let action = Action::ALL.into_iter().find(|action| v.path.get("action").is_some_and(|key| key == action.key()));
    let action = action.ok_or_else(|| Error::not_found("there is no such action"))?;
    let desk = v.desk().await?;
    let names = jobs::chosen(&v, &desk, &fields).await?;
    let filter = ["q", "label", "state", "kind"].map(|key| (key, fields.get(key)));
    let (back, count, verb) = (with_query(&v.url("/jobs"), &filter), v.jobs(names.len()), action.verb(&v));
    if names.is_empty() {
        return Err(Error::invalid(v.t("Tick at least one job.", "请至少勾选一个作业。")));
    } else if names.len() > MOST_JOBS {
        return Err(Error::invalid(say!(
            v,
            "{count} are over the limit of {MOST_JOBS} at once; narrow the filter.",
            "{count}超过了单次 {MOST_JOBS} 个的上限，请缩小筛选范围。"
        )));
    }
    let title = say!(v, "{verb}: {count}", "{verb}：{count}");
    // The confirmation posts the names that it showed, so a filter that matches more by then hits no more.
    let dialog = |problem| {
        let body = html! {
            p { (action.effect(&v)) }
            ul.hits { @for name in &names { li { (name) (hidden("job", name)) } } }
            (setting(&v, action, &fields))
            @for (key, value) in filter { (hidden(key, value)) }
            (hidden("key", &new_uid().to_string()))
        };
        let is_destructive = matches!(action, Action::ForceStop | Action::Delete | Action::Disable);
        Dialog { is_destructive, ..Dialog::new(title.clone(), verb, &back, body) }.show(&v, problem)
    };
    if !fields.has("key") {
        return v.require(action.role()).map(|()| dialog(None));
    }
    let mut refused = match carry_out(&desk, action, &names, &fields).await {
        Err(problem) if problem.status != StatusCode::FORBIDDEN => return Ok(dialog(Some(problem))),
        result => result?,
    };
    if refused.is_empty() {
        return Ok(v.done(&back, say!(v, "{verb}: done for {count}.", "{verb}：已处理 {count}。")));
    }
    if let Some(first) = refused.first_entry().filter(|first| first.get().status == StatusCode::FORBIDDEN) {
        return Err(first.remove());
    }
    let (done, left) = (names.len() - refused.len(), refused.len());
    let problem = Error::conflict(say!(
        v,
        "Done for {done}, and not for these {left}:",
        "{done} 个已完成，以下 {left} 个未完成："
    ));
    let body = html! {
        ul.hits { @for (name, error) in &refused { li { b { (name) } small { (parts::prose(&error.message)) } } } }
    };
    Ok(Dialog { title, body, verb: None, is_destructive: false, back }.show(&v, Some(problem)))
}

fn setting(v: &View, action: Action, fields: &Fields) -> Markup {
    let (label, hint) = match action {
        Action::Label => (
            v.t("Label", "标签"),
            v.t(
                "Like `team=billing`. With no value, as in `team=`, it is removed.",
                "如 `team=billing`。值留空（`team=`）则移除该标签。",
            ),
        ),
        Action::Prefer => (
            v.t("Executors", "执行器"),
            v.t(
                "Names, with commas between. With none, no name is preferred.",
                "名称之间用逗号分隔。留空则取消按名称优先。",
            ),
        ),
        _ => return html! {},
    };
    parts::input("value", label, fields.get("value"), hint)
}

/// Returns the jobs for which it was refused.
async fn carry_out(desk: &Desk, action: Action, names: &[Name], fields: &Fields) -> Result<BTreeMap<Name, Error>> {
    let trigger = &TriggerRequest { idempotency_key: Some(fields.get("key").into()), ..TriggerRequest::default() };
    let order = |name: Name| async move {
        let result = match action {
            Action::Trigger => desk.trigger(&name, trigger).await.map(drop),
            Action::ForceStop => desk.force_stop(&name, &StopRequest::default()).await.map(drop),
            _ => desk.switch(&name, action == Action::Enable).await.map(drop),
        };
        result.err().map(|error| (name, error))
    };
    match action {
        Action::Label | Action::Prefer => {
            edit_all(desk, action, names, fields.get("value")).await.map(|()| BTreeMap::new())
        }
        Action::Delete => desk.delete_several(names).await.map(|_| BTreeMap::new()),
        _ => {
            let orders: Vec<_> = names.iter().cloned().map(order).collect();
            let results: Vec<_> = stream::iter(orders).buffer_unordered(AT_ONCE).collect().await;
            Ok(results.into_iter().flatten().collect())
        }
    }
}

async fn edit_all(desk: &Desk, action: Action, names: &[Name], value: &str) -> Result<()> {
    let mut request = Apply::default();
    for name in names {
        let job = desk.current(name).await?;
        let mut spec = JobSpec { enabled: None, ..JobSpec::clone(&job.spec) };
        let executors: Vec<String> = value.split([',', '，']).map(|name| name.trim().into()).collect();
        match (action, value.split_once('=').map(|(key, value)| (key.trim(), value.trim()))) {
            (Action::Label, None | Some(("", _))) => return Err(Error::invalid("write the label like `team=billing`")),
            (Action::Label, Some((key, ""))) => _ = spec.labels.remove(key),
            (Action::Label, Some((key, value))) => _ = spec.labels.insert(key.into(), value.into()),
            _ if value.is_empty() => _ = spec.placement.prefer.remove("name"),
            _ => _ = spec.placement.prefer.insert("name".into(), LabelValues(executors)),
        }
        request.if_revision.insert(name.clone(), job.control.current.revision);
        request.jobs.insert(name.clone(), spec);
    }
    desk.apply(&request).await.map(drop)
}
