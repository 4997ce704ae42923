//! This page accepts a job file of Daphnis or of another scheduler. The diff page posts the file back, so the server
//! keeps nothing between the two requests.

use std::collections::BTreeMap;

use axum::{
    extract::{Multipart, multipart::MultipartError},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_http::{Error, Result};
use daphnis_import::{CrontabForm, CrontabOptions, Options, Remark};
use daphnis_model::{
    access::Role,
    api::{Apply, Change, ChangeKind},
    jobfile::{JobFile, Reader},
    limits::JOB_FILE_BYTES,
    name::Name,
};
use maud::{Markup, html};

use crate::{
    components::{
        layout::Section,
        parts,
        parts::{hidden, input},
    },
    pages::editor::{check_namespace, list_changes},
    request::{fields::Fields, view::View},
};

const REMARKS: usize = 500;
const SETTINGS: [&str; 9] = ["timezone", "app", "class", "profile", "host", "form", "dialect", "user", "mailto"];

#[derive(Default)]
struct Converted {
    file: JobFile,
    is_foreign: bool,
    losses: Vec<Remark>,
    notes: Vec<Remark>,
}

pub async fn page(v: View) -> Result<Response> {
    v.require(Role::Editor)?;
    let mut fields = Fields::default();
    fields.set("timezone", v.zone().to_string());
    Ok(chooser(&v, &fields, None))
}

pub async fn take(v: View, form: Multipart) -> Result<Response> {
    v.require(Role::Editor)?;
    let mut fields = Fields::default();
    let result = match receive(form, &mut fields).await {
        Ok(bytes) => apply(&v, &fields, bytes).await,
        Err(error) => Err(error),
    };
    Ok(result.unwrap_or_else(|problem| chooser(&v, &fields, Some(problem))))
}

async fn receive(mut form: Multipart, fields: &mut Fields) -> Result<Vec<u8>> {
    let too_large = || Error::new(StatusCode::PAYLOAD_TOO_LARGE, "the file is over the limit of 32 MiB; split it");
    let refused = |error: MultipartError| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        status => Error::new(status, error.body_text()),
    };
    let mut bytes = Vec::new();
    while let Some(part) = form.next_field().await.map_err(refused)? {
        match part.name().unwrap_or_default().to_owned().as_str() {
            "file" => {
                fields.set("filename", part.file_name().unwrap_or_default());
                bytes = part.bytes().await.map_err(refused)?.into();
            }
            "content" => {
                let content = BASE64_STANDARD.decode(part.bytes().await.map_err(refused)?);
                bytes = content.map_err(|_| Error::invalid("the file was damaged on its way; choose it again"))?;
            }
            name if fields.0.len() < 2 * SETTINGS.len() => fields.set(name, part.text().await.map_err(refused)?),
            _ => return Err(Error::invalid("the form has too many fields")),
        }
    }
    if bytes.len() > JOB_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn convert(fields: &Fields, bytes: &[u8]) -> Result<Converted> {
    let name = fields.some("filename").unwrap_or("the file");
    if !daphnis_import::recognises(name, bytes) {
        let mut reader = Reader::default();
        reader.read(name, bytes);
        let (file, _) = reader.finish().map_err(|problems| {
            Error::invalid(problems.iter().map(|problem| format!("{problem}\n")).collect::<String>())
        })?;
        return Ok(Converted { file, ..Converted::default() });
    }
    let form = match fields.get("form") {
        "user" => Some(CrontabForm::User),
        "system" => Some(CrontabForm::System),
        _ => None,
    };
    let (user, host, mailto) = (fields.optional("user")?, fields.optional("host")?, fields.optional("mailto")?);
    let options = Options {
        worker: None,
        app: fields.optional("app")?,
        class: fields.optional("class")?,
        timezone: fields.optional("timezone")?,
        profiles: fields.get("profile").split([',', ' ']).filter(|name| !name.is_empty()).map(Into::into).collect(),
        // The server must not read its own files for an upload.
        path: None,
        crontab: CrontabOptions { form, dialect: fields.optional("dialect")?, user, host, mailto },
    };
    let imported = daphnis_import::from_file(name, bytes, &options).map_err(|error| Error::invalid(error.0))?;
    Ok(Converted { file: imported.file, is_foreign: true, losses: imported.losses, notes: imported.notes })
}

async fn apply(v: &View, fields: &Fields, bytes: Vec<u8>) -> Result<Response> {
    let settings = fields.clone();
    let converting =
        tokio::task::spawn_blocking(move || convert(&settings, &bytes).map(|converted| (converted, bytes)));
    let (mut converted, bytes) = converting.await.map_err(anyhow::Error::from)??;
    check_namespace(v, &converted.file)?;
    let mut request = Apply::from(std::mem::take(&mut converted.file));
    // The diff page posts the revision of each job and whether the job was enabled, in the same sequence as the jobs.
    let seen: Option<Vec<(u32, bool)>> = fields.some("revisions").and_then(|text| serde_json::from_str(text).ok());
    let mut problem = None;
    if let Some(seen) = seen.filter(|seen| seen.len() == request.jobs.len()) {
        for ((name, spec), (revision, enabled)) in request.jobs.iter().zip(seen) {
            request.if_revision.insert(name.clone(), revision);
            // Enabling or disabling a job makes no new revision. Without this check, a file that sets `enabled` could
            // undo such a change without the user seeing it.
            request.if_enabled.extend(spec.enabled.map(|_| (name.clone(), enabled)));
        }
        let saved = match converted.losses.is_empty() || fields.has("allow_lossy") {
            true => v.apply(&request).await.map_err(Error::from),
            false => Err(Error::invalid(v.t(
                "Nothing was saved. Change the source, or tick “Allow lossy” to accept what is lost.",
                "未保存任何内容。请修改源文件，或勾选“允许有损导入”。",
            ))),
        };
        match saved {
            Ok(changes) => {
                let count = |kind| changes.iter().filter(|change| change.change == kind).count();
                let (new, changed) = (count(ChangeKind::Created), count(ChangeKind::Updated));
                let notice =
                    say!(v, "Saved: {new} new, {changed} changed.", "已保存：新增 {new} 项，修改 {changed} 项。");
                return Ok(v.done(&v.url("/jobs"), notice));
            }
            Err(error) => problem = Some(error),
        }
    }
    // The jobs are read before the diff is made. If a job changes in between, the save is refused, and does not
    // overwrite a change that the user has not seen.
    let current = v.open().await?.recent_jobs().await?;
    let state = |name: &Name| {
        current.get(name).map_or((0, false), |job| (job.control.current.revision, job.control.current.enabled))
    };
    let seen = daphnis_model::encode_text(&Vec::from_iter(request.jobs.keys().map(state)));
    let request = Apply { dry_run: true, if_revision: BTreeMap::new(), if_enabled: BTreeMap::new(), ..request };
    let changes = v.apply(&request).await?;
    let body = html! {
        @for key in SETTINGS.into_iter().chain(["filename"]) { (hidden(key, fields.get(key))) }
        (hidden("revisions", &seen))
        (hidden("content", &BASE64_STANDARD.encode(bytes)))
        (review(v, fields.get("filename"), &converted, &request, &changes))
    };
    Ok(frame(v, problem, body))
}

fn frame(v: &View, problem: Option<Error>, body: Markup) -> Response {
    let title = v.t("Upload jobs", "上传作业");
    let content = html! {
        form.editor method="post" action=(v.url("/upload")) enctype="multipart/form-data" {
            (parts::heading(&[(v.t("Jobs", "作业"), v.url("/jobs"))], html! { (title) }, html! {}))
            @if let Some(problem) = &problem { (parts::problem(v, problem.message.trim_end())) }
            (body)
        }
    };
    (problem.map_or(StatusCode::OK, |problem| problem.status), v.page(Section::Jobs, title, content)).into_response()
}

fn chooser(v: &View, fields: &Fields, problem: Option<Error>) -> Response {
    // Each label includes the command-line flag, because the importers' remarks call the settings by those names.
    let setting = |name, label, hint| input(name, &format!("{label} (--{name})"), fields.get(name), hint);
    let forms = [
        ("", v.t("Tell from the file", "根据文件判断")),
        ("user", v.t("A user's", "用户 crontab")),
        ("system", v.t("The system's, with a user column", "系统 crontab（含用户列）")),
    ];
    let body = html! {
        div.card {
            section.group {
                header {
                    h2 { (v.t("File", "文件")) }
                    p { (v.t(
                        "A Daphnis job file, Saturn's workbook or JSON, ElasticJob's YAML, or a crontab. Up to 32 MiB.",
                        "Daphnis 作业文件、Saturn 的 Excel 或 JSON、ElasticJob 的 YAML 或 crontab，最大 32 MiB。",
                    )) }
                }
                div { input.whole type="file" name="file" required aria-label=(v.t("File", "文件")); }
            }
            section.group {
                header {
                    h2 { (v.t("From another scheduler", "来自其他调度器")) }
                    p {
                        (v.t(
                            "What such a file does not say itself. Its jobs arrive disabled.",
                            "补充文件中未包含的信息。导入的作业均为禁用状态。"
                        ))
                    }
                }
                div {
                    (setting(
                        "timezone",
                        v.t("Time zone", "时区"),
                        v.t("Of crontab and ElasticJob schedules that name none", "用于未指定时区的 crontab 和 ElasticJob 调度")
                    ))
                    (setting(
                        "app",
                        v.t("Folder of the jars", "jar 所在目录"),
                        v.t("On the executors. Default: `./app`", "执行器上的目录，默认为 `./app`")
                    ))
                    (setting(
                        "class",
                        v.t("Class", "类名"),
                        v.t("Of an ElasticJob job that names none", "用于未指定类的 ElasticJob 作业")
                    ))
                    (setting("profile", v.t("Profiles", "Profile"), v.t("Spring's active profiles", "Spring 的激活 profile")))
                    (setting("dialect", v.t("Cron", "cron 实现"), "debian, cronie, busybox, supercronic"))
                    label.field {
                        @let label = v.t("Kind of crontab", "crontab 类型");
                        span { (label) " (--form)" }
                        (parts::select("form", label, fields.get("form"), &forms))
                    }
                    (setting("host", v.t("Executor", "执行器"), v.t("Pins a crontab's jobs to it", "将 crontab 作业固定到该执行器")))
                    (setting(
                        "user", v.t("User", "用户"), v.t("Runs a user's crontab as this one", "以该用户身份运行 crontab 作业")
                    ))
                    (setting(
                        "mailto", v.t("Mail address", "邮箱"), v.t("For what cron mailed locally", "接收 cron 原本发往本机的邮件")
                    ))
                }
            }
            footer.submit {
                a.button href=(v.url("/jobs")) { (v.t("Cancel", "取消")) }
                button #review .button.primary { (v.t("Review", "预览更改")) }
            }
        }
    };
    frame(v, problem, body)
}

fn review(v: &View, name: &str, converted: &Converted, request: &Apply, changes: &[Change]) -> Markup {
    let remarks = |class: &str, title: &str, remarks: &[Remark]| {
        html! {
            @if !remarks.is_empty() {
                div class={ "callout " (class) } {
                    b { (title) " (" (remarks.len()) ")" }
                    ul {
                        @for remark in remarks.iter().take(REMARKS) { li { (parts::prose(&v.message(&remark.to_string()))) } }
                    }
                    @if remarks.len() > REMARKS {
                        (parts::prose(v.t("`daphnis import` lists the rest.", "其余内容可用 `daphnis import` 查看。")))
                    }
                }
            }
        }
    };
    html! {
        (remarks("problem", v.t("This cannot be carried over", "以下内容无法迁移"), &converted.losses))
        (remarks("warning", v.t("Good to know", "注意事项"), &converted.notes))
        div.card {
            header {
                h2 { (say!(v, "What saving {name} will change", "保存 {name} 后将发生的更改")) }
                @if converted.is_foreign {
                    small { (v.t("Enable each job once it has stopped in the old scheduler", "请在旧调度器停止后再启用各作业")) }
                }
            }
            (list_changes(v, request, changes))
            footer.submit {
                @if !converted.losses.is_empty() {
                    (parts::tick(
                        "allow_lossy",
                        v.t("Allow lossy: save without what cannot be carried over", "允许有损导入：忽略无法迁移的内容"),
                        false
                    ))
                }
                a.button href=(v.url("/upload")) { (v.t("Choose another file", "重新选择文件")) }
                button #save .button.primary { (v.t("Save", "保存")) }
            }
        }
    }
}
