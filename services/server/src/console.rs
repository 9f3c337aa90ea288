//! The console's files, which are built into the binary.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use include_dir::{Dir, include_dir};

use super::problem::problem;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Only these files run. With trusted types, no script can turn text into markup even by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Whether a path is that of one of the console's static files.
pub(super) fn is_asset(path: &str) -> bool {
    path == "/" || path.starts_with("/console/")
}

/// Serves the console. `applications` holds the console files of each application, by its name.
pub(super) fn routes(applications: BTreeMap<&'static str, &'static Dir<'static>>) -> Router {
    let names: Vec<_> = applications.keys().copied().collect();
    let asset = async move |Path(path): Path<String>| {
        let added =
            path.split_once('/').and_then(|(name, rest)| Some((applications.get(name)?, rest)));
        added.map_or_else(|| file(&FILES, &path), |(files, name)| file(files, name))
    };
    Router::new()
        .route("/", get(async || file(&FILES, "index.html")))
        .route("/console/applications.json", get(async move || Json(names)))
        .route("/console/{*name}", get(asset))
}

fn file(files: &'static Dir<'static>, name: &str) -> Response {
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
    match files.get_file(name) {
        Some(file) => (headers, file.contents()).into_response(),
        None => problem(StatusCode::NOT_FOUND, "the console has no such file; start at /"),
    }
}
