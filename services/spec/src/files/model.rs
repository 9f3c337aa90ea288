//! `[models.NAME]` in `belay.toml`

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::units::Duration;

/// A language model, and the server that has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub provider: Provider,
    /// The provider's own hosted API by default.
    pub base_url: Option<String>,
    /// As the server names it.
    pub model: String,
    /// The variable that holds the key.
    pub api_key_env: Option<String>,
    /// The context window. 32,768 by default, and 200,000 for Anthropic.
    pub context_tokens: Option<NonZeroU32>,
    /// Of one reply. By default a quarter of the context window, and at most 8,192.
    pub max_output_tokens: Option<NonZeroU32>,
    /// For a million input tokens, in any one currency.
    pub input_price: Option<f64>,
    /// For a million output tokens.
    pub output_price: Option<f64>,
    /// Requests are spaced evenly to keep to this, on each worker.
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU32>,
    /// For one request.
    #[serde(default = "ten_minutes")]
    pub timeout: Duration,
    /// The model that is asked when this one cannot be reached or used.
    pub fallback: Option<String>,
    /// How long a reply is used again for the very same request. Off by default.
    pub cache: Option<Duration>,
    /// More fields for each request's body, such as temperature.
    #[serde(default)]
    pub options: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// Any server with OpenAI's chat completions.
    Openai,
    Anthropic,
}

fn ten_minutes() -> Duration {
    Duration { ms: 600_000 }
}

pub(super) fn default_model() -> String {
    "default".to_owned()
}

impl Model {
    pub fn context_window(&self) -> u32 {
        let usual = if self.provider == Provider::Anthropic { 200_000 } else { 32_768 };
        self.context_tokens.map_or(usual, NonZeroU32::get)
    }

    pub fn longest_reply(&self) -> u32 {
        self.max_output_tokens.map_or((self.context_window() / 4).clamp(1, 8192), NonZeroU32::get)
    }

    pub fn has_prices(&self) -> bool {
        self.input_price.is_some() && self.output_price.is_some()
    }

    /// Each as a cause and a fix.
    pub fn faults(&self, all: &BTreeMap<String, Self>) -> Vec<(String, String)> {
        let is_web = |url: &String| ["http://", "https://"].iter().any(|s| url.starts_with(s));
        let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_price = |price: &Option<f64>| price.is_none_or(|p| p.is_finite() && p >= 0.0);
        let rules = [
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
                is_price(&self.input_price) && is_price(&self.output_price),
                "has a price below zero",
                "give the price of a million tokens",
            ),
            (
                self.longest_reply() < self.context_window(),
                "has no room left for a prompt",
                "put `max_output_tokens` below `context_tokens`",
            ),
            (
                ["max_tokens", "max_completion_tokens", "stream"]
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

/// A model and then its fallbacks, each once. Empty if there is no such model.
pub fn model_chain<'a>(all: &'a BTreeMap<String, Model>, first: &str) -> Vec<(&'a str, &'a Model)> {
    let mut chain: Vec<(&str, &Model)> = Vec::new();
    let mut next = all.get_key_value(first);
    while let Some((name, model)) = next.filter(|(name, _)| chain.iter().all(|c| c.0 != *name)) {
        chain.push((name, model));
        next = model.fallback.as_ref().and_then(|name| all.get_key_value(name));
    }
    chain
}
