//! Who may use the TCP port.
//!
//! Invariant: a route is closed unless it is named here. Reading needs a viewer, and any other
//! method an operator. The routes of remote workers need a worker, who may use no other.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::origins::{self, Origin};
use super::problem::{as_problem, problem};
use super::tokens::{FILE_VARIABLE, Role, TOKEN_VARIABLE, Tokens};
use super::{console, mcp, workers};

/// The routes that need no token.
pub(super) const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Checks the host name, the origin and the token of each request.
pub struct Gate {
    tokens: Tokens,
    /// The host names that are accepted beside `localhost`, or None if any name is.
    names: Option<Vec<String>>,
    /// The other sites whose pages may call the server.
    pub(crate) origins: Vec<Origin>,
}

type Rejection = (StatusCode, String);

impl Gate {
    /// Reads the tokens, and fails if other machines could get in without one.
    pub fn new(listen: Option<SocketAddr>, hosts: &[String], origins: &[Origin]) -> Result<Self> {
        let tokens = Tokens::from_environment()?;
        let outside = listen.filter(|address| !address.ip().is_loopback());
        let advice = format!("set {FILE_VARIABLE} or {TOKEN_VARIABLE}");
        if let Some(address) = outside {
            ensure!(
                !tokens.is_empty(),
                "{address} can be reached from other machines; {advice}, or listen on 127.0.0.1"
            );
        }
        ensure!(hosts.is_empty() || !tokens.is_empty(), "--hosts lets other machines in; {advice}");
        let names = hosts.iter().map(|host| match host.trim().parse::<Authority>() {
            Ok(authority) => Ok(authority.host().to_owned()),
            Err(_) => {
                anyhow::bail!("`{host}` in --hosts is not a name; write it as belay.example.com")
            }
        });
        let names = names.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            tokens,
            origins: origins.to_vec(),
            names: Some(names).filter(|names| outside.is_none() || !names.is_empty()),
        })
    }

    fn admit(&self, request: &mut Request) -> Result<(), Rejection> {
        let path = request.uri().path();
        let headers = request.headers();
        let forbid = |cause: &str| Err((StatusCode::FORBIDDEN, cause.to_owned()));
        let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
        if only_reads && PROBES.contains(&path) {
            return Ok(());
        }
        if !self.knows_host(headers) {
            return forbid(
                "this server does not go by that name; use 127.0.0.1, or add the name to --hosts",
            );
        }
        // The console's files hold no data, and a link to them may be followed from anywhere.
        if only_reads && console::is_asset(path) {
            return Ok(());
        }
        if is_from_another_site(headers) && !origins::is_from_one_of(&self.origins, headers) {
            return forbid(
                "pages of other sites may not call this server; add the site to --origins",
            );
        }
        if self.tokens.is_empty() {
            return Ok(());
        }
        let Some(caller) = bearer(headers).and_then(|secret| self.tokens.holder(secret)) else {
            let advice = format!("send it as `Authorization: Bearer …`, or set {TOKEN_VARIABLE}");
            return Err((
                StatusCode::UNAUTHORIZED,
                format!("the token is missing or unknown; {advice}"),
            ));
        };
        match (caller.role == Role::Worker, workers::is_theirs(path)) {
            (true, false) => {
                return forbid(&format!(
                    "`{}` may only take tasks; use another token",
                    caller.name
                ));
            }
            (false, true) => {
                return forbid(&format!(
                    "`{}` may not take tasks; use a worker's token",
                    caller.name
                ));
            }
            _ => {}
        }
        if !only_reads && path != mcp::PATH && caller.role == Role::Viewer {
            return forbid(&format!("`{}` may only view; use an operator's token", caller.name));
        }
        request.extensions_mut().insert(caller.clone());
        Ok(())
    }

    /// Whether the `Host` header names this server. Without this check, a web page could point a
    /// name of its own at this address, and so pass for the same site.
    fn knows_host(&self, headers: &HeaderMap) -> bool {
        let (Some(names), Some(host)) = (&self.names, headers.get(header::HOST)) else {
            return true;
        };
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let host = authority.host();
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || !names.is_empty(),
            Err(_) => names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|it| it.eq_ignore_ascii_case(host)),
        }
    }
}

/// Answers a request that the gate refuses, and adds the security headers to every response.
pub(super) async fn guard(
    State(gate): State<Arc<Gate>>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match gate.admit(&mut request) {
        Ok(()) => as_problem(next.run(request).await).await,
        Err((status, cause)) => problem(status, cause),
    };
    let is_unknown = response.status() == StatusCode::UNAUTHORIZED;
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if is_unknown {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback. Programs send neither header.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").zip(text("host")).is_none_or(|((_, from), host)| from != host)
        }
        (None, None) => false,
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}
