//! Admits a request to the API, to Saturn's routes or to the console. They differ only in where the credential is.

use std::{net::IpAddr, time::Duration};

use axum::{
    extract::Request,
    http::{StatusCode, Uri},
    middleware::Next,
    response::Response,
};
use daphnis_model::access::Role;
use daphnis_service::{Credential, Principal, Service};

use crate::error::{Error, Result};

/// The store waits until a lost connection is back. This limit keeps a caller from waiting that long.
pub const TIME_LIMIT: Duration = Duration::from_secs(20);
/// This is the limit for a request that may change thousands of jobs.
pub const BULK_TIME_LIMIT: Duration = Duration::from_secs(600);

/// Authenticates the caller, and counts the request against their rate limit.
pub async fn admit(service: &Service, credential: Credential, address: IpAddr, uri: &Uri) -> Result<Principal> {
    let principal = service.authenticate(&credential, address).await?;
    // An operator's stop is exempt from the rate limit. Otherwise a script that has used up a token's requests could
    // keep the operator from stopping a job.
    if !(is_stop(uri) && principal.role >= Role::Operator) {
        service.check_rate(&principal)?;
    }
    Ok(principal)
}

pub fn is_stop(uri: &Uri) -> bool {
    matches!(uri.path().rsplit('/').next(), Some("force-stop" | "stop"))
}

/// Runs the handler of an admitted request, which finds the principal among the request's extensions.
pub async fn run(principal: Principal, mut request: Request, next: Next, limit: Duration) -> Result<Response> {
    let doubt = if request.method().is_safe() { "" } else { "; the change may or may not have been stored" };
    request.extensions_mut().insert(principal);
    tokio::time::timeout(limit, next.run(request)).await.map_err(|_| {
        let problem = format!("the server gets no answer from ZooKeeper or its database{doubt}");
        Error::new(StatusCode::SERVICE_UNAVAILABLE, problem)
    })
}
