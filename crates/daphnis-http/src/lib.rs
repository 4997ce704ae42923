//! The HTTP edge of a server: the REST API, Saturn's routes, and the admission that the console shares with them.

pub mod admission;
mod api;
mod error;
mod extract;
mod saturn;

use axum::{Router, extract::State, middleware, response::Response};
use daphnis_service::Service;
pub use error::{Error, Result};

/// Returns all routes of a server. `saturn_worker` runs the Java jobs that are created through Saturn's routes.
pub fn router(service: Service, console: Router<Service>, saturn_worker: Option<String>) -> Router {
    let count = async |State(service): State<Service>, response: Response| {
        service.count_response(response.status().as_u16());
        response
    };
    api::router(&service)
        .nest("/rest/v1", saturn::router(&service, saturn_worker))
        .merge(console)
        .layer(middleware::map_response_with_state(service.clone(), count))
        .with_state(service)
}
