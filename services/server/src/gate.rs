//! Who may use the TCP port.
//!
//! Invariant: only the routes that are named here need no caller. `policy` says who may use the
//! others.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use belay_node::settings::Oidc;
use futures_util::StreamExt;

use super::console;
use super::credentials::{Credentials, Proof, Rejection};
use super::oidc::{self, Logins};
use super::origins::{self, Origin};
use super::policy::Policy;
use super::problem::{as_problem, problem};
use super::tokens::{FILE_VARIABLE, TOKEN_VARIABLE, Tokens};

/// The routes that need no token.
pub(super) const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// The console sends this header. A form of another site cannot, so it cannot ride on a cookie.
const CONSOLE_HEADER: &str = "x-belay-console";
/// An open stream's caller is checked this often.
const RECHECK_EVERY: Duration = Duration::from_millis(250);

/// Checks the host name, the origin and the caller of each request.
pub struct Gate {
    pub(crate) credentials: Credentials,
    pub(crate) policy: Policy,
    /// Whether everybody is let in. It is fixed at the start, so no change to a file can open a server.
    is_open: bool,
    /// The host names that are accepted beside `localhost`, or None if any name is.
    names: Option<Vec<String>>,
    /// The other sites whose pages may call the server.
    pub(crate) origins: Vec<Origin>,
}

impl Gate {
    /// Reads the tokens, and fails if other machines could get in without a token or a login. The
    /// paths in `oidc` count from the folder `project`.
    pub fn new(
        listen: Option<SocketAddr>,
        hosts: &[String],
        origins: &[Origin],
        oidc: Option<&Oidc>,
        project: &Path,
    ) -> Result<Self> {
        let tokens = Tokens::from_environment()?;
        let logins = oidc.map(|it| Logins::new(it, project).map(Arc::new)).transpose()?;
        let is_open = tokens.is_empty() && logins.is_none();
        let outside = listen.filter(|address| !address.ip().is_loopback());
        let advice =
            format!("set {FILE_VARIABLE} or {TOKEN_VARIABLE}, or add [oidc] to belay.toml");
        if let Some(address) = outside {
            ensure!(
                !is_open,
                "{address} can be reached from other machines; {advice}, or listen on 127.0.0.1"
            );
        }
        ensure!(hosts.is_empty() || !is_open, "--hosts lets other machines in; {advice}");
        let names = hosts.iter().map(|host| match host.trim().parse::<Authority>() {
            Ok(authority) => Ok(authority.host().to_owned()),
            Err(_) => {
                anyhow::bail!("`{host}` in --hosts is not a name; write it as belay.example.com")
            }
        });
        let mut names = names.collect::<Result<Vec<_>>>()?;
        let checks_names = outside.is_none() || !names.is_empty();
        let console = logins.as_ref().and_then(|it| it.sessions.as_ref()?.url.domain());
        names.extend(console.map(str::to_owned));
        Ok(Self {
            credentials: Credentials { tokens, logins, node: None },
            policy: Policy::default(),
            is_open,
            origins: origins.to_vec(),
            names: checks_names.then_some(names),
        })
    }

    /// Checks where a request comes from, and returns whether it needs a caller.
    fn screen(&self, request: &Request) -> Result<bool, Rejection> {
        let path = request.uri().path();
        let headers = request.headers();
        let forbid = |cause: &str| Err((StatusCode::FORBIDDEN, cause.to_owned()));
        if only_reads(request) && PROBES.contains(&path) {
            return Ok(false);
        }
        if !self.knows_host(headers) {
            return forbid(
                "this server does not go by that name; use 127.0.0.1, or add the name to --hosts",
            );
        }
        // These hold no data, and a link to them may be followed from anywhere.
        if only_reads(request) && (console::is_asset(path) || oidc::NAVIGATIONS.contains(&path)) {
            return Ok(false);
        }
        if is_from_another_site(headers) && !origins::is_from_one_of(&self.origins, headers) {
            return forbid(
                "pages of other sites may not call this server; add the site to --origins",
            );
        }
        let is_for_signing_in = oidc::OTHER_ROUTES.contains(&path) && is_from_the_console(request);
        Ok(!self.is_open && !is_for_signing_in)
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Rejection> {
        if !self.screen(&request)? {
            return Ok(as_problem(next.run(request).await).await);
        }
        let takes_cookie = is_from_the_console(&request);
        let proof = self.credentials.identify(request.headers(), takes_cookie).await?;
        let method = request.method().clone();
        let scope = self.policy.authorize(&proof.caller, &method, request.uri_mut());
        request.extensions_mut().insert(scope.map_err(|cause| (StatusCode::FORBIDDEN, cause))?);
        request.extensions_mut().insert(proof.caller.clone());
        let response = as_problem(next.run(request).await).await;
        // A request may wait for its run for days.
        if self.credentials.is_revoked(&proof).await {
            let cause = "the token was revoked or changed meanwhile; any command has taken effect";
            return Err((StatusCode::UNAUTHORIZED, cause.to_owned()));
        }
        if response.headers().get(header::CONTENT_TYPE).is_none_or(|it| it != "text/event-stream") {
            return Ok(response);
        }
        let over = self.until_over(proof);
        Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(over))))
    }

    async fn until_over(self: Arc<Self>, proof: Proof) {
        while !proof.has_expired() && !self.credentials.is_revoked(&proof).await {
            tokio::time::sleep(RECHECK_EVERY).await;
        }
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
pub(super) async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let answer = gate.answer(request, next).await;
    let mut response = answer.unwrap_or_else(|(status, cause)| problem(status, cause));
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

fn only_reads(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

/// Whether a request may use a session. Not even a site of `--origins` may.
fn is_from_the_console(request: &Request) -> bool {
    !is_from_another_site(request.headers())
        && (only_reads(request) || request.headers().contains_key(CONSOLE_HEADER))
}
