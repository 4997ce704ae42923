//! This module holds the state that all requests to the console share, and builds the console's cookies.

use axum::http::HeaderMap;
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use daphnis_model::time::Millis;
use daphnis_service::Service;

pub struct Console {
    pub service: Service,
    pub public_origin: Option<String>,
    pub session_cookie: String,
    /// This is true if people reach the console over HTTPS.
    is_secure: bool,
}

impl Console {
    pub fn new(service: Service, has_tls: bool, public_url: Option<&str>) -> Self {
        let public_url = public_url.and_then(|text| url::Url::parse(text).ok());
        let is_secure = has_tls || public_url.as_ref().is_some_and(|url| url.scheme() == "https");
        // Browsers share cookies between ports, so two clusters on one host need different cookie names.
        let prefix = if is_secure { "__Host-" } else { "" };
        let session_cookie = format!("{prefix}daphnis-session-{:x}", service.cluster_id().0 as u32);
        Self {
            service,
            public_origin: public_url.map(|url| url.origin().ascii_serialization()),
            session_cookie,
            is_secure,
        }
    }

    /// Returns the secret of the session that the browser has sent, if any.
    pub fn session(&self, headers: &HeaderMap) -> Option<String> {
        CookieJar::from_headers(headers).get(&self.session_cookie).map(|cookie| cookie.value().into())
    }

    /// A `life` of 0 removes the cookie.
    pub fn cookie(&self, name: &str, value: &str, life: Millis) -> Cookie<'static> {
        let cookie =
            Cookie::build((name.to_owned(), value.to_owned())).path("/").http_only(true).secure(self.is_secure);
        // With `Strict`, the link in an alert would lead to the sign-in page.
        cookie.same_site(SameSite::Lax).max_age(time::Duration::milliseconds(life)).build()
    }
}
