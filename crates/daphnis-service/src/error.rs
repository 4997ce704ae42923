//! An error says why a command or a query failed. The HTTP layer chooses a status for each kind.

use daphnis_database::PagingError;
use daphnis_model::{jobfile::describe, name::Name};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// A request may name several jobs. This is the job that caused the error.
    pub job: Option<Name>,
    pub field: Option<Box<FieldProblem>>,
    /// The job changed between a plan and its write, so a new plan may succeed.
    pub(crate) is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The request is valid, but the present state does not allow it.
    Conflict,
    /// The job is no longer as the caller last saw it.
    Stale,
    /// The job has too many unfinished orders.
    QueueFull,
    /// The same request will succeed in a second.
    RateLimited,
    /// A channel did not accept a test message.
    ChannelFailed,
    /// The store or the database does not answer. A change may or may not have been stored.
    Unavailable,
    Internal,
}

/// This says what is wrong with one field of a job, so that a form can show the problem beside that field.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldProblem {
    /// These are the keys of the field in a job file, joined with dots.
    pub path: &'static str,
    pub problem: String,
}

impl ErrorKind {
    /// Returns whether the fault is the server's and not the caller's.
    pub fn is_server_fault(self) -> bool {
        matches!(self, Self::Unavailable | Self::Internal)
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), job: None, field: None, is_outdated: false }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn in_field(job: &Name, path: &'static str, problem: String) -> Self {
        let error = Self::invalid(describe(job, path, &problem)).about(job);
        Self { field: Some(Box::new(FieldProblem { path, problem })), ..error }
    }

    pub(crate) fn about(self, job: &Name) -> Self {
        Self { job: Some(job.clone()), ..self }
    }
}

impl From<daphnis_store::Error> for Error {
    fn from(error: daphnis_store::Error) -> Self {
        match error {
            daphnis_store::Error::Unusable(reason) => Self::new(ErrorKind::Internal, reason),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = if error.is::<PagingError>() { ErrorKind::Invalid } else { ErrorKind::Internal };
        Self::new(kind, format!("{error:#}"))
    }
}
