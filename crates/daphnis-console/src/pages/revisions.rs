//! These pages show a job's definition and its earlier revisions, and let the user roll back.

use axum::response::Response;
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    api::{Change, ChangeKind, RollbackRequest},
    job::{FieldChange, JobSpec, diff_jobs},
    jobfile::JobFile,
    name::Name,
    time::WallTime,
};
use daphnis_service::Operation;
use maud::{Markup, html};
use serde_json::Value;

use crate::{
    components::{
        dialog::Dialog,
        layout::Section,
        parts,
        parts::{card, hidden},
    },
    pages::job,
    request::{fields::Fields, view::View},
    translations::preferences::Preferences,
};

const PAGE: usize = 20;

pub fn yaml(name: &Name, spec: &JobSpec) -> Result<String> {
    let file = JobFile { jobs: [(name.clone(), spec.as_written())].into(), ..JobFile::default() };
    Ok(file.to_yaml().map_err(anyhow::Error::from)?)
}

/// Renders YAML with its keys highlighted.
pub fn listing(text: &str) -> Markup {
    let is_key =
        |key: &str| key.trim_start_matches([' ', '-']).chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    html! {
        pre.listing tabindex="0" {
            @for line in text.split_inclusive('\n') {
                @match line.split_once(':').filter(|(key, _)| is_key(key)) {
                    Some((key, rest)) => { span { (key) ":" } (rest) },
                    None => (line),
                }
            }
        }
    }
}

pub fn changes(prefs: &Preferences, fields: &[FieldChange]) -> Markup {
    let text =
        |value: &Value| value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), Into::into);
    html! {
        dl.diff {
            @for FieldChange { field, old, new } in fields {
                dt { (field) }
                dd {
                    @if let Some(old) = old { del title=(prefs.t("Before", "修改前")) { (text(old)) } }
                    @if let Some(new) = new { ins title=(prefs.t("After", "修改后")) { (text(new)) } }
                }
            }
        }
    }
}

pub async fn definition(v: View) -> Result<Response> {
    let (v, job, chain) = v.of_job(&v.open().await?).await?;
    let spec = job.exported();
    let revision = job.control.current.revision;
    let edit = html! {
        @if v.may(Role::Editor) {
            a href=(v.job_url(&job.name, "/edit?mode=yaml")) { (v.t("Edit as YAML", "以 YAML 编辑")) }
        }
    };
    let content = html! {
        (job::heading(&v, &job, &chain, "/definition"))
        (card(&say!(v, "Revision {revision}", "版本 {revision}"), edit, listing(&yaml(&job.name, &spec)?)))
    };
    Ok(v.live_page(Section::Jobs, &job.name, content))
}

pub async fn page(v: View) -> Result<Response> {
    let ns = v.open().await?;
    let (v, job, chain) = v.of_job(&ns).await?;
    let revisions = ns.revisions(&job.name).await?;
    let (shown, pager) = parts::paged(&v, &revisions, PAGE);
    let content = html! {
        (job::heading(&v, &job, &chain, "/revisions"))
        @for row in shown {
            @let number = row.revision;
            section.card id={ "revision-" (number) } {
                header {
                    h2 {
                        (say!(v, "Revision {number}", "版本 {number}")) " "
                        @if row.current { span.chip.accent { (v.t("Current", "当前")) } " " }
                        small.inline { (v.time(WallTime::from(row.defined_at))) }
                    }
                    @if !row.current && v.may(Role::Editor) {
                        @let url = v.job_url(&job.name, &format!("/rollback?revision={number}"));
                        (parts::ask(&url, "small", "", v.t("Roll back to this", "回滚到此版本")))
                    }
                }
                (changes(&v, &row.fields))
                details open[row.fields.is_empty()] {
                    summary { (v.t("Whole definition", "完整定义")) }
                    (listing(&yaml(&job.name, &row.spec)?))
                }
            }
        }
        (pager)
    };
    Ok(v.live_page(Section::Jobs, &job.name, content))
}

pub async fn rollback(v: View, fields: Fields) -> Result<Response> {
    let (ns, name, revision) = (v.open().await?, v.part::<Name>("job")?, fields.required::<u32>("revision")?);
    let back = v.job_url(&name, "/revisions");
    let unchanged = v
        .t("That revision is the same as the current one, so nothing changes.", "该版本与当前版本相同，没有任何更改。");
    let dialog = async {
        let job = ns.job(&name).await?;
        let old = ns.revisions(&name).await?.into_iter().find(|row| row.revision == revision);
        let old = old.ok_or_else(|| Error::not_found(format!("job `{name}` has no revision {revision}")))?;
        let (title, fields) = (
            say!(v, "Roll {name} back to revision {revision}?", "将 {name} 回滚到版本 {revision}？"),
            diff_jobs(&job.spec, &old.spec),
        );
        if fields.is_empty() {
            return Ok(Dialog { verb: None, ..Dialog::new(title, "", &back, html! { p { (unchanged) } }) });
        }
        let body = html! {
            p { (v.t(
                "This makes a new revision, with these changes. Running attempts are not touched.",
                "将生成包含以下更改的新版本，不影响正在运行的任务。",
            )) }
            (changes(&v, &fields))
            (hidden("revision", &revision.to_string()))
            (hidden("if_revision", &job.control.current.revision.to_string()))
        };
        Ok(Dialog::new(title, v.t("Roll back", "回滚"), &back, body).destructive())
    };
    let command = async {
        let request = RollbackRequest { revision, if_revision: Some(fields.required("if_revision")?) };
        let changes: Vec<Change> = ns.execute(Operation::Rollback { job: name.clone(), request }).await?;
        if changes.iter().all(|change| change.change == ChangeKind::Unchanged) {
            return Ok(v.done(&back, unchanged.into()));
        }
        Ok(v.done(&back, say!(v, "Rolled back to revision {revision}.", "已回滚到版本 {revision}。")))
    };
    v.ask(Role::Editor, dialog, command).await
}
