//! What handlers take from a request, and give back, beyond the framework's own.

use std::{collections::HashMap, str::FromStr};

use aide::{
    OperationInput, OperationOutput,
    generate::GenContext,
    openapi::{self, Operation},
};
use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use daphnis_model::name::Name;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use subtle::ConstantTimeEq;

use crate::{
    error::{Error, Result},
    history::Page,
    service::{App, Desk, Principal},
};

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// The first of these parameters that the route's path has.
pub async fn parameter<T: FromStr<Err: std::fmt::Display>>(parts: &mut Parts, names: &[&str]) -> Result<T> {
    let path = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let path = path.map_err(|rejection| Error::invalid(rejection.body_text()))?;
    let text = names.iter().find_map(|name| path.get(*name)).map_or("", String::as_str);
    text.parse().map_err(|problem: T::Err| Error::invalid(problem.to_string()))
}

impl FromRequestParts<App> for Principal {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, "a token is needed"))
    }
}

/// At the namespace in the request's path.
impl FromRequestParts<App> for Desk {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let principal = Principal::from_request_parts(parts, app).await?;
        app.desk(&principal, &parameter(parts, &["namespace"]).await?).await
    }
}

/// What the route is about: a job, something else with a name, or else the namespace.
pub struct Named(pub Name);

impl FromRequestParts<App> for Named {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        parameter(parts, &["job", "name", "namespace"]).await.map(Self)
    }
}

pub struct Id<T>(pub T);

impl<T: FromStr<Err: std::fmt::Display>> FromRequestParts<App> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        parameter(parts, &["id"]).await.map(Self)
    }
}

impl OperationInput for Principal {}
impl OperationInput for Desk {}
impl OperationInput for Named {}
impl<T> OperationInput for Id<T> {}

/// The namespace of an executor that has shown its token. It is checked before the body is read.
pub struct FromExecutor(pub Name);

impl FromRequestParts<App> for FromExecutor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let namespace = parameter(parts, &["namespace"]).await?;
        let tokens = app.secret.for_namespace(&namespace).map(|secret| secret.log_tokens()).unwrap_or_default();
        let offered = bearer(&parts.headers).unwrap_or_default();
        match tokens.iter().any(|token| token.as_bytes().ct_eq(offered.as_bytes()).into()) {
            true => Ok(Self(namespace)),
            false => Err(Error::new(StatusCode::UNAUTHORIZED, "this is for the namespace's executors")),
        }
    }
}

/// A body that may be left out. One that is there counts whatever its content type, as it narrows the order.
pub struct Optional<T>(pub T);

impl<T: DeserializeOwned + Default> FromRequest<App> for Optional<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> std::result::Result<Self, Response> {
        let body = Bytes::from_request(request, app).await.map_err(IntoResponse::into_response)?;
        let value = if body.is_empty() { Ok(T::default()) } else { serde_json::from_slice(&body) };
        value.map(Self).map_err(|error| Error::invalid(format!("the body is not valid: {error}")).into_response())
    }
}

impl<T: JsonSchema> OperationInput for Optional<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
        if let Some(openapi::ReferenceOr::Item(body)) = &mut operation.request_body {
            body.required = false;
        }
    }
}

/// The cursor that goes into a response's `Link` header.
#[derive(Clone)]
pub struct NextPage(pub String);

impl<T: Serialize> IntoResponse for Page<T> {
    fn into_response(self) -> Response {
        (self.next.map(NextPage).map(Extension), Json(self.rows)).into_response()
    }
}

impl<T: JsonSchema> OperationOutput for Page<T> {
    type Inner = Vec<T>;

    fn operation_response(context: &mut GenContext, operation: &mut Operation) -> Option<openapi::Response> {
        Json::<Vec<T>>::operation_response(context, operation)
    }

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let mut responses = Json::<Vec<T>>::inferred_responses(context, operation);
        for (_, response) in &mut responses {
            response.description = "One page. If there is another, the `Link` header has it as `rel=\"next\"`.".into();
        }
        responses
    }
}
