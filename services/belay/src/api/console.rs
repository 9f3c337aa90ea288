//! The console's files, which are built into the binary.

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

use super::problem::problem;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Only these files run. With trusted types, no script can turn text into markup even by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn is_asset(path: &str) -> bool {
    path == "/" || path.starts_with("/console/")
}

pub(super) fn routes() -> Router {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/console/{*name}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    match FILES.get_file(name) {
        Some(file) => (headers, file.contents()).into_response(),
        None => problem(StatusCode::NOT_FOUND, "the console has no such file; start at /"),
    }
}
