//! One configured model: its requests, its pace, and what its replies cost.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use belay_protocol::{BudgetLeft, Code, Json, ModelUsage};
use belay_spec::chat::{BYTES_PER_TOKEN, End, Prompt, Reply};
use belay_spec::{Model, Provider};
use serde_json::{Value, json};

use super::cache::Cache;
use super::pace::Pace;
use super::refusal::{self, Refusal};
use super::{Exchange, Parsed, anthropic, openai};
use crate::numbers::drop_rounded_arguments;
use crate::web::{self, Response};

/// What the contract of a turn allows.
const MAX_CALLS: usize = 128;
const SHORTEST_REPLY: u32 = 2048;

pub(super) struct Endpoint {
    name: String,
    model: Model,
    url: String,
    client: reqwest::Client,
    pace: Pace,
    cache: Option<Cache>,
    dialect: Mutex<Dialect>,
}

/// What servers differ in. Each starts as most want it, and changes when a server objects.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Dialect {
    pub wants_max_completion_tokens: bool,
    /// The schema is in the instructions too, so nothing is lost but the guarantee.
    pub refuses_output_schema: bool,
    pub reply_tokens_max: Option<u32>,
}

impl Endpoint {
    pub fn new(name: &str, model: Model, folder: &Path) -> Result<Self, String> {
        let url = match model.provider {
            Provider::Openai => openai::url(model.base_url.as_deref()),
            Provider::Anthropic => anthropic::url(model.base_url.as_deref()),
        };
        Ok(Self {
            name: name.to_owned(),
            client: web::client_for(&url)?,
            pace: Pace::new(folder.join(format!("{name}.pace")), &model),
            cache: model.cache.map(|keep| Cache::open(folder, name, keep)),
            dialect: Mutex::default(),
            url,
            model,
        })
    }

    pub fn is_resting(&self) -> bool {
        self.pace.is_resting()
    }

