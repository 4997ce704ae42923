//! Reads the fields of a query, or of a form that was posted.

use std::{fmt::Display, str::FromStr};

use axum::{
    Form,
    extract::{FromRequest, Request, rejection::FormRejection},
};
use daphnis_http::{Error, Result};

#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, String)>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = FormRejection;

    async fn from_request(request: Request, state: &S) -> std::result::Result<Self, FormRejection> {
        let Form(pairs) = Form::<Vec<(String, String)>>::from_request(request, state).await?;
        // Browsers send every line end as CRLF, which a shell would take for part of a command.
        Ok(Self(pairs.into_iter().map(|(key, value)| (key, value.replace("\r\n", "\n"))).collect()))
    }
}

impl Fields {
    pub fn parse(query: &str) -> Self {
        Self(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn all<'a>(&'a self, name: &str) -> Vec<&'a str> {
        self.pairs().filter(|(key, _)| *key == name).map(|(_, value)| value).collect()
    }

    /// Returns the value of the field exactly as it was typed.
    pub fn raw(&self, name: &str) -> &str {
        self.all(name).pop().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub fn some(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.some(name).is_some()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.retain(|(key, _)| key != name);
        self.0.push((name.into(), value.into()));
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|problem| Error::invalid(format!("{name}: {problem}")));
        self.some(name).map(parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::invalid(format!("`{name}` is missing")))
    }
}
