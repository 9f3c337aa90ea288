//! The provider's metadata and keys, and the tokens that it has signed.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use belay_bridges::root_cause;
use belay_node::settings::{Oidc, is_private};
use belay_protocol::text::one_line;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use reqwest::{RequestBuilder, Url};
use serde::Deserialize;
use serde_json::Value;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// Keys are fetched again after this time, so a key that is withdrawn stops working.
const KEYS_FRESH_FOR: Duration = Duration::from_secs(300);
/// While the provider is away, its last keys are trusted for this long.
const KEYS_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a token with an unknown key, so that leads to no more than one fetch in this time.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
/// After a fetch has failed, requests whose key is known wait for no other in this time.
const RETRY_PAUSE: Duration = Duration::from_secs(30);
pub(super) const CLOCK_SKEW_SECONDS: u64 = 30;

/// Why the provider does not vouch for a caller.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginError {
    #[error("{0}")]
    Invalid(String),
    #[error("the login provider cannot be reached ({0}); try again")]
    Away(String),
}

/// A client of the provider.
pub(super) struct Provider {
    issuer: String,
    pub http: reqwest::Client,
    cache: Mutex<Cache>,
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Cache {
    published: Option<Arc<Published>>,
    /// When the last fetch ended, and why it failed if it did.
    last_fetch: Option<(Instant, Option<String>)>,
}

/// What the provider says of itself.
pub(super) struct Published {
    pub metadata: Metadata,
    keys: Vec<Key>,
    fetched_at: Instant,
}

/// The parts of its discovery document that Belay uses.
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

struct Key {
    /// The key as the provider wrote it.
    fields: Value,
    public: DecodingKey,
}

impl Provider {
    /// Asks the provider nothing yet, so that a server can start while it is away.
    pub fn new(settings: &Oidc, project: &Path) -> Result<Self> {
        super::signatures::install();
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        if settings.issuer.starts_with("http:") {
            http = http.no_proxy();
        }
        if let Some(file) = &settings.ca_file {
            let certificates = crate::tls::read_authorities(&project.join(file));
            http = http.tls_certs_merge(certificates.context("`ca_file` under [oidc]")?);
        }
        let issuer = settings.issuer.clone();
        Ok(Self {
            issuer,
            http: http.build()?,
            cache: Mutex::default(),
            fetching: Default::default(),
        })
    }

    /// Returns the claims of a token that the provider has signed for this audience.
    pub async fn verify(&self, token: &str, audience: &str) -> Result<Value, LoginError> {
        let invalid = |cause: &str| LoginError::Invalid(format!("the token {cause}"));
        let unchecked = jsonwebtoken::dangerous::insecure_decode::<Value>(token)
            .map_err(|_| invalid("is not a signed JWT"))?;
        let header = unchecked.header;
        if unchecked.claims["iss"] != self.issuer {
            return Err(invalid("is from another issuer"));
        }
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(invalid("is signed with a shared secret, and needs a public key"));
        }
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.validate_nbf = true;
        rules.leeway = CLOCK_SKEW_SECONDS;

        let published = self.published(|it| it.keys.iter().any(|key| key.fits(&header))).await?;
        let keys = published.keys.iter().filter(|key| key.fits(&header));
        let verdict = keys
            .map(|key| jsonwebtoken::decode::<Value>(token, &key.public, &rules))
            .find(|it| !it.as_ref().is_err_and(|it| *it.kind() == ErrorKind::InvalidSignature));
        let verdict = verdict.ok_or_else(|| invalid("is not signed by a key of the provider"))?;
        verdict.map(|it| it.claims).map_err(|cause| match cause.kind() {
            ErrorKind::ExpiredSignature => invalid("has expired; get a new one"),
            ErrorKind::ImmatureSignature => invalid("is not valid yet; check the clocks"),
            ErrorKind::InvalidAudience => invalid(&format!("is not for the audience `{audience}`")),
            _ => invalid(&format!("cannot be used: {cause}")),
        })
    }

