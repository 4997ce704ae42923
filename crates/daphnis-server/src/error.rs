//! Why a request failed, as the caller is told.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use daphnis_engine::edit::Refusal;
use daphnis_model::{api::Failure, name::Name};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
    job: Option<Name>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), job: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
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
        (self.status, Json(Failure { error: self.message, job: self.job })).into_response()
    }
}
