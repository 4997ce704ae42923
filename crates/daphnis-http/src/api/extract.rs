//! This module has the extractors and response types that handlers need in addition to the framework's own.

use std::str::FromStr;

use aide::{OperationInput, OperationOutput, generate::GenContext, openapi, openapi::Operation};
use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use daphnis_service::{LogSink, NamespaceHandle, Page, Service};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, Result},
    extract::{Named, bearer, parameter, principal},
};

pub struct Id<T>(pub T);

impl<T: FromStr<Err: std::fmt::Display>> FromRequestParts<Service> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Service) -> Result<Self> {
        parameter(parts, &["id"]).await.map(Self)
    }
}

/// Extracts a handle for the namespace in the request's path.
pub struct In(pub NamespaceHandle);

impl FromRequestParts<Service> for In {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self> {
        Ok(Self(service.namespace(&principal(parts)?, &parameter(parts, &["namespace"]).await?).await?))
    }
}

impl OperationInput for In {}
impl OperationInput for Named {}
impl<T> OperationInput for Id<T> {}

/// Authenticates an executor by its token. The token is checked before the body is read.
pub struct FromExecutor(pub LogSink);

impl FromRequestParts<Service> for FromExecutor {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self> {
        let namespace = parameter(parts, &["namespace"]).await?;
        Ok(Self(service.authenticate_executor(namespace, bearer(&parts.headers).unwrap_or_default())?))
    }
}

/// Extracts a body that may be left out. A body that is present is read whatever its content type, because the body
/// narrows what the command affects.
pub struct Optional<T>(pub T);

impl<T: DeserializeOwned + Default> FromRequest<Service> for Optional<T> {
    type Rejection = Response;

    async fn from_request(request: Request, service: &Service) -> std::result::Result<Self, Response> {
        let body = Bytes::from_request(request, service).await.map_err(IntoResponse::into_response)?;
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

/// This cursor goes into the `Link` header of a response.
#[derive(Clone)]
pub struct NextPage(pub String);

/// This response holds one page of a list.
pub struct List<T>(pub Page<T>);

impl<T: Serialize> IntoResponse for List<T> {
    fn into_response(self) -> Response {
        (self.0.next.map(NextPage).map(Extension), Json(self.0.rows)).into_response()
    }
}

impl<T: JsonSchema> OperationOutput for List<T> {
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
