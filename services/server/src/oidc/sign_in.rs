//! The routes by which a browser signs in and out: the authorization code flow, with PKCE.
//!
//! Invariant: no node remembers a sign-in that is under way. The browser carries it in a cookie, so
//! any node can finish it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use belay_node::Node;
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use belay_protocol::text::one_line;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cookies::{SameSite, SetCookie};
use super::provider::{self, Metadata};
use super::sessions::Session;
use super::{LoginError, Logins, Sessions};
use crate::extract::Query;
use crate::problem::ApiError;

const LOGIN: &str = "/auth/login";
const CALLBACK: &str = "/auth/callback";
const METHODS: &str = "/auth/methods";
const LOGOUT: &str = "/auth/logout";
/// The routes that a browser is led to, perhaps from another site. They need no login.
pub(crate) const NAVIGATIONS: [&str; 2] = [LOGIN, CALLBACK];
/// The routes that the console's own page calls. They need no login.
pub(crate) const OTHER_ROUTES: [&str; 2] = [METHODS, LOGOUT];

/// A person has this long at the provider.
const ATTEMPT_MS: Millis = 15 * 60_000;
const MAX_PAGE_BYTES: usize = 1000;
/// Browsers drop a longer cookie.
const MAX_COOKIE_BYTES: usize = 4000;
const DEFAULT_SCOPES: &str = "profile email";

/// A sign-in that is under way. Its cookie is named after its `state`, so that each tab has its own.
#[derive(Serialize, Deserialize)]
struct Attempt {
    nonce: String,
    verifier: String,
    /// The page of the console to go on to.
    page: String,
    expires_at_ms: Millis,
}

#[derive(Deserialize)]
struct LoginOptions {
    #[serde(default)]
    page: String,
}

/// What the provider sends the browser back with.
#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

/// Why a sign-in failed. The console gets only the kind, so that no link can put words on its page.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it was not begun in this browser, or too long ago")]
    Expired,
    #[error("the provider answered `{0}`")]
    Denied(String),
    #[error("`{0}` is in no group that has a role; check `groups_claim` and [[oidc.roles]]")]
    NoRole(String),
    #[error(transparent)]
    Login(#[from] LoginError),
}

struct SignIn {
    logins: Arc<Logins>,
    node: Arc<Node>,
}

/// Builds the routes. Without `[oidc.console]` there is only the one that says so.
pub(crate) fn routes(logins: Option<Arc<Logins>>, has_tokens: bool, node: Arc<Node>) -> Router {
    let logins = logins.filter(|it| it.sessions.is_some());
    let sessions = logins.as_ref().and_then(|it| it.sessions.as_ref());
    let methods = json!({"token": has_tokens, "login_url": sessions.map(|it| it.address(LOGIN))});
    let router = Router::new().route(METHODS, get(async move || Json(methods)));
    let Some(logins) = logins else { return router };
    let flow = Router::new()
        .route(LOGIN, get(begin))
        .route(CALLBACK, get(finish))
        .route(LOGOUT, post(sign_out));
    router.merge(flow.with_state(Arc::new(SignIn { logins, node })))
}

async fn begin(
    State(sign_in): State<Arc<SignIn>>,
    Query(LoginOptions { page }): Query<LoginOptions>,
    headers: HeaderMap,
) -> Response {
    let page = if page.len() <= MAX_PAGE_BYTES { page } else { String::new() };
    match sign_in.to_provider(page, &headers).await {
        Ok((cookie, url)) => ([cookie], Redirect::to(url.as_str())).into_response(),
        Err(failure) => sign_in.after_failure(&failure.into()).into_response(),
    }
}

