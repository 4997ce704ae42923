//! The editor creates, copies and edits a job, as a form or as YAML. Nothing is saved before its diff has been shown.

use std::sync::Arc;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use daphnis_engine::chain::Graph;
use daphnis_http::{Error, Result};
use daphnis_model::{
    access::Role,
    api::{Apply, Change, ChangeKind},
    calendar::Calendars,
    job::{Command, FieldChange, JobSpec, diff_jobs},
    jobfile::{JobFile, Reader},
    name::Name,
    run::State,
    time::WallTime,
};
use daphnis_service::ErrorKind;
use maud::{Markup, html};

use crate::{
    components::{form, form::Mistake, layout::Section, parts, parts::hidden, timetable},
    pages::{revisions, run},
    request::{
        fields::Fields,
        view::{View, if_in_time},
    },
    translations::schedule,
};

const YAML: &str = "yaml";
const SEEN_ENABLED: &str = "seen_enabled";
/// The diff lists at most this many changes of one file.
const LISTED: usize = 500;

struct Editor {
    v: View,
    /// This is the job that is being edited, or `None` for a new job.
    job: Option<Name>,
    form: Fields,
    /// Somebody else has made these changes since the editor was opened.
    conflict: Vec<FieldChange>,
}

pub async fn create(v: View, form: Fields) -> Result<Response> {
    let mut editor = Editor { v, job: None, form, conflict: Vec::new() };
    if editor.v.is_post {
        return editor.take().await;
    }
    editor.v.require(Role::Editor)?;
    let (name, spec) = match editor.form.optional::<Name>("copy")? {
        // A copy starts disabled, because an enabled copy would do the same work a second time.
        Some(name) => {
            let spec = editor.v.open().await?.definition(&name).await?;
            (format!("{name}-copy"), JobSpec { enabled: Some(false), ..spec })
        }
        None => (String::new(), JobSpec::default()),
    };
    editor.fill(&name, spec)?;
    Ok(editor.show(&[]))
}

pub async fn edit(v: View, form: Fields) -> Result<Response> {
    let name: Name = v.part("job")?;
    let mut editor = Editor { v, job: Some(name.clone()), form, conflict: Vec::new() };
    if editor.v.is_post {
        return editor.take().await;
    }
    editor.v.require(Role::Editor)?;
    let job = editor.v.open().await?.job(&name).await?;
    editor.form.set("revision", job.control.current.revision.to_string());
    // `enabled` is left out, so that saving does not undo it if an operator enables or disables the job meanwhile.
    editor.fill(&name, JobSpec { enabled: None, ..job.spec.as_written() })?;
    Ok(editor.show(&[]))
}

fn mistake(field: &'static str, message: impl Into<String>) -> Vec<Mistake> {
    vec![Mistake { field, message: message.into() }]
}

impl Editor {
    fn is_yaml(&self) -> bool {
        self.form.get("mode") == YAML
    }

    fn fill(&mut self, name: &str, mut spec: JobSpec) -> Result<()> {
        if !self.is_yaml() {
            self.form.set("name", name);
            return Ok(form::fill(&spec, &mut self.form)?);
        }
        if spec == JobSpec::default() {
            spec.command = Some(Command::Shell("echo hello".into()));
        }
        let name = Some(name).filter(|name| !name.is_empty()).unwrap_or("my-job").parse().map_err(Error::invalid)?;
        self.form.set(YAML, revisions::yaml(&name, &spec)?);
        Ok(())
    }

    /// Reads the one job that the form or the YAML holds.
    fn read(&self) -> std::result::Result<(Name, JobFile), Vec<Mistake>> {
        if !self.is_yaml() {
            let name = self.job.clone().map_or_else(|| self.form.get("name").parse(), Ok);
            let name: Name = name.map_err(|message| mistake("name", message))?;
            let spec = form::read(&self.form).map_err(|mistake| vec![mistake])?;
            let faults = spec.faults(&name);
            if faults.is_empty()
                && spec.schedule.is_some()
                && spec.delay().is_none()
                && spec.next_fire(WallTime(0)).is_none()
            {
                return Err(mistake(
                    "schedule",
                    self.v.t("No date fits, so it would never fire.", "没有符合的日期，因此永远不会触发。"),
                ));
            }
            if !faults.is_empty() {
                return Err(faults.iter().map(|fault| form::place(&self.form, fault.field, &fault.message)).collect());
            }
            return Ok((name.clone(), JobFile { jobs: [(name, spec)].into(), ..JobFile::default() }));
        }
        let (v, mut reader) = (&self.v, Reader::default());
        reader.read("", self.form.raw(YAML).as_bytes());
        let (file, _) = reader.finish().map_err(|problems| {
            let told = problems.iter().map(|problem| (problem.origin.line, v.message(&problem.message)));
            told.flat_map(|(line, text)| mistake(YAML, say!(v, "Line {line}: {text}", "第 {line} 行：{text}")))
                .collect::<Vec<_>>()
        })?;
        check_namespace(v, &file).map_err(|error| mistake(YAML, error.message))?;
        match (&file.jobs.keys().collect::<Vec<_>>()[..], &self.job) {
            ([name], Some(job)) if *name != job => Err(mistake(
                YAML,
                say!(
                    v,
                    "The name has to stay `{job}`. For another, copy the job.",
                    "名称必须保持为 `{job}`。如需改名，请复制作业。"
                ),
            )),
            ([name], _) => Ok(((*name).clone(), file.clone())),
            _ => Err(mistake(
                YAML,
                v.t("Give one job here. For several, upload a file.", "此处只能有一个作业。多个作业请上传文件。"),
            )),
        }
    }