    pub async fn ask(
        &self,
        prompt: &Prompt,
        budget: BudgetLeft,
        is_good: &impl Fn(&Reply) -> bool,
    ) -> Exchange {
        // Without the budget, which differs from run to run and changes no complete reply.
        let key = json!([self.url, self.body(prompt, 0, Dialect::default())]);
        if let Some(reply) = self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            return Exchange { reply: Ok(reply), spend: None };
        }
        let prompt_tokens = (key.to_string().len() / BYTES_PER_TOKEN) as u64;
        let parsed = match self.request(prompt, budget, prompt_tokens).await {
            Ok(parsed) => parsed,
            Err((code, cause)) => {
                return Exchange {
                    reply: Err((code, format!("model `{}` {cause}", self.name))),
                    spend: None,
                };
            }
        };
        let spend = (parsed.reply.end != End::Overflow).then(|| self.spend(&parsed, prompt_tokens));
        if let Some(ModelUsage { input_tokens, output_tokens, .. }) = spend {
            self.pace
                .correct(i64::from(input_tokens) + i64::from(output_tokens) - prompt_tokens as i64);
        }
        if let Some(reason) = parsed.refusal {
            let cause = format!("model `{}` declined to answer: {reason}", self.name);
            return Exchange { reply: Err((Code::ModelRefused, cause)), spend };
        }
        let prompt_tokens_max = Some(self.model.context_window() - self.model.longest_reply());
        let mut reply = Reply { model: self.name.clone(), prompt_tokens_max, ..parsed.reply };
        if reply.calls.len() > MAX_CALLS {
            reply.calls.truncate(MAX_CALLS);
            reply.end = End::Truncated;
        }
        for call in reply.calls.iter_mut().filter(|call| is_too_deep(&call.arguments)) {
            call.arguments = format!("(nested too deeply) {}", call.arguments).into();
        }
        let is_whole =
            reply.end == End::Complete && !(reply.text.is_empty() && reply.calls.is_empty());
        if let Some(cache) = self.cache.as_ref().filter(|_| is_whole && is_good(&reply)) {
            cache.put(&key, &reply);
        }
        Exchange { reply: Ok(reply), spend }
    }

    async fn request(
        &self,
        prompt: &Prompt,
        budget: BudgetLeft,
        prompt_tokens: u64,
    ) -> Result<Parsed, (Code, String)> {
        let known = || self.dialect.lock().unwrap_or_else(PoisonError::into_inner);
        let mut dialect = *known();
        let key = self.api_key()?;
        let overflow = || Parsed {
            reply: Reply { end: End::Overflow, ..Reply::default() },
            ..Parsed::default()
        };
        // Some servers would drop the start without a word. The estimate is high, so it gets room.
        if self
            .model
            .context_tokens
            .is_some_and(|window| prompt_tokens * 2 / 3 > window.get().into())
        {
            return Ok(overflow());
        }
        let longest_reply = self.longest_reply(budget, prompt_tokens)?;
        loop {
            let max_tokens = longest_reply.min(dialect.reply_tokens_max.unwrap_or(u32::MAX));
            self.pace.wait_for_turn(prompt_tokens).await;
            let body = self.body(prompt, max_tokens, dialect);
            let response = self.send(&body, key.as_deref()).await?;
            let said: Value = response.json();
            let parsed = match self.model.provider {
                Provider::Openai => openai::parse(&said),
                Provider::Anthropic => anthropic::parse(&said),
            };
            if let Some(mut parsed) = parsed.filter(|_| response.status.is_success()) {
                drop_rounded_arguments(&mut parsed.reply, &response.body);
                *known() = dialect;
                return Ok(parsed);
            }
            // Servers quote a wrong key back.
            let hide = |text: String| key.iter().fold(text, |text, key| text.replace(key, "***"));
            let message = hide(refusal::message(&response, &said));
            let has_schema = body.get("response_format").or(body.get("output_config")).is_some();
            match refusal::classify(&response, &said) {
                // vLLM counts the room for the reply too, and then names it.
                Refusal::Overflow
                    if message.contains(&max_tokens.to_string())
                        && message.contains("completion")
                        && max_tokens > SHORTEST_REPLY =>
                {
                    dialect.reply_tokens_max = Some(max_tokens / 4)
                }
                Refusal::Overflow => return Ok(overflow()),
                Refusal::Busy(pause) => {
                    self.pace.rest(pause);
                    return Err((Code::ModelUnavailable, format!("is not available: {message}")));
                }
                Refusal::Unusable => {
                    return Err((Code::NoModel, format!("cannot be used: {message}")));
                }
                Refusal::BadRequest
                    if message.contains("max_completion_tokens")
                        && !dialect.wants_max_completion_tokens =>
                {
                    dialect.wants_max_completion_tokens = true
                }
                Refusal::BadRequest if has_schema && !dialect.refuses_output_schema => {
                    dialect.refuses_output_schema = true
                }
                Refusal::BadRequest => {
                    return Err((Code::ModelRefused, format!("refused the request: {message}")));
                }
            }
        }
    }

    fn api_key(&self) -> Result<Option<String>, (Code, String)> {
        let read = |variable: &String| {
            let key = std::env::var(variable).unwrap_or_default().trim().to_owned();
            let missing = (Code::NoModel, format!("has no key; set {variable} where Belay runs"));
            if key.is_empty() { Err(missing) } else { Ok(key) }
        };
        self.model.api_key_env.as_ref().map(read).transpose()
    }

    fn body(&self, prompt: &Prompt, max_tokens: u32, dialect: Dialect) -> Value {
        let own = match self.model.provider {
            Provider::Openai => openai::body(prompt, &self.name, max_tokens, dialect),
            Provider::Anthropic => anthropic::body(prompt, &self.name, max_tokens, dialect),
        };
        let mut body = Value::Object(self.model.options.clone());
        body["model"] = self.model.model.clone().into();
        for (name, value) in own.as_object().cloned().unwrap_or_default() {
            match (&mut body[&name], value) {
                (Value::Object(options), Value::Object(fields)) => options.extend(fields),
                (field, value) => *field = value,
            }
        }
        body
    }

    async fn send(&self, body: &Value, key: Option<&str>) -> Result<Response, (Code, String)> {
        let request = self.client.post(&self.url).json(body);
        let request = match self.model.provider {
            Provider::Openai => key.iter().fold(request, |request, key| request.bearer_auth(key)),
            Provider::Anthropic => anthropic::sign(request, key),
        };
        let timeout = self.model.timeout;
        let sent =
            tokio::time::timeout(Duration::from_millis(timeout.ms as u64), web::send(request));
        let cause = match sent.await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(cause)) => format!("cannot be reached: {cause}"),
            Err(_) => format!("did not answer within {timeout}"),
        };
        Err((Code::ModelUnavailable, cause))
    }

    /// No more than the budget has left.
    fn longest_reply(&self, budget: BudgetLeft, prompt_tokens: u64) -> Result<u32, (Code, String)> {
        let prices = self.model.input_price.zip(self.model.output_price);
        let affordable = budget.cost.zip(prices).map(|(left, (input, output))| {
            ((left * 1e6 - prompt_tokens as f64 * input) / output.max(f64::MIN_POSITIVE)) as i64
        });
        match budget.tokens.into_iter().chain(affordable).min().unwrap_or(i64::MAX) {
            ..=0 => {
                Err((Code::BudgetExceeded, "would cost more than the budget has left".to_owned()))
            }
            left => Ok(left.min(self.model.longest_reply().into()) as u32),
        }
    }

    /// Estimated where the server reports nothing, so that budgets hold all the same.
    fn spend(&self, parsed: &Parsed, prompt_tokens: u64) -> ModelUsage {
        let reply_tokens = || (json!(parsed.reply).to_string().len() / BYTES_PER_TOKEN) as u64;
        let input = parsed.input_tokens.filter(|count| *count > 0).unwrap_or(prompt_tokens);
        let output = parsed.output_tokens.unwrap_or_else(reply_tokens);
        let cost = |tokens: u64, price: Option<f64>| tokens as f64 * price.unwrap_or(0.0);
        ModelUsage {
            model: self.name.clone(),
            input_tokens: input.try_into().unwrap_or(u32::MAX),
            output_tokens: output.try_into().unwrap_or(u32::MAX),
            cost: (cost(input, self.model.input_price) + cost(output, self.model.output_price))
                / 1e6,
        }
    }
}

/// They must still be within the limit once they are inside a prompt.
fn is_too_deep(arguments: &Value) -> bool {
    let wrapped = (0..8).fold(arguments.clone(), |inner, _| json!([inner]));
    Json::from(wrapped).within(usize::MAX).is_err()
}
