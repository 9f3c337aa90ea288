//! What a request shows to prove who sends it: a token of the file, an access token, or a session.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, header};
use belay_node::Node;
use belay_orchestrator::now_ms;
use belay_protocol::Millis;

use super::caller::Caller;
use super::oidc::{LoginError, Logins};
use super::tokens::{TOKEN_VARIABLE, Tokens};

/// The status and the message with which a request is turned away.
pub(super) type Rejection = (StatusCode, String);

/// All the ways in which this server knows callers.
pub(super) struct Credentials {
    pub tokens: Tokens,
    pub logins: Option<Arc<Logins>>,
    /// The node whose log has the sessions that were ended. Without it, no session is taken.
    pub node: Option<Arc<Node>>,
}

/// A caller, with what is needed to tell whether they are still who they were.
pub(super) struct Proof {
    pub caller: Arc<Caller>,
    kind: Kind,
}

enum Kind {
    Token(blake3::Hash),
    AccessToken { expires_at_ms: Millis },
    Session { id: String, expires_at_ms: Millis },
}

impl Credentials {
    /// Finds out who sends a request. Its cookie counts only with `takes_cookie`.
    pub async fn identify(
        &self,
        headers: &HeaderMap,
        takes_cookie: bool,
    ) -> Result<Proof, Rejection> {
        let proof = match bearer(headers) {
            Some(secret) => self.by_token(secret).await?,
            None if takes_cookie => self.by_cookie(headers).await?,
            None => None,
        };
        proof.ok_or_else(|| {
            let advice = format!("send it as `Authorization: Bearer …`, or set {TOKEN_VARIABLE}");
            (StatusCode::UNAUTHORIZED, format!("the token is missing or unknown; {advice}"))
        })
    }

    async fn by_token(&self, secret: &str) -> Result<Option<Proof>, Rejection> {
        let hash = blake3::hash(secret.as_bytes());
        if let Some(caller) = self.tokens.holder(&hash) {
            return Ok(Some(Proof { caller, kind: Kind::Token(hash) }));
        }
        let Some(logins) = &self.logins else { return Ok(None) };
        match logins.access_token(secret).await.transpose() {
            Ok(identity) => Ok(identity.map(|identity| Proof {
                caller: Arc::new(logins.caller(&identity)),
                kind: Kind::AccessToken { expires_at_ms: identity.expires_at_ms },
            })),
            Err(LoginError::Invalid(cause)) => Err((StatusCode::UNAUTHORIZED, cause)),
            Err(away) => Err((StatusCode::SERVICE_UNAVAILABLE, away.to_string())),
        }
    }

    async fn by_cookie(&self, headers: &HeaderMap) -> Result<Option<Proof>, Rejection> {
        let Some(logins) = &self.logins else { return Ok(None) };
        let Some(session) = logins.sessions.as_ref().and_then(|it| it.of(headers)) else {
            return Ok(None);
        };
        let caller = Arc::new(logins.caller(&session.identity));
        // Without a role the person must be able to sign in as somebody else.
        let is_over = caller.roles.is_empty() || self.has_ended(&session.id).await?;
        let kind = Kind::Session { id: session.id, expires_at_ms: session.identity.expires_at_ms };
        Ok((!is_over).then_some(Proof { caller, kind }))
    }

    async fn has_ended(&self, session: &str) -> Result<bool, Rejection> {
        let sessions = self.logins.as_ref().and_then(|it| it.sessions.as_ref());
        let Some((sessions, node)) = sessions.zip(self.node.as_ref()) else { return Ok(true) };
        let has_ended = sessions.has_ended(session, node).await;
        has_ended.map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string()))
    }

    /// Whether a token has been removed or given other rights, or a session has been ended.
    pub async fn is_revoked(&self, proof: &Proof) -> bool {
        match &proof.kind {
            Kind::Token(hash) => self.tokens.holder(hash).is_none_or(|it| it != proof.caller),
            Kind::AccessToken { .. } => false,
            Kind::Session { id, .. } => self.has_ended(id).await == Ok(true),
        }
    }
}

impl Proof {
    pub fn has_expired(&self) -> bool {
        match self.kind {
            Kind::Token(_) => false,
            Kind::AccessToken { expires_at_ms } | Kind::Session { expires_at_ms, .. } => {
                expires_at_ms <= now_ms()
            }
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}
