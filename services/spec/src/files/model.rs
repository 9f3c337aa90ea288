//! The `[models.NAME]` tables of `belay.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::units::Duration;

/// A language model, and the server that has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// Whose API the server offers.
    pub provider: Provider,
    /// Which of OpenAI's APIs to use. By default it is `responses` at OpenAI's own address, and `chat` elsewhere.
    pub api: Option<OpenaiApi>,
    /// The server's address. By default it is the provider's own hosted API.
    pub base_url: Option<String>,
    /// The server's name for the model.
    pub model: String,
    /// The environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// More headers for each request.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// Secret headers, each with the environment variable that holds its value.
    #[serde(default)]
    pub headers_env: IndexMap<String, String>,
    /// The size of the context window. It is 32,768 by default, and 200,000 for Anthropic.
    pub context_tokens: Option<NonZeroU32>,
    /// The limit for one reply. By default it is a quarter of the context window, and at most 8,192.
    pub max_output_tokens: Option<NonZeroU32>,
    /// The price of a million input tokens, in any one currency.
    pub input_price: Option<f64>,
    /// The price of a million input tokens that are read from the provider's prompt cache. By default it is `input_price`.
    pub cached_input_price: Option<f64>,
    /// The price of a million input tokens that are written to that cache. By default it is `input_price`, and for Anthropic a quarter more.
    pub cache_write_price: Option<f64>,
    /// The price of a million output tokens.
    pub output_price: Option<f64>,
    /// Requests are spaced evenly to keep to this rate, on each worker.
    pub requests_per_minute: Option<NonZeroU32>,
    /// Requests are also spaced to keep to this many tokens, on each worker.
    pub tokens_per_minute: Option<NonZeroU32>,
    /// The time limit for one request, to the end of its reply.
    #[serde(default = "ten_minutes")]
    pub timeout: Duration,
    /// The model that is asked when this one cannot be reached or used.
    pub fallback: Option<String>,
    /// How long a reply is used again for the very same request. It is off by default.
    pub cache: Option<Duration>,
    /// More fields for each request's body, such as temperature.
    #[serde(default)]
    pub options: Map<String, Value>,
}

/// The maker of the API that a model's server offers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// Any server with one of OpenAI's APIs.
    Openai,
    /// Any server with Anthropic's Messages API.
    Anthropic,
}

/// One of OpenAI's two APIs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OpenaiApi {
    /// The Responses API, which OpenAI's reasoning models need for tools.
    Responses,
    /// The chat completions API, which most other servers offer.
    Chat,
}

fn ten_minutes() -> Duration {
    Duration { ms: 600_000 }
}

pub(super) fn default_model() -> String {
    "default".to_owned()
}

impl Model {
    /// Gives the tokens that a prompt and its reply may have together.
    pub fn context_window(&self) -> u32 {
        let usual = if self.provider == Provider::Anthropic { 200_000 } else { 32_768 };
        self.context_tokens.map_or(usual, NonZeroU32::get)
    }

    /// Gives the tokens that one reply may have.
    pub fn longest_reply(&self) -> u32 {
        self.max_output_tokens.map_or((self.context_window() / 4).clamp(1, 8192), NonZeroU32::get)
    }

    /// Lists the environment variables that hold its secrets.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.api_key_env.iter().chain(self.headers_env.values()).map(String::as_str)
    }

    /// Tells whether the cost of a call is known.
    pub fn has_prices(&self) -> bool {
        self.input_price.is_some() && self.output_price.is_some()
    }

    /// Lists the mistakes in these settings, each as a cause and a fix.
    pub fn faults(&self, all: &BTreeMap<String, Self>) -> Vec<(String, String)> {
        let is_web = |url: &String| ["http://", "https://"].iter().any(|s| url.starts_with(s));
        let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_price = |price: &Option<f64>| price.is_none_or(|p| p.is_finite() && p >= 0.0);
        let is_header = |name: &String| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let cache_prices = [self.cached_input_price, self.cache_write_price];
        let rules = [
            (
                self.api.is_none() || self.provider == Provider::Openai,
                "has `api`, which only chooses between OpenAI's APIs",
                "remove `api`",
            ),
            (
                self.headers.keys().chain(self.headers_env.keys()).all(is_header),
                "has a header with an invalid name",
                "use only letters, digits and hyphens",
            ),
            (
                self.headers
                    .values()
                    .all(|it| !it.contains("${") && !it.contains(char::is_control)),
                "has `${…}` or a line break in the value of a header",
                "write the value out, or name its variable in `headers_env`",
            ),
            (
                self.headers_env.values().all(is_name),
                "may have the secret itself in `headers_env`",
                "give the name of the variable that holds it",
            ),
            (
                self.input_price.is_some() || cache_prices.iter().all(Option::is_none),
                "has a price for cached input, and none for other input",
                "give `input_price` and `output_price` too",
            ),
            (
                self.base_url.iter().all(is_web),
                "has a `base_url` that is not a web address",
                "start it with http:// or https://",
            ),
            (
                self.base_url.iter().all(|url| !url.contains("${")),
                "has `${…}` in `base_url`, which would be sent as it stands",
                "write the address out, and name the key's variable in `api_key_env`",
            ),
            (
                self.api_key_env.iter().all(is_name),
                "may have the secret itself in `api_key_env`",
                "give the name of the variable that holds it",
            ),
            (
                self.input_price.is_some() == self.output_price.is_some(),
                "has only one of its prices",
                "give both `input_price` and `output_price`",
            ),
            (
                [self.input_price, self.output_price].iter().chain(&cache_prices).all(is_price),
                "has a price below zero",
                "give the price of a million tokens",
            ),
            (
                self.longest_reply() < self.context_window(),
                "has no room left for a prompt",
                "put `max_output_tokens` below `context_tokens`",
            ),
            (
                ["max_tokens", "max_completion_tokens", "max_output_tokens", "stream"]
                    .iter()
                    .all(|key| !self.options.contains_key(*key)),
                "has an option that Belay sets itself",
                "remove `stream`, and give a reply's length as `max_output_tokens`",
            ),
            (self.timeout.ms > 0, "would always time out", "give a `timeout` above zero"),
            (
                self.fallback.iter().all(|name| all.contains_key(name)),
                "falls back to a model that is not here",
                "add that one, or correct `fallback`",
            ),
        ];
        let broken = rules.into_iter().filter(|(holds, ..)| !holds);
        broken.map(|(_, cause, fix)| (cause.to_owned(), fix.to_owned())).collect()
    }
}

/// Lists a model and then its fallbacks, each once. The list is empty if there is no such model.
pub fn model_chain<'a>(all: &'a BTreeMap<String, Model>, first: &str) -> Vec<(&'a str, &'a Model)> {
    let mut chain: Vec<(&str, &Model)> = Vec::new();
    let mut next = all.get_key_value(first);
    while let Some((name, model)) = next.filter(|(name, _)| chain.iter().all(|c| c.0 != *name)) {
        chain.push((name, model));
        next = model.fallback.as_ref().and_then(|name| all.get_key_value(name));
    }
    chain
}