    async fn take(mut self) -> Result<Response> {
        let step = self.form.get("step").to_owned();
        // A save is not checked here. It goes on to the service, which checks the role and records a refusal.
        if step != "save" {
            self.v.require(Role::Editor)?;
        }
        match &*step {
            "back" => return Ok(self.show(&[])),
            "form" | YAML => return self.switch(step == YAML),
            _ => {}
        }
        let (name, file) = match self.read() {
            Ok(read) => read,
            Err(mistakes) => return self.v.require(Role::Editor).map(|()| self.show(&mistakes)),
        };
        let revision = if self.job.is_some() { self.form.required("revision")? } else { 0 };
        let if_revision = [(name.clone(), revision)].into();
        // The save requires the job to be enabled or disabled just as it was when the diff was made. Somebody may have
        // disabled the job since then, to end an incident.
        let seen = self.form.optional(SEEN_ENABLED)?.filter(|_| file.jobs.values().any(|job| job.enabled.is_some()));
        let if_enabled = seen.filter(|_| step == "save").map(|enabled| (name.clone(), enabled)).into_iter().collect();
        let dry_run = step != "save";
        let request = Apply { if_revision, if_enabled, dry_run, ..file.into() };
        if request.dry_run
            && self.job.is_some()
            && let Ok(job) = self.v.open().await?.job(&name).await
        {
            self.form.set(SEEN_ENABLED, job.control.current.enabled.to_string());
        }
        let v = &self.v;
        match v.apply(&request).await {
            Ok(changes) if request.dry_run => Ok(self.review(&request, &changes, &chain_after(v, &request).await?)),
            Ok(_) => Ok(v.done(&v.job_url(&name, ""), say!(v, "{name} is saved.", "{name} 已保存。"))),
            Err(error) if error.kind == ErrorKind::Forbidden => Err(error.into()),
            Err(error) => {
                if error.kind == ErrorKind::Stale && self.job.is_some() {
                    self.read_conflict(&name, revision).await;
                }
                let page = self.show(&self.locate(&name, &error));
                Ok((Error::from(error).status, page).into_response())
            }
        }
    }

    /// Reads what has changed since `revision`. The user has then seen it, so the next review starts from there.
    async fn read_conflict(&mut self, name: &Name, revision: u32) {
        let Some(revisions) = if_in_time(async { Result::Ok(self.v.open().await?.revisions(name).await?) }).await
        else {
            return;
        };
        if let Some((old, new)) = revisions.iter().find(|row| row.revision == revision).zip(revisions.first()) {
            self.conflict = diff_jobs(&old.spec, &new.spec);
            self.form.set("revision", new.revision.to_string());
        }
    }

    fn switch(&mut self, to_yaml: bool) -> Result<Response> {
        if to_yaml == self.is_yaml() {
            return Ok(self.show(&[]));
        }
        // The user can switch to YAML even if the form is not finished.
        let read = match to_yaml {
            true if let Err(problem) = self.form.get("name").parse::<Name>()
                && self.form.has("name") =>
            {
                Err(mistake("name", problem))
            }
            true => {
                form::read(&self.form).map(|spec| (self.form.get("name").to_owned(), spec)).map_err(|one| vec![one])
            }
            false => self.read().and_then(|(name, mut file)| {
                let key = match (file.channels.is_empty(), file.calendars.is_empty()) {
                    _ if !file.pools.is_empty() => "pools",
                    (true, true) => return Ok((name.to_string(), file.jobs.remove(&name).unwrap_or_default())),
                    (false, _) => "channels",
                    (true, false) => "calendars",
                };
                Err(mistake(YAML, say!(self.v, "The form has no place for `{key}`.", "表单不支持 `{key}`。")))
            }),
        };
        match read {
            Ok((name, spec)) => {
                self.form.set("mode", if to_yaml { YAML } else { "form" });
                self.fill(&name, spec)?;
                Ok(self.show(&[]))
            }
            Err(mistakes) => Ok(self.show(&mistakes)),
        }
    }

