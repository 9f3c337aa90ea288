//! Logs in with OAUTHBEARER, by OAuth's grant of client credentials.
//!
//! librdkafka can fetch such tokens only if it is built with libcurl, and would then fetch one for
//! each client. Here one thread fetches them, and gives each to all the clients of the process.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, Once, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use serde::Deserialize;
use serde_json::Value;

use crate::web::{self, Endpoint};
use crate::{REQUEST_TIMEOUT, lock};

/// librdkafka's own names for the settings of this login.
pub(crate) const METHOD: &str = "sasl.oauthbearer.method";
pub(crate) const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
pub(crate) const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub(crate) const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub(crate) const SCOPE: &str = "sasl.oauthbearer.scope";
pub(crate) const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const CA_FILE: &str = "https.ca.location";

const CHECK_EVERY: Duration = Duration::from_millis(250);
const RETRY_MS: Millis = 2000;
/// How long a token is taken to last if neither the endpoint nor the token says.
const ASSUMED_LIFE_MS: Millis = 300_000;

/// Keeps the clients of a process supplied with tokens. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct TokenSource(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    /// The names and values of the SASL extensions, in turn.
    extensions: Vec<CString>,
    started: Once,
    state: Mutex<State>,
    fetched: Condvar,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    problem: Option<String>,
    clients: HashMap<usize, ClientPointer>,
}

struct Token {
    value: CString,
    expires_at_ms: Millis,
}

struct ClientPointer(*mut RDKafka);

// SAFETY: librdkafka allows a token to be set from any thread.
unsafe impl Send for ClientPointer {}

/// Supplies one client until it is dropped.
pub(crate) struct Subscription {
    source: Arc<Shared>,
    address: usize,
}

impl TokenSource {
    /// Takes the properties of this login out of librdkafka's, if they ask for it.
    pub fn take_from(
        properties: &mut Vec<(String, String)>,
        project: &Path,
    ) -> Result<Option<Self>> {
        if !properties.iter().any(|(name, it)| name == METHOD && it.eq_ignore_ascii_case("oidc")) {
            return Ok(None);
        }
        let known = [METHOD, TOKEN_URL, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE];
        let mut own: BTreeMap<_, _> =
            properties.extract_if(.., |(name, _)| known.contains(&name.as_str())).collect();
        let mut required =
            |name| own.remove(name).with_context(|| format!("OAUTHBEARER needs `{name}`"));
        let url = web::parse_url(&required(TOKEN_URL)?).context("the token endpoint")?;
        let client_id = required(CLIENT_ID)?;
        let client_secret = required(CLIENT_SECRET)?;
        let authorities = own.get(CA_FILE).map(|file| web::read_authorities(&project.join(file)));
        let authorities = authorities.transpose().context("`https.ca.location` cannot be read")?;
        let pairs = own.get(EXTENSIONS).into_iter().flat_map(|list| list.split(','));
        let parts = pairs.filter_map(|pair| pair.split_once('=')).flat_map(<[&str; 2]>::from);
        Ok(Some(Self(Arc::new(Shared {
            endpoint: Endpoint { url, authorities, identity: None },
            client_id,
            client_secret,
            scope: own.get(SCOPE).cloned(),
            extensions: parts.map(|part| CString::new(part.trim())).collect::<Result<_, _>>()?,
            started: Once::new(),
            state: Mutex::default(),
            fetched: Condvar::new(),
        }))))
    }

    /// Says why there is no token, once the first request for one has ended.
    pub fn problem(&self) -> Option<String> {
        self.start();
        let is_first = |state: &mut State| state.token.is_none() && state.problem.is_none();
        drop(self.0.fetched.wait_timeout_while(lock(&self.0.state), REQUEST_TIMEOUT, is_first));
        let state = lock(&self.0.state);
        let is_valid = state.token.as_ref().is_some_and(|token| token.expires_at_ms > now_ms());
        state.problem.clone().filter(|_| !is_valid)
    }

