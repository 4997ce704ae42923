//! The dialog that moves a job to fresh workers.

use axum::response::Response;
use daphnis_http::Result;
use daphnis_model::{access::Role, name::Name};
use daphnis_service::Operation;
use maud::html;

use crate::{components::dialog::Dialog, request::view::View};

pub async fn ask(v: View) -> Result<Response> {
    let job = v.part::<Name>("job")?;
    let (back, verb) = (v.job_url(&job, ""), v.t("Reload", "重新加载"));
    let body = html! { p { (v.t(
        "New calls go to fresh workers, which load the code again. Running calls finish in the old workers.",
        "新的调用将交给重新加载代码的新 worker，运行中的调用在旧 worker 中完成。",
    )) } };
    let dialog = Dialog::new(say!(v, "{verb} {job}?", "{verb} {job}？"), verb, &back, body);
    let command = async {
        v.open().await?.execute::<()>(Operation::Reload { job: job.clone() }).await?;
        Ok(v.done(&back, v.t("New calls go to fresh workers.", "新的调用将交给新的 worker。").into()))
    };
    v.ask(Role::Operator, async { Ok(dialog) }, command).await
}
