//! Why a request failed, as the caller is told.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use daphnis_engine::edit::Refusal;
use daphnis_model::{api::Failure, name::Name};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
    pub job: Option<Name>,
    /// The same request will do in a second.
    is_too_soon: bool,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), job: None, is_too_soon: false }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn too_soon(message: impl Into<String>) -> Self {
        Self { is_too_soon: true, ..Self::new(StatusCode::TOO_MANY_REQUESTS, message) }
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The request is sound, but not in the present state.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn about(self, job: &Name) -> Self {
        Self { job: Some(job.clone()), ..self }
    }
}

impl From<daphnis_store::Error> for Error {
    fn from(error: daphnis_store::Error) -> Self {
        match error {
            daphnis_store::Error::Unusable(reason) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::TooManyWaiting | Refusal::TooLarge => StatusCode::TOO_MANY_REQUESTS,
            Refusal::NoSuchShard { .. } => StatusCode::BAD_REQUEST,
            Refusal::NoShards => StatusCode::CONFLICT,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let retry = self.is_too_soon.then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, Json(Failure { error: self.message, job: self.job })).into_response()
    }
}

impl aide::OperationOutput for Error {
    type Inner = Failure;
}
