//! A handler and its hooks.

use std::{fmt::Display, pin::Pin, sync::Arc, time::Duration};

use crate::Context;

/// How a call went: its result message, or why it failed.
pub type Outcome = Result<Option<String>, String>;

/// What a handler or a hook may return: nothing, a message, or a `Result` of either.
pub trait IntoOutcome {
    fn into_outcome(self) -> Outcome;
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Ok(None)
    }
}

impl IntoOutcome for String {
    fn into_outcome(self) -> Outcome {
        Ok(Some(self))
    }
}

impl<T: IntoOutcome, E: Display> IntoOutcome for Result<T, E> {
    fn into_outcome(self) -> Outcome {
        self.map_err(|error| format!("{error:#}"))?.into_outcome()
    }
}

type Task = Pin<Box<dyn Future<Output = Outcome> + Send>>;

#[derive(Clone)]
pub(crate) enum Function {
    Blocking(Arc<dyn Fn(Context) -> Outcome + Send + Sync>),
    Async(Arc<dyn Fn(Context) -> Task + Send + Sync>),
}

pub struct Handler {
    pub(crate) run: Function,
    pub(crate) before_force_stop: Option<Function>,
    pub(crate) post_force_stop: Option<Function>,
}

impl Handler {
    /// Runs on a thread of its own. It should look at [`Context::cancelled`] now and then.
    pub fn blocking<R: IntoOutcome>(run: impl Fn(Context) -> R + Send + Sync + 'static) -> Self {
        Self { run: Function::blocking(run), before_force_stop: None, post_force_stop: None }
    }

    /// Runs as a Tokio task. If it is still there half the job's grace after a cancel, it is dropped.
    pub fn asynchronous<F: Future<Output: IntoOutcome> + Send + 'static>(
        run: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { run: Function::asynchronous(run), before_force_stop: None, post_force_stop: None }
    }

    /// Runs on another thread before the attempt is cancelled.
    pub fn before_force_stop<R: IntoOutcome>(self, hook: impl Fn(Context) -> R + Send + Sync + 'static) -> Self {
        Self { before_force_stop: Some(Function::blocking(hook)), ..self }
    }

    /// Runs once the attempt has ended: in the same worker if that lives, and otherwise in a fresh one.
    pub fn post_force_stop<R: IntoOutcome>(self, hook: impl Fn(Context) -> R + Send + Sync + 'static) -> Self {
        Self { post_force_stop: Some(Function::blocking(hook)), ..self }
    }

    pub fn async_before_force_stop<F: Future<Output: IntoOutcome> + Send + 'static>(
        self,
        hook: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { before_force_stop: Some(Function::asynchronous(hook)), ..self }
    }

    pub fn async_post_force_stop<F: Future<Output: IntoOutcome> + Send + 'static>(
        self,
        hook: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { post_force_stop: Some(Function::asynchronous(hook)), ..self }
    }
}

impl Function {
    fn blocking<R: IntoOutcome>(function: impl Fn(Context) -> R + Send + Sync + 'static) -> Self {
        Self::Blocking(Arc::new(move |context| function(context).into_outcome()))
    }

    fn asynchronous<F: Future<Output: IntoOutcome> + Send + 'static>(
        function: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self {
        Self::Async(Arc::new(move |context| {
            let future = function(context);
            Box::pin(async { future.await.into_outcome() })
        }))
    }

    /// Returns only when the function runs no more. A panic is a failure.
    pub async fn call(self, context: Context) -> Outcome {
        let cancelled = || Err(crate::Cancelled.to_string());
        let task = match self {
            Self::Blocking(function) => {
                tokio::task::spawn_blocking(move || if context.cancelled() { cancelled() } else { function(context) })
            }
            Self::Async(function) => tokio::spawn(async move {
                let overdue = async {
                    context.cancellation().await;
                    tokio::time::sleep(Duration::from_millis(context.grace_ms / 2)).await;
                };
                if context.cancelled() {
                    return cancelled();
                }
                tokio::select! {
                    outcome = function(context.clone()) => outcome,
                    () = overdue => cancelled(),
                }
            }),
        };
        task.await.unwrap_or_else(|panic| Err(panic.to_string()))
    }
}
