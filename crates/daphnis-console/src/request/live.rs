//! Keeps pages up to date. When a browser asks for a page as an event stream, the page is rendered repeatedly, and is
//! sent whenever it has changed.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{Method, header},
    middleware::Next,
    response::{IntoResponse, Response, Sse, sse::Event},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Before a costly page is rendered again, the stream waits this many times as long as the last rendering took.
const REST: u32 = 10;

/// Marks the response of a page that is kept up to date.
#[derive(Clone)]
pub struct Live;

/// Marks the response of a page that only says what went wrong.
#[derive(Clone)]
pub struct Trouble(pub String);

pub async fn stream(request: Request, next: Next) -> Response {
    let wants_events = request.headers().get(header::ACCEPT).is_some_and(|kind| kind == "text/event-stream");
    if !wants_events || request.method() != Method::GET {
        return next.run(request).await;
    }
    let (parts, _) = request.into_parts();
    let events = futures_util::stream::unfold(Some((Duration::ZERO, Bytes::new())), move |state| {
        let (request, next) = (Request::from_parts(parts.clone(), Body::empty()), next.clone());
        async move {
            let (pause, shown) = state?;
            tokio::time::sleep(pause).await;
            let started = Instant::now();
            let (head, body) = next.run(request).await.into_parts();
            let pause = (started.elapsed() * REST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let page = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let (event, state) = match (head.extensions.get::<Live>(), head.extensions.get::<Trouble>()) {
                (Some(Live), _) if page == shown => (event("same", ""), Some((pause, page))),
                (Some(Live), _) => (event("page", &String::from_utf8_lossy(&page)), Some((pause, page))),
                (None, Some(Trouble(message))) => (event("trouble", message), Some((pause, Bytes::new()))),
                (None, None) => (event("over", ""), None),
            };
            Some((Ok::<_, Infallible>(event), state))
        }
    });
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
}

fn event(name: &str, text: &str) -> Event {
    Event::default().event(name).data(serde_json::Value::from(text).to_string())
}