    /// Puts the server's refusal beside the field that it names.
    fn locate(&self, name: &Name, error: &daphnis_service::Error) -> Vec<Mistake> {
        match error.field.as_ref().filter(|_| error.job.as_ref() == Some(name) && !self.is_yaml()) {
            Some(field) => vec![form::place(&self.form, field.path, &field.problem)],
            None if error.kind == ErrorKind::Stale && self.job.is_some() => {
                let advice = self.v.t(
                    "Your text is kept below. Add the other change to it, or saving will undo that change.",
                    "你的内容保留在下方。请把对方的更改加进去，否则保存时会撤销该更改。",
                );
                mistake("", format!("{}\n{advice}", error.message))
            }
            None => mistake("", &error.message),
        }
    }

    fn page(&self, actions: Markup, body: Markup) -> Response {
        let v = &self.v;
        let (title, trail) = match &self.job {
            Some(job) => (v.t("Edit", "编辑"), run::trail(v, job)),
            None => (v.t("New job", "新建作业"), vec![(v.t("Jobs", "作业"), v.url("/jobs"))]),
        };
        let content = html! {
            form.editor method="post" action=(v.uri.path()) autocomplete="off" {
                // Enter presses a form's first button, which must be one that saves nothing.
                button hidden name="step" value="review" {}
                (parts::heading(&trail, html! { (title) }, actions))
                (body)
            }
        };
        v.page(Section::Jobs, title, content)
    }

    fn show(&self, mistakes: &[Mistake]) -> Response {
        let (v, form) = (&self.v, &self.form);
        let modes = html! {
            div.segments {
                button name="step" value="form" aria-pressed=(!self.is_yaml()) { (v.t("Form", "表单")) }
                button name="step" value=(YAML) aria-pressed=(self.is_yaml()) { "YAML" }
            }
        };
        let invalid = |name: &str| mistakes.iter().any(|mistake| mistake.field == name).then_some("true");
        let body = html! {
            @for key in ["mode", "revision"] { (hidden(key, form.get(key))) }
            @for mistake in mistakes.iter().filter(|mistake| mistake.field.is_empty()) {
                (parts::problem(v, &mistake.message))
            }
            @if !self.conflict.is_empty() {
                div #conflict { (parts::card(v.t("Changed meanwhile", "期间的更改"), html! {}, revisions::changes(v, &self.conflict))) }
            }
            div.card {
                @if self.is_yaml() {
                    div.padded.field {
                        (form::mistakes_at(v, mistakes, YAML))
                        div.source {
                            pre aria-hidden="true" {}
                            textarea name=(YAML) aria-label="YAML" spellcheck="false" wrap="off" aria-invalid=[invalid(YAML)]
                                rows=(form.raw(YAML).lines().count().clamp(18, 40) + 2) { "\n" (form.raw(YAML)) }
                        }
                    }
                } @else {
                    section.group {
                        header { h2 { (v.t("Name", "名称")) } }
                        div { div.field.whole {
                            input name="name" value=(form.get("name")) aria-label=(v.t("Name", "名称")) spellcheck="false"
                                readonly[self.job.is_some()] aria-invalid=[invalid("name")];
                            (form::mistakes_at(v, mistakes, "name"))
                        } }
                    }
                    (form::draw(v, form, mistakes))
                }
                footer.submit {
                    @let back = self.job.as_ref().map_or_else(|| v.url("/jobs"), |job| v.job_url(job, ""));
                    a.button href=(back) { (v.t("Cancel", "取消")) }
                    button #review .button.primary name="step" value="review" { (v.t("Review", "预览更改")) }
                }
            }
        };
        let status = if mistakes.is_empty() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        (status, self.page(modes, body)).into_response()
    }

    fn review(&self, request: &Apply, changes: &[Change], chain: &Graph) -> Response {
        let v = &self.v;
        let body = html! {
            @for (key, value) in self.form.pairs().filter(|(key, _)| *key != "step") { (hidden(key, value)) }
            div.card {
                header { h2 { (v.t("What saving will change", "保存后将发生的更改")) } }
                (list_changes(v, request, changes))
                @for (name, spec) in &request.jobs {
                    @let (zone, times) = (chain.zone(name), timetable::next_times(chain, name, 3));
                    @let times: Vec<String> = times.into_iter().map(|at| v.in_zone(&zone).full_time(at)).collect();
                    p.schedule {
                        b { (schedule::starts(v, spec)) @if spec.schedule.is_some() { " (" (zone) ")" } }
                        @if !times.is_empty() { small { (v.t("Next: ", "接下来：")) (times.join(" · ")) } }
                    }
                }
                footer.submit {
                    button.button name="step" value="back" { (v.t("Back to editing", "返回编辑")) }
                    button #save .button.primary name="step" value="save" { (v.t("Save", "保存")) }
                }
            }
        };
        self.page(html! {}, body)
    }
}

