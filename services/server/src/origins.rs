//! The web origins whose pages may call the server (CORS). There are none by default.

use std::str::FromStr;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, Method, Uri, header};
use tower_http::cors::{AllowHeaders, CorsLayer};

/// A browser may remember the answer to its preflight request for this long.
const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(600);

/// A scheme, a host and perhaps a port, spelled as a browser sends them.
#[derive(Clone)]
pub struct Origin(HeaderValue);

/// The text is not an origin.
#[derive(Debug, thiserror::Error)]
#[error("write each origin in full and with no path, as https://app.plant.example")]
pub struct NotAnOrigin;

impl FromStr for Origin {
    type Err = NotAnOrigin;

    fn from_str(text: &str) -> Result<Self, NotAnOrigin> {
        let uri: Uri = text.trim().to_lowercase().parse().map_err(|_| NotAnOrigin)?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or(NotAnOrigin)?;
        let has_path = uri.path_and_query().is_some_and(|path| path.as_str() != "/");
        if has_path || authority.as_str().contains(['*', '@']) {
            return Err(NotAnOrigin);
        }
        // Browsers leave a default port out.
        let host = match (scheme, authority.port_u16()) {
            ("http", Some(80)) | ("https", Some(443)) => authority.host(),
            _ => authority.as_str(),
        };
        HeaderValue::try_from(format!("{scheme}://{host}")).map(Self).map_err(|_| NotAnOrigin)
    }
}

/// Whether a request comes from a page of one of these origins.
pub(crate) fn is_from_one_of(origins: &[Origin], headers: &HeaderMap) -> bool {
    headers.get(header::ORIGIN).is_some_and(|sent| origins.iter().any(|it| it.0 == sent))
}

/// Answers preflight requests, which carry no token, and lets these origins read every response.
pub(crate) fn allow(origins: &[Origin], routes: Router) -> Router {
    if origins.is_empty() {
        return routes;
    }
    let cors = CorsLayer::new()
        .allow_origin(origins.iter().map(|it| it.0.clone()).collect::<Vec<_>>())
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .max_age(PREFLIGHT_LIFETIME);
    routes.layer(cors)
}
