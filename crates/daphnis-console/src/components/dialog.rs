//! A dialog is a page that asks the user to confirm a command, and says what the command will affect.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use daphnis_http::{Error, Result};
use daphnis_model::access::Role;
use maud::{Markup, html};

use crate::{
    components::{layout::Section, parts},
    request::view::View,
};

pub struct Dialog {
    pub title: String,
    pub body: Markup,
    /// This is the label of the button that confirms the command. With `None`, the user can only go back.
    pub verb: Option<&'static str>,
    pub is_destructive: bool,
    pub back: String,
}

impl Dialog {
    pub fn new(title: String, verb: &'static str, back: &str, body: Markup) -> Self {
        Self { title, body, verb: Some(verb), is_destructive: false, back: back.into() }
    }

    pub fn destructive(self) -> Self {
        Self { is_destructive: true, ..self }
    }

    pub fn show(self, v: &View, problem: Option<Error>) -> Response {
        let content = html! {
            form.confirmation method="post" action=(v.uri.path()) {
                h1 #confirmation-title { (self.title) }
                @if let Some(problem) = &problem { (parts::problem(v, &v.refusal(&problem.message))) }
                (self.body)
                footer {
                    a.button href=(self.back) data-cancel autofocus[self.is_destructive] {
                        (if self.verb.is_some() { v.t("Cancel", "取消") } else { v.t("Close", "关闭") })
                    }
                    @if let Some(verb) = self.verb {
                        button #confirm .button.primary.danger[self.is_destructive] { (verb) }
                    }
                }
            }
        };
        let status = problem.map_or(StatusCode::OK, |problem| problem.status);
        (status, v.page(Section::None, &self.title, content)).into_response()
    }
}

impl View {
    /// Shows `confirmation`, and carries out the command in `order` when the user posts the form. The command checks
    /// the role itself, and records a refusal.
    pub async fn ask(
        &self,
        role: Role,
        dialog: impl Future<Output = Result<Dialog>>,
        command: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        if !self.is_post {
            self.require(role)?;
            return Ok(dialog.await?.show(self, None));
        }
        match command.await {
            Err(problem) if self.may(role) && problem.status.is_client_error() => match dialog.await {
                Ok(dialog) => Ok(dialog.show(self, Some(problem))),
                Err(_) => Err(problem),
            },
            result => result,
        }
    }
}
