//! This page applies one command to several jobs.

use std::collections::BTreeMap;

use axum::{http::StatusCode, response::Response};
use daphnis_http::{Error, Result};
use daphnis_model::{
    api::{Apply, JobChoice, StopRequest, Switched, TriggerRequest},
    job::{JobSpec, LabelValues},
    name::Name,
};
use daphnis_service::{NamespaceHandle, Operation};
use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use crate::{
    components::{action::Action, dialog::Dialog, parts, parts::hidden},
    pages::jobs,
    request::{
        fields::Fields,
        view::{View, with_query},
    },
};

const MOST_JOBS: usize = 1000;
const AT_ONCE: usize = 32;

pub async fn act(v: View, fields: Fields) -> Result<Response> {
    let action = Action::ALL.into_iter().find(|action| v.path.get("action").is_some_and(|key| key == action.key()));
    let action = action.ok_or_else(|| Error::not_found("there is no such action"))?;
    let ns = v.open().await?;
    let names = jobs::chosen(&ns, &fields).await?;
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
    // A job that is changed, or deleted and created again, while the dialog is open is not deleted.
    let current = ns.recent_jobs().await?;
    let revision = |name: &Name| current.get(name).map_or(0, |job| job.control.current.revision);
    let revisions: BTreeMap<&Name, u32> = names.iter().map(|name| (name, revision(name))).collect();
    let title = say!(v, "{verb}: {count}", "{verb}：{count}");
    // The dialog posts the names that it showed. So if the filter matches more jobs by the time the user confirms,
    // those extra jobs are not affected.
    let dialog = |problem| {
        let body = html! {
            p { (action.effect(&v)) }
            ul.hits { @for name in &names { li { (name) (hidden("job", name)) } } }
            (setting(&v, action, &fields))
            @if action == Action::Delete { (hidden("revisions", &daphnis_model::encode_text(&revisions))) }
            @for (key, value) in filter { (hidden(key, value)) }
            (hidden("key", &uuid::Uuid::new_v4().to_string()))
        };
        let is_destructive = matches!(action, Action::ForceStop | Action::Delete | Action::Disable);
        Dialog { is_destructive, ..Dialog::new(title.clone(), verb, &back, body) }.show(&v, problem)
    };
    if !fields.has("key") {
        return v.require(action.role()).map(|()| dialog(None));
    }
    let mut refused = match carry_out(&ns, action, &names, &fields).await {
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
        ul.hits { @for (name, error) in &refused { li { b { (name) } small { (parts::prose(&v.refusal(&error.message))) } } } }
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

/// Applies `action` to the jobs, and returns the error for each job for which the action was refused.
async fn carry_out(
    ns: &NamespaceHandle,
    action: Action,
    names: &[Name],
    fields: &Fields,
) -> Result<BTreeMap<Name, Error>> {
    let trigger = &TriggerRequest { idempotency_key: Some(fields.get("key").into()), ..TriggerRequest::default() };
    let order = |name: Name| async move {
        let job = name.clone();
        let operation = match action {
            Action::Trigger => Operation::Trigger { job, request: trigger.clone() },
            _ => Operation::ForceStop { job, request: StopRequest::default() },
        };
        ns.execute::<()>(operation).await.err().map(|error| (name, error.into()))
    };
    match action {
        Action::Label | Action::Prefer => {
            edit_all(ns, action, names, fields.get("value")).await.map(|()| BTreeMap::new())
        }
        Action::Enable | Action::Disable => {
            let switch = Operation::SetAllEnabled {
                jobs: JobChoice { jobs: names.into(), selector: None },
                enabled: action == Action::Enable,
            };
            let refused = ns.execute::<Switched>(switch).await?.refused;
            Ok(refused.into_iter().map(|(name, problem)| (name, Error::conflict(problem))).collect())
        }
        Action::Delete => {
            let seen = fields.some("revisions").map(serde_json::from_str).transpose();
            let if_revision =
                seen.map_err(|_| Error::invalid("the form is damaged; open it again"))?.unwrap_or_default();
            ns.execute::<()>(Operation::DeleteJobs { jobs: names.into(), if_revision }).await?;
            Ok(BTreeMap::new())
        }
        _ => {
            let orders: Vec<_> = names.iter().cloned().map(order).collect();
            let results: Vec<_> = stream::iter(orders).buffer_unordered(AT_ONCE).collect().await;
            Ok(results.into_iter().flatten().collect())
        }
    }
}

async fn edit_all(ns: &NamespaceHandle, action: Action, names: &[Name], value: &str) -> Result<()> {
    let mut request = Apply::default();
    for name in names {
        let job = ns.job(name).await?;
        let mut spec = JobSpec { enabled: None, ..job.spec.as_written() };
        let executors: Vec<String> = value.split([',', '，']).map(|name| name.trim().into()).collect();
        match (action, value.split_once('=').map(|(key, value)| (key.trim(), value.trim()))) {
            (Action::Label, None | Some(("", _))) => return Err(Error::invalid("write the label like `team=billing`")),
            (Action::Label, Some((key, ""))) => _ = spec.labels.remove(key),
            (Action::Label, Some((key, value))) => _ = spec.labels.insert(key.into(), value.into()),
            _ if value.is_empty() => _ = spec.placement.prefer.remove("name"),
            _ if executors.iter().any(String::is_empty) => {
                return Err(Error::invalid("an item is empty; remove the extra comma"));
            }
            _ => _ = spec.placement.prefer.insert("name".into(), LabelValues(executors)),
        }
        request.if_revision.insert(name.clone(), job.control.current.revision);
        request.jobs.insert(name.clone(), spec);
    }
    Ok(ns.execute(Operation::Apply(request)).await?)
}