async fn finish(
    State(sign_in): State<Arc<SignIn>>,
    Query(reply): Query<Reply>,
    headers: HeaderMap,
) -> Response {
    let cookies = &sign_in.sessions().cookies;
    let name = format!("login-{}", reply.state);
    let attempt = cookies.get::<Attempt>(&headers, &name);
    let Some(attempt) = attempt.filter(|it| it.expires_at_ms > now_ms()) else {
        return sign_in.after_failure(&Failure::Expired).into_response();
    };
    let used = cookies.set(&name, &(), 0, SameSite::Lax);
    match sign_in.new_session(&attempt, reply).await {
        Ok(session) => {
            let console = sign_in.sessions().page(&attempt.page);
            (AppendHeaders([used, session]), console).into_response()
        }
        Err(failure) => {
            // Somebody without a role must be able to try another account.
            let ask_again =
                matches!(failure, Failure::NoRole(_)).then(|| sign_in.sessions().cookie(None));
            let cookies = Vec::from_iter([used].into_iter().chain(ask_again));
            (AppendHeaders(cookies), sign_in.after_failure(&failure)).into_response()
        }
    }
}

async fn sign_out(
    State(sign_in): State<Arc<SignIn>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let sessions = sign_in.sessions();
    if let Some(session) = sessions.of(&headers) {
        sessions.end(&session, &sign_in.node).await?;
        tracing::info!(by = session.identity.name, "a person signed out");
    }
    Ok(([sessions.cookie(None)], Json(())).into_response())
}

impl Sessions {
    /// Gives the address of a route as browsers know it, which a proxy may have put under a path.
    fn address(&self, route: &str) -> String {
        format!("{}{}", self.url, route.trim_start_matches('/'))
    }

    /// Leads to a page of the console. A page is only a fragment, so it cannot name another site.
    fn page(&self, page: &str) -> Redirect {
        let mut url = self.url.clone();
        url.set_fragment(Some(page).filter(|it| !it.is_empty()));
        Redirect::to(url.as_str())
    }
}

impl SignIn {
    fn sessions(&self) -> &Sessions {
        self.logins.sessions.as_ref().expect("these routes exist only with [oidc.console]")
    }

    fn after_failure(&self, failure: &Failure) -> Redirect {
        tracing::warn!("a sign-in failed: {failure}");
        let kind = match failure {
            Failure::Expired => "expired",
            Failure::Denied(_) => "denied",
            Failure::NoRole(_) => "no_role",
            Failure::Login(LoginError::Away(_)) => "away",
            Failure::Login(LoginError::Invalid(_)) => "invalid",
        };
        self.sessions().page(&format!("/runs?sign_in={kind}"))
    }