/// Returns the links between jobs as they will be once `request` is saved, with the days of each job's calendar.
async fn chain_after(v: &View, request: &Apply) -> Result<Graph> {
    let (mut graph, mut calendars) = (Graph::default(), Calendars::new());
    let with_days = |spec: &JobSpec, calendars: &Calendars| {
        let days = calendars.get(spec.calendar.as_ref()?)?;
        Some(Arc::new(JobSpec { calendar_days: Some(Arc::new(days.clone())), ..spec.clone() }))
    };
    if request.jobs.values().any(|spec| spec.calendar.is_some() || spec.after.is_some()) {
        let ns = v.open().await?;
        calendars.extend(ns.calendars().await?.into_iter().map(|row| (row.name, row.calendar)));
        for job in ns.recent_jobs().await?.values() {
            graph.set(&job.name, Some(&with_days(&job.spec, &request.calendars).unwrap_or_else(|| job.spec.clone())));
        }
    }
    calendars.extend(request.calendars.clone());
    for (name, spec) in &request.jobs {
        graph.set(name, Some(&with_days(spec, &calendars).unwrap_or_else(|| Arc::new(spec.as_written()))));
    }
    Ok(graph)
}

pub fn check_namespace(v: &View, file: &JobFile) -> Result<()> {
    match (&file.namespace, &v.namespace) {
        (Some(theirs), ours) if theirs != ours => Err(Error::invalid(say!(
            v,
            "The file is for namespace `{theirs}`, and this is `{ours}`.",
            "该文件属于命名空间 `{theirs}`，而当前是 `{ours}`。"
        ))),
        _ => Ok(()),
    }
}

/// Lists the changes. Changes that would overwrite something come first.
pub fn list_changes(v: &View, request: &Apply, changes: &[Change]) -> Markup {
    let mut listed: Vec<&Change> = changes.iter().filter(|change| change.change != ChangeKind::Unchanged).collect();
    listed.sort_by_key(|change| change.change == ChangeKind::Created);
    let (unchanged, unlisted) = (changes.len() - listed.len(), listed.len().saturating_sub(LISTED));
    html! {
        @for change in listed.iter().take(LISTED) {
            @let is_new = change.change == ChangeKind::Created;
            @let spec = request.jobs.get(&change.name).filter(|_| change.other_subject().is_none());
            details.change open[!is_new || listed.len() == 1] {
                summary {
                    @if is_new {
                        (parts::badge(State::Succeeded, v.t("New", "新增")))
                    } @else { (parts::badge(State::Missed, v.t("Changed", "修改"))) }
                    b { (change.name) }
                    @if change.channel { span.chip { (v.t("Channel", "渠道")) } }
                    @if change.pool { span.chip { (v.t("Pool", "资源池")) } }
                    @if change.calendar { span.chip { (v.t("Calendar", "日历")) } }
                    @if change.other_subject().is_none() && spec.is_none() {
                        span.chip { (v.t("Through its calendar", "随日历变更")) }
                    }
                    @if is_new && let Some(spec) = spec {
                        span.chip {
                            (if spec.enabled == Some(false) { v.t("Disabled", "已禁用") } else { v.t("Enabled", "已启用") })
                        }
                    }
                }
                (revisions::changes(v, &change.fields))
                @if is_new && let Some(Ok(text)) = spec.map(|spec| revisions::yaml(&change.name, spec)) {
                    (revisions::listing(&text))
                }
                @if is_new && change.calendar && let Some(calendar) = request.calendars.get(&change.name) {
                    @let file = JobFile { calendars: [(change.name.clone(), calendar.clone())].into(), ..JobFile::default() };
                    (revisions::listing(&file.to_yaml().unwrap_or_default()))
                }
            }
        }
        @if unlisted > 0 { p.fine { (say!(v, "And {unlisted} more changes.", "另有 {unlisted} 项更改。")) } }
        @if listed.is_empty() {
            p.fine.quiet { (v.t("Nothing changes.", "没有任何更改。")) }
        } @else if unchanged > 0 {
            p.fine.quiet { (say!(v, "Unchanged: {unchanged}.", "未更改：{unchanged} 项。")) }
        }
    }
}
