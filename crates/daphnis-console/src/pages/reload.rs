//! The dialog that moves a job to fresh workers.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{access::Role, name::Name};
use daphnis_service::Operation;
use maud::html;

use crate::{components::dialog::Dialog, request::view::View};

pub async fn ask(v: View) -> Result<Response> {
    let job = v.part::<Name>("job")?;
    let (ns, back, verb) = (v.open().await?, v.job_url(&job, ""), v.t("Reload", "重新加载"));
    let dialog = async {
        let spec = &ns.job(&job).await?.spec;
        let body = html! {
            p { (v.t(
                "New calls go to fresh workers, which load the code again. Running calls finish in the old workers.",
                "新的调用将交给新的工作进程，代码会重新加载。运行中的调用在旧的工作进程中完成。",
            )) }
            @if spec.service {
                p { (v.t(
                    "This job is a service, so it keeps the old code until you disable and enable it.",
                    "该作业是服务。禁用并重新启用之前，其调用仍使用旧代码。",
                )) }
            }
            @if spec.shares_a_worker() {
                p { (v.t("The other jobs that share its worker are reloaded too.", "与它共用工作进程的其他作业也会重新加载。")) }
            }
        };
        Ok(Dialog::new(say!(v, "{verb} {job}?", "{verb} {job}？"), verb, &back, body))
    };
    let command = async {
        ns.execute::<()>(Operation::Reload { job: job.clone() }).await?;
        Ok(v.done(&back, v.t("New calls go to fresh workers.", "新的调用将交给新的工作进程。").into()))
    };
    v.ask(Role::Operator, dialog, command).await
}
