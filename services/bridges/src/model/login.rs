//! The headers with which a request proves who sends it.

use belay_protocol::text::MASK;
use belay_spec::{Model, Provider};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::web;

const ANTHROPIC_VERSION: &str = "2023-06-01";
const AZURE_DOMAINS: [&str; 4] = [".azure.com", ".azure.us", ".azure.cn", ".azure-api.net"];
/// Every JSON Web Token starts so, and Azure takes one only as a bearer token.
const TOKEN_START: &str = "eyJ";

/// A model's headers, with its secrets read from the environment.
pub(super) struct Login {
    pub headers: HeaderMap,
    key: Option<String>,
}

impl Login {
    /// The error says which variable to set.
    pub fn of(model: &Model, url: &str) -> Result<Self, String> {
        let read = |variable: &String| match std::env::var(variable).unwrap_or_default().trim() {
            "" => Err(format!("has no key; set {variable} where Belay runs")),
            key => Ok(key.to_owned()),
        };
        let key = model.api_key_env.as_ref().map(read).transpose()?;
        let mut written = Vec::from_iter(key.as_deref().map(|key| key_header(model, url, key)));
        if model.provider == Provider::Anthropic {
            written.push(("anthropic-version", ANTHROPIC_VERSION.to_owned()));
        }
        written.extend(model.headers.iter().map(|(name, value)| (name.as_str(), value.clone())));
        let mut headers = HeaderMap::new();
        for (name, value) in written {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or(format!("has an invalid value for header {name}"))?;
            headers.insert(name, value);
        }
        let secret = web::secret_headers(&model.headers_env);
        headers.extend(secret.map_err(|fix| format!("lacks a header; {fix}"))?);
        Ok(Self { headers, key })
    }

    /// Masks the key, which servers quote back when it is wrong.
    pub fn mask(&self, message: String) -> String {
        self.key.iter().fold(message, |message, key| message.replace(key, MASK))
    }
}

fn key_header(model: &Model, url: &str, key: &str) -> (&'static str, String) {
    match model.provider {
        Provider::Anthropic => ("x-api-key", key.to_owned()),
        Provider::Openai if is_azure(url) && !key.starts_with(TOKEN_START) => {
            ("api-key", key.to_owned())
        }
        Provider::Openai => ("authorization", format!("Bearer {key}")),
    }
}

/// Behind a gateway, only the form of the address shows that it leads to Azure.
fn is_azure(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return false };
    url.host_str().is_some_and(|host| AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain)))
        || url.path().contains("/openai/deployments/")
        || url.query_pairs().any(|(name, _)| name == "api-version")
}
