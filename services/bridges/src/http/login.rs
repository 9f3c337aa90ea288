//! Logs in to a service, with a password or with OAuth client credentials (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use belay_protocol::Code;
use belay_protocol::text::MASK;
use belay_spec::{ClientCredentials, CredentialsPlace, HttpAuth};
use jiff::Timestamp;
use reqwest::Client;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use tokio::sync::Mutex;

use super::request::with_form;
use crate::calls::Answer;
use crate::web::{self, Response, percent_encode};

/// A token is renewed once this share of its life has passed, so that none expires on its way.
const USABLE_LIFE: f64 = 0.9;

pub(super) enum Login {
    Basic(Authorization),
    OAuth(Box<TokenSource>),
}

/// The value of one request's `Authorization` header.
#[derive(Clone)]
pub(super) struct Authorization {
    pub header: HeaderValue,
    credential: String,
    /// Whether it is a token that was issued for an earlier call.
    pub is_reused: bool,
}

/// Fetches access tokens, and keeps the latest in memory.
pub(super) struct TokenSource {
    client: Client,
    settings: ClientCredentials,
    client_id: String,
    client_secret: String,
    /// The lock is held through a fetch, so that calls in flight share one token.
    token: Mutex<Option<Token>>,
}

struct Token {
    authorization: Authorization,
    usable_until: Option<Instant>,
}

impl Login {
    /// Reads the login's secrets from the environment. The error says which variable to set.
    pub fn new(auth: &HttpAuth) -> Result<Self, String> {
        if let Some(oauth) = &auth.oauth {
            return Ok(Self::OAuth(Box::new(TokenSource {
                client: web::client_for(&oauth.token_url)?,
                client_id: written_or_read(&oauth.client_id, &oauth.client_id_env)?,
                client_secret: read(&oauth.client_secret_env)?,
                settings: oauth.clone(),
                token: Mutex::default(),
            })));
        }
        let basic = auth.basic.as_ref().ok_or("`auth` names no login")?;
        let username = written_or_read(&basic.username, &basic.username_env)?;
        let password = written_or_read(&None, &basic.password_env)?;
        Authorization::basic(&username, &password).map(Self::Basic)
    }

    /// Returns what to log in with, which is never a token that has just been `refused`.
    pub async fn authorization(
        &self,
        refused: Option<&Authorization>,
    ) -> Result<Authorization, Answer> {
        let source = match self {
            Self::Basic(authorization) => return Ok(authorization.clone()),
            Self::OAuth(source) => source,
        };
        let mut latest = source.token.lock().await;
        let usable = latest.take().filter(|token| {
            token.usable_until.is_none_or(|until| Instant::now() < until)
                && refused.is_none_or(|it| it.credential != token.authorization.credential)
        });
        let is_reused = usable.is_some();
        let token = match usable {
            Some(token) => token,
            None => source.fetch().await?,
        };
        Ok(Authorization { is_reused, ..latest.insert(token).authorization.clone() })
    }
}

impl Authorization {
    fn new(scheme: &str, credential: String) -> Result<Self, String> {
        let header = HeaderValue::try_from(format!("{scheme} {credential}"));
        let mut header = header.map_err(|_| "the token cannot be sent in a header")?;
        header.set_sensitive(true);
        Ok(Self { header, credential, is_reused: false })
    }

    fn basic(username: &str, password: &str) -> Result<Self, String> {
        Self::new("Basic", STANDARD.encode(format!("{username}:{password}")))
    }

    /// Masks the credential in a refusal, since servers quote one that is wrong.
    pub fn mask_in(&self, response: &mut Response) {
        let text = String::from_utf8_lossy(&response.body);
        let as_some_json_has_it = self.credential.replace('/', "\\/");
        response.body =
            text.replace(&self.credential, MASK).replace(&as_some_json_has_it, MASK).into();
    }
}

impl TokenSource {
    /// A failure here means that the call itself has not started.
    async fn fetch(&self) -> Result<Token, Answer> {
        let failed = |cause: String| {
            Answer::not_started(Code::Crashed, &format!("`token_url` gave no token: {cause}"))
        };
        let asked_at = Instant::now();
        let response = self.ask().await.map_err(failed)?;
        if !response.status.is_success() {
            let pause = web::retry_after(&response.headers, Timestamp::now());
            let cause = format!("HTTP {}: {}", response.status, response.quoted());
            return Err(failed(cause).retried_after(pause));
        }
        let reply = response.json();
        let token = reply["access_token"].as_str().filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| failed("its reply has no `access_token`".to_owned()))?;
        // Some servers give the seconds as text.
        let life = &reply["expires_in"];
        let seconds = life.as_f64().or_else(|| life.as_str()?.parse().ok());
        let usable = seconds.and_then(|it| Duration::try_from_secs_f64(it * USABLE_LIFE).ok());
        Ok(Token {
            authorization: Authorization::new("Bearer", token.to_owned()).map_err(failed)?,
            usable_until: usable.and_then(|usable| asked_at.checked_add(usable)),
        })
    }

    async fn ask(&self) -> Result<Response, String> {
        let ClientCredentials { token_url, scope, params, credentials_in, .. } = &self.settings;
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(scope.as_deref().map(|scope| ("scope", scope)));
        fields.extend(params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let mut request = self.client.post(token_url).header(ACCEPT, "application/json");
        // Section 2.3.1 has both parts escaped as in a form, before they are joined.
        let [id, secret] = [&self.client_id, &self.client_secret].map(|it| percent_encode(it));
        let basic = Authorization::basic(&id, &secret)?;
        match credentials_in {
            CredentialsPlace::Header => request = request.header(AUTHORIZATION, &basic.header),
            CredentialsPlace::Body => fields
                .extend([("client_id", &*self.client_id), ("client_secret", &*self.client_secret)]),
        }
        let mut response = web::send(with_form(request, fields.into_iter())).await?;
        if !response.status.is_success() {
            basic.mask_in(&mut response);
            response.body = String::from_utf8_lossy(&response.body).replace(&secret, MASK).into();
        }
        Ok(response)
    }
}

fn written_or_read(written: &Option<String>, variable: &Option<String>) -> Result<String, String> {
    variable.as_deref().map_or_else(|| Ok(written.clone().unwrap_or_default()), read)
}

/// A secret that comes from a file often ends with a line break, which is no part of it.
fn read(variable: &str) -> Result<String, String> {
    match std::env::var(variable).unwrap_or_default().trim_end_matches(['\r', '\n']) {
        "" => Err(format!("set {variable} where Belay runs, for the contract's `auth`")),
        value => Ok(value.to_owned()),
    }
}