    async fn to_provider(
        &self,
        page: String,
        headers: &HeaderMap,
    ) -> Result<(SetCookie, Url), LoginError> {
        let sessions = self.sessions();
        let published = self.logins.provider.published(|_| true).await?;
        let mut url = endpoint(&published.metadata.authorization_endpoint)?;
        let state = random_text();
        let expires_at_ms = now_ms() + ATTEMPT_MS;
        let attempt =
            Attempt { nonce: random_text(), verifier: random_text(), page, expires_at_ms };
        let challenge = openssl::sha::sha256(attempt.verifier.as_bytes());
        let scopes = sessions.settings.scopes.as_ref();
        let scopes = scopes.map_or(DEFAULT_SCOPES.to_owned(), |scopes| scopes.join(" "));
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &sessions.settings.client_id)
            .append_pair("redirect_uri", &sessions.address(CALLBACK))
            .append_pair("scope", format!("openid {scopes}").trim_end())
            .append_pair("state", &state)
            .append_pair("nonce", &attempt.nonce)
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge))
            .append_pair("code_challenge_method", "S256")
            // The provider would otherwise let the next person at this browser in as the last.
            .extend_pairs(sessions.has_signed_out(headers).then_some(("prompt", "login")));
        let name = format!("login-{state}");
        Ok((sessions.cookies.set(&name, &attempt, ATTEMPT_MS, SameSite::Lax), url))
    }

    async fn new_session(&self, attempt: &Attempt, reply: Reply) -> Result<SetCookie, Failure> {
        let invalid = |cause: &str| Failure::Login(LoginError::Invalid(cause.to_owned()));
        if reply.iss.is_some_and(|issuer| issuer != self.logins.settings.issuer) {
            return Err(invalid("the reply is from another issuer"));
        }
        let Some(code) = reply.code else {
            return Err(Failure::Denied(one_line(&reply.error.unwrap_or_default(), 80)));
        };
        let claims = self.claims(&code, attempt).await?;
        let identity = self.logins.identity(&claims, now_ms() + self.sessions().lifetime_ms())?;
        if self.logins.caller(&identity).roles.is_empty() {
            return Err(Failure::NoRole(identity.name));
        }
        let session = Session { id: random_text(), identity };
        let cookie = self.sessions().cookie(Some(&session));
        if cookie.1.len() > MAX_COOKIE_BYTES {
            return Err(invalid("the person is in too many of the groups that [oidc] names"));
        }
        tracing::info!(
            by = session.identity.name,
            sub = claims["sub"].as_str(),
            "a person signed in"
        );
        Ok(cookie)
    }

    /// Trades the code for an ID token, and returns what the provider says of the person.
    async fn claims(&self, code: &str, attempt: &Attempt) -> Result<Value, LoginError> {
        let provider = &self.logins.provider;
        let client_id = &self.sessions().settings.client_id;
        let metadata = &provider.published(|_| true).await?.metadata;
        let tokens = provider::json(self.token_request(metadata, code, attempt)?).await;
        let tokens =
            tokens.map_err(|it| LoginError::Invalid(format!("the code gave no token: {it}")))?;
        let claims = provider.verify(tokens["id_token"].as_str().unwrap_or(""), client_id).await?;
        if claims["nonce"] != attempt.nonce || claims.get("azp").is_some_and(|it| it != client_id) {
            return Err(LoginError::Invalid("the ID token is for another sign-in".to_owned()));
        }
        // Many providers leave the groups and the name out of an ID token.
        let has_all = self.logins.groups_in(&claims).is_some()
            && self.logins.identity(&claims, 0).is_ok_and(|it| claims["sub"] != it.name);
        let Some(address) = metadata.userinfo_endpoint.as_ref().filter(|_| !has_all) else {
            return Ok(claims);
        };
        let request = provider.http.get(address);
        let request = request.bearer_auth(tokens["access_token"].as_str().unwrap_or(""));
        let mut all =
            provider::json(request).await.map_err(|it| LoginError::Away(it.to_string()))?;
        if all["sub"] != claims["sub"] {
            return Err(LoginError::Invalid("the user info is of another person".to_owned()));
        }
        claims.as_object().into_iter().flatten().for_each(|(name, it)| all[name] = it.clone());
        Ok(all)
    }

    fn token_request(
        &self,
        metadata: &Metadata,
        code: &str,
        attempt: &Attempt,
    ) -> Result<reqwest::RequestBuilder, LoginError> {
        let sessions = self.sessions();
        let client_id = &sessions.settings.client_id;
        let redirect_uri = sessions.address(CALLBACK);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let mut request = self.logins.provider.http.post(endpoint(&metadata.token_endpoint)?);
        let takes_basic = (metadata.token_endpoint_auth_methods_supported.as_ref())
            .is_none_or(|methods| methods.iter().any(|it| it == "client_secret_basic"));
        match &sessions.client_secret {
            Some(secret) if takes_basic => {
                request = request.basic_auth(form_encoded(client_id), Some(form_encoded(secret)));
            }
            Some(secret) => form.extend([("client_id", &**client_id), ("client_secret", secret)]),
            None => form.push(("client_id", client_id)),
        }
        let body = serde_urlencoded::to_string(form).expect("the fields are text");
        Ok(request.header("content-type", "application/x-www-form-urlencoded").body(body))
    }
}

fn endpoint(address: &Option<String>) -> Result<Url, LoginError> {
    let url = address.as_ref().and_then(|it| Url::parse(it).ok());
    url.ok_or_else(|| LoginError::Invalid("the provider has no authorization code flow".to_owned()))
}

/// RFC 6749 has a client's id and secret escaped like this before they are joined.
fn form_encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn random_text() -> String {
    let mut bytes = [0; 32];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
