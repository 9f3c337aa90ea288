//! The console's sessions. Each is all in its cookie, and the log lists those that were ended early.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::HeaderMap;
use belay_encryption::Keys;
use belay_node::settings::OidcConsole;
use belay_node::{Error, Node};
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::Identity;
use super::cookies::{Cookies, SameSite, SetCookie};

const COOKIE: &str = "session";
const DEFAULT_LIFETIME_MS: Millis = 8 * 3_600_000;
/// After a sign-out, the next sign-in within this time asks for the password again.
const SIGNED_OUT_MS: Millis = 30 * 24 * 3_600_000;
/// A sign-out on another node takes at most this long to be noticed here.
const SIGN_OUTS_FRESH_FOR: Duration = Duration::from_secs(1);

/// The console as a client of the provider, and the sessions of those who have signed in.
pub(crate) struct Sessions {
    pub(super) settings: OidcConsole,
    /// The console's address, which ends with a slash.
    pub url: Url,
    pub(super) client_secret: Option<String>,
    pub(super) cookies: Cookies,
    /// When each session that is in use was last found not to have been ended.
    confirmed: Mutex<HashMap<String, Instant>>,
}

/// One sign-in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Session {
    pub id: String,
    pub identity: Identity,
}

impl Sessions {
    pub(super) fn new(settings: &OidcConsole) -> Result<Self> {
        let variable = |name: &String| {
            let value = std::env::var(name).ok().filter(|it| !it.trim().is_empty());
            value.with_context(|| format!("{name} is not set, and [oidc.console] names it; set it"))
        };
        let keys = Keys::parse(&variable(&settings.cookie_key_env)?).with_context(|| {
            format!(
                "{} holds no key; make one with `openssl rand -hex 32`",
                settings.cookie_key_env
            )
        })?;
        let url = Url::parse(&format!("{}/", settings.url.trim_end_matches('/')))?;
        let client_secret = settings.client_secret_env.as_ref().map(variable).transpose()?;
        Ok(Self {
            settings: settings.clone(),
            client_secret: client_secret.map(|secret| secret.trim().to_owned()),
            cookies: Cookies::new(keys, url.as_str()),
            url,
            confirmed: Mutex::default(),
        })
    }

    pub(super) fn lifetime_ms(&self) -> Millis {
        self.settings.session.map_or(DEFAULT_LIFETIME_MS, |it| it.ms)
    }

    /// Returns the request's session unless it has expired. It may have been ended.
    pub fn of(&self, headers: &HeaderMap) -> Option<Session> {
        let session = self.cookies.get::<Option<Session>>(headers, COOKIE)??;
        (session.identity.expires_at_ms > now_ms()).then_some(session)
    }

    /// Whether the last thing that this browser did was to sign out.
    pub(super) fn has_signed_out(&self, headers: &HeaderMap) -> bool {
        matches!(self.cookies.get::<Option<Session>>(headers, COOKIE), Some(None))
    }

    /// Makes the cookie of a session, or with `None` that of a browser which has signed out.
    pub(super) fn cookie(&self, session: Option<&Session>) -> SetCookie {
        let lifetime_ms = session.map_or(SIGNED_OUT_MS, |_| self.lifetime_ms());
        self.cookies.set(COOKIE, &session, lifetime_ms, SameSite::Strict)
    }

    /// Whether this session was ended, on any node.
    pub async fn has_ended(&self, id: &str, node: &Node) -> Result<bool, Error> {
        let is_fresh = |at: &Instant| at.elapsed() < SIGN_OUTS_FRESH_FOR;
        if self.confirmed().get(id).is_some_and(is_fresh) {
            return Ok(false);
        }
        let asked_at = Instant::now();
        let has_ended = node.has_session_ended(id).await?;
        let mut confirmed = self.confirmed();
        confirmed.retain(|_, at| is_fresh(at));
        confirmed.extend((!has_ended).then(|| (id.to_owned(), asked_at)));
        Ok(has_ended)
    }

    /// Ends a session for good, so that a copy of its cookie is of no use either.
    pub(super) async fn end(&self, session: &Session, node: &Node) -> Result<(), Error> {
        node.end_session(&session.id, session.identity.expires_at_ms).await?;
        self.confirmed().remove(&session.id);
        Ok(())
    }

    fn confirmed(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.confirmed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