    /// Gives a client the present token, and each later one.
    ///
    /// # Safety
    ///
    /// The client must outlive the subscription.
    pub unsafe fn subscribe(&self, client: *mut RDKafka) -> Subscription {
        self.start();
        let mut state = lock(&self.0.state);
        let pointer = ClientPointer(client);
        state.token.iter().for_each(|token| self.0.give(token, &pointer));
        state.clients.insert(client.addr(), pointer);
        Subscription { source: self.0.clone(), address: client.addr() }
    }

    fn start(&self) {
        self.0.started.call_once(|| {
            let source = Arc::downgrade(&self.0);
            std::thread::spawn(move || keep_fresh(&source));
        });
    }
}

/// Fetches a new token when half of the last one's life is over, until nobody uses the source.
fn keep_fresh(source: &Weak<Shared>) {
    let mut due_ms = 0;
    while let Some(source) = source.upgrade() {
        if now_ms() >= due_ms {
            let fetched = source.fetch();
            let mut state = lock(&source.state);
            match fetched {
                Ok(token) => {
                    due_ms = now_ms().midpoint(token.expires_at_ms);
                    state.clients.values().for_each(|client| source.give(&token, client));
                    state.token = Some(token);
                    state.problem = None;
                }
                Err(cause) => {
                    due_ms = now_ms() + RETRY_MS;
                    let problem = format!("the token endpoint gave no token: {cause:#}");
                    if state.problem.replace(problem.clone()).is_none() && state.token.is_some() {
                        tracing::error!("Kafka's login will expire, as {problem}");
                    }
                }
            }
            source.fetched.notify_all();
        }
        drop(source);
        std::thread::sleep(CHECK_EVERY);
    }
}

impl Shared {
    fn fetch(&self) -> Result<Token> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Reply {
            access_token: String,
            expires_in: Value,
            error: String,
        }
        let scope = self.scope.iter().map(|scope| ("scope", scope.as_str()));
        let form: Vec<_> =
            [("grant_type", "client_credentials")].into_iter().chain(scope).collect();
        let request = (self.endpoint.client()?.post(self.endpoint.url.clone()))
            .basic_auth(&self.client_id, Some(&self.client_secret))
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json")
            .body(serde_urlencoded::to_string(form)?);
        let (status, body) = web::exchange(request)?;
        let reply: Reply = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() || reply.access_token.is_empty() {
            bail!("it answered {status} {:.100}", reply.error);
        }
        // Some endpoints give the number as text.
        let seconds = reply.expires_in.to_string().trim_matches('"').parse::<u32>().ok();
        let by_reply = seconds.map(|seconds| now_ms() + Millis::from(seconds) * 1000);
        let expires_at_ms = by_reply.or_else(|| expiry_claim(&reply.access_token));
        let expires_at_ms = expires_at_ms.unwrap_or(now_ms() + ASSUMED_LIFE_MS);
        ensure!(expires_at_ms > now_ms(), "its token has expired already; check the clocks");
        Ok(Token { value: CString::new(reply.access_token)?, expires_at_ms })
    }

    /// The caller must hold the state's lock, which keeps the client alive.
    fn give(&self, token: &Token, client: &ClientPointer) {
        let mut extensions: Vec<_> = self.extensions.iter().map(|it| it.as_ptr()).collect();
        let mut error_text: [c_char; 256] = [0; 256];
        // SAFETY: the client is subscribed, and so alive. librdkafka copies all the texts.
        let outcome = unsafe {
            rd_kafka_oauthbearer_set_token(
                client.0,
                token.value.as_ptr(),
                token.expires_at_ms,
                c"belay".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                error_text.as_mut_ptr(),
                error_text.len(),
            )
        };
        if outcome != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            tracing::error!("the Kafka client refuses the token or its `extensions`: {outcome:?}");
        }
    }
}

/// Reads when a JSON Web Token expires.
fn expiry_claim(token: &str) -> Option<Millis> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?.checked_mul(1000)
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.source.state).clients.remove(&self.address);
    }
}
