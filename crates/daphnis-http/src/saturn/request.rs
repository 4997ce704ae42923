//! Reads a request as Saturn does, and refuses it in Saturn's words.

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, Request, rejection::JsonRejection},
    http::{StatusCode, request::Parts},
};
use daphnis_model::name::Name;
use daphnis_service::{ErrorKind, NamespaceHandle, Principal, Service};
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, Result},
    extract::{parameter, principal},
};

/// Extracts a handle for the namespace in the request's path.
pub struct In(pub NamespaceHandle);

impl FromRequestParts<Service> for In {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self> {
        open(service, &principal(parts)?, &parameter(parts, &["namespace"]).await?).await.map(Self)
    }
}

pub async fn open(service: &Service, principal: &Principal, name: &Name) -> Result<NamespaceHandle> {
    service.namespace(principal, name).await.map_err(|error| match error.kind {
        ErrorKind::NotFound => Error::not_found(format!("The namespace {{{name}}} does not exists.")),
        _ => error.into(),
    })
}

pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Service> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, service: &Service) -> Result<Self> {
        Json::from_request(request, service).await.map(|Json(body)| Self(body)).map_err(|rejection| match rejection {
            // Saturn answers with status 500 when a field has the wrong type, so this route does the same.
            JsonRejection::JsonDataError(_) => Error::new(StatusCode::INTERNAL_SERVER_ERROR, rejection.body_text()),
            _ => Error::new(rejection.status(), rejection.body_text()),
        })
    }
}

pub fn missing(key: &str) -> Error {
    Error::invalid(format!("Invalid request. Missing parameter: {{{key}}}"))
}

pub fn required<'a>(key: &str, value: &'a Option<String>) -> Result<&'a str> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty()).ok_or_else(|| missing(key))
}

pub fn required_name(key: &str, value: &Option<String>) -> Result<Name> {
    required(key, value)?.parse().map_err(Error::invalid)
}
