//! Reads the parts of a request that the API and Saturn's routes have in common.

use std::{collections::HashMap, str::FromStr};

use axum::{
    extract::{FromRequestParts, Path},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use daphnis_model::name::Name;
use daphnis_service::{Principal, Service};

use crate::error::{Error, Result};

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Parses the first of the parameters in `names` that the route's path has.
pub async fn parameter<T: FromStr<Err: std::fmt::Display>>(parts: &mut Parts, names: &[&str]) -> Result<T> {
    let path = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let path = path.map_err(|rejection| Error::invalid(rejection.body_text()))?;
    let text = names.iter().find_map(|name| path.get(*name)).map_or("", String::as_str);
    text.parse().map_err(|problem: T::Err| Error::invalid(problem.to_string()))
}

/// Returns the principal that admission has found.
pub fn principal(parts: &Parts) -> Result<Principal> {
    parts.extensions.get().cloned().ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, "a token is needed"))
}

/// Extracts the name of the job or other object that the route is about. If there is none, this is the namespace.
pub struct Named(pub Name);

impl FromRequestParts<Service> for Named {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Result<Self> {
        parameter(parts, &["job", "name", "namespace"]).await.map(Self)
    }
}