    /// Returns what the provider has published, and fetches that if it is old or not enough.
    pub async fn published(
        &self,
        is_enough: impl Fn(&Published) -> bool,
    ) -> Result<Arc<Published>, LoginError> {
        let asked_at = Instant::now();
        let usable = |cache: &Cache| {
            cache
                .published
                .clone()
                .filter(|it| it.fetched_at.elapsed() < KEYS_KEPT_FOR && is_enough(it))
        };
        let cache = self.cached();
        let _turn = match (usable(&cache), self.fetching.try_lock()) {
            (Some(known), Err(_)) => return Ok(known),
            (Some(known), _) if !cache.is_due() => return Ok(known),
            (_, Ok(turn)) => turn,
            (None, Err(_)) => self.fetching.lock().await,
        };
        let last_at = self.cached().last_fetch.map(|(at, _)| at);
        if last_at.is_none_or(|at| at < asked_at) {
            tokio::time::sleep_until(last_at.map_or(asked_at, |at| at + FETCH_PAUSE).into()).await;
            self.refresh().await;
        }
        let cache = self.cached();
        match (usable(&cache), cache.last_fetch.and_then(|(_, failure)| failure)) {
            (Some(known), _) => Ok(known),
            (None, Some(failure)) => Err(LoginError::Away(failure)),
            (None, None) => cache.published.ok_or_else(|| LoginError::Away("no answer".to_owned())),
        }
    }

    fn cached(&self) -> Cache {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn refresh(&self) {
        let fetched = self.fetch().await.map_err(|cause| format!("{cause:#}"));
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let failure = fetched.as_ref().err().cloned();
        if failure.is_some() && cache.last_fetch.as_ref().is_none_or(|(_, last)| *last != failure) {
            tracing::warn!(cause = failure, "the login provider's keys cannot be fetched");
        }
        cache.published = fetched.ok().map(Arc::new).or(cache.published.take());
        cache.last_fetch = Some((Instant::now(), failure));
    }

    async fn fetch(&self) -> Result<Published> {
        let base = self.issuer.trim_end_matches('/');
        let document = json(self.http.get(format!("{base}/.well-known/openid-configuration")));
        let metadata: Metadata = serde_json::from_value(document.await?)?;
        ensure!(
            metadata.issuer == self.issuer,
            "it calls itself `{}`; write exactly that as `issuer`",
            one_line(&metadata.issuer, 200)
        );
        let Metadata { authorization_endpoint, token_endpoint, userinfo_endpoint, .. } = &metadata;
        let others = [authorization_endpoint, token_endpoint, userinfo_endpoint];
        let addresses = others.into_iter().flatten().chain([&metadata.jwks_uri]);
        for address in addresses {
            let is_safe = Url::parse(address).is_ok_and(|it| is_private(&it));
            ensure!(is_safe, "its endpoint {} is not https", one_line(address, 200));
        }
        let set = json(self.http.get(&metadata.jwks_uri)).await?;
        let keys = set["keys"].as_array().context("its key set has no `keys`")?;
        let keys = keys.iter().filter_map(Key::read).collect();
        Ok(Published { metadata, keys, fetched_at: Instant::now() })
    }
}

impl Cache {
    fn is_due(&self) -> bool {
        self.published.as_ref().is_none_or(|it| it.fetched_at.elapsed() >= KEYS_FRESH_FOR)
            && self.last_fetch.as_ref().is_none_or(|(at, _)| at.elapsed() >= RETRY_PAUSE)
    }
}

impl Key {
    /// A set may also hold keys for encryption, and of kinds that Belay does not know.
    fn read(fields: &Value) -> Option<Self> {
        let public = DecodingKey::from_jwk(&Jwk::deserialize(fields).ok()?).ok()?;
        let is_for_signatures = fields.get("use").is_none_or(|it| it == "sig");
        is_for_signatures.then(|| Self { fields: fields.clone(), public })
    }

    fn fits(&self, header: &Header) -> bool {
        self.public.family() == header.alg.family()
            && header.kid.as_ref().is_none_or(|id| self.fields["kid"] == **id)
            && self.fields.get("alg").is_none_or(|it| *it == serde_json::json!(header.alg))
    }
}

/// Sends a request to the provider, and reads its answer.
pub(super) async fn json(request: RequestBuilder) -> Result<Value> {
    let failed = |error| anyhow!(root_cause(error));
    let mut response = request.header("accept", "application/json").send().await.map_err(failed)?;
    let mut bytes = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(failed)? {
        bytes.extend(piece);
        ensure!(bytes.len() <= MAX_REPLY_BYTES, "its answer is over {MAX_REPLY_BYTES} bytes");
    }
    let body = serde_json::from_slice::<Value>(&bytes).ok();
    let code = body.as_ref().and_then(|it| it["error"].as_str()).unwrap_or("");
    ensure!(
        response.status().is_success(),
        "it answered {} {}",
        response.status(),
        one_line(code, 80)
    );
    body.context("its answer is not JSON")
}
