//! One configured model: it takes a prompt, and gives a reply and its cost.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use belay_protocol::json::digest;
use belay_protocol::text::shorten;
use belay_protocol::{BudgetLeft, Code, Json, ModelCall, ModelUsage};
use belay_spec::chat::{Attachment, BYTES_PER_TOKEN, End, Message, Prompt, Raw, RawReply, Reply};
use belay_spec::{Model, OpenaiApi, Provider};
use reqwest::Url;
use serde_json::{Map, Value, json};

use super::anthropic::Messages;
use super::api::{Api, Parsed, Rendered, Request, Tokens};
use super::cache::Cache;
use super::chat::ChatCompletions;
use super::dialect::{Adaptation, Dialect, Negotiation};
use super::errors::{self, Report, SHORTEST_REPLY, ServerError, USUAL_PAUSE};
use super::history::Reader;
use super::login::Login;
use super::rate_limit::RateLimiter;
use super::responses::Responses;
use super::stream::{self, Deltas};
use super::{cost, text};
use crate::numbers::drop_rounded_arguments;
use crate::web::{self, Response};

/// The contract of a turn allows no more.
const MAX_CALLS: usize = 128;
/// An agent shortens its prompt rather than accept a lower limit for the reply.
const SHORTEST_TURN: u32 = 1024;
/// This much of a reply that the server could not read is shown to the model again.
const MAX_QUOTED_BYTES: usize = 2000;
/// A reply lies this many levels deep inside a prompt or a stored conversation.
const ENCLOSING_LEVELS: usize = 8;

pub(super) struct Endpoint {
    name: String,
    model: Model,
    api: &'static dyn Api,
    url: String,
    /// This marks the model's raw replies. A model keeps its name when its settings change.
    source: String,
    client: reqwest::Client,
    limiter: RateLimiter,
    cache: Option<Cache>,
    dialect: Mutex<Dialect>,
}

/// A reply or the reason for its absence, and what it cost either way.
pub(super) struct Exchange {
    pub reply: Result<Reply, ModelError>,
    pub spend: Option<ModelUsage>,
    pub details: Option<ModelCall>,
}

/// Why a model gave no reply.
pub(super) struct ModelError {
    pub code: Code,
    pub cause: String,
}

impl Endpoint {
    pub fn new(name: &str, mut model: Model, folder: &Path) -> Result<Self, String> {
        let api: &dyn Api = match model.provider {
            Provider::Anthropic => &Messages,
            Provider::Openai if openai_api(&model) == OpenaiApi::Chat => &ChatCompletions,
            Provider::Openai => {
                move_chat_options(&mut model.options);
                &Responses
            }
        };
        let url = api.url(model.base_url.as_deref());
        Ok(Self {
            name: name.to_owned(),
            api,
            source: digest(&[url.split('?').next().unwrap_or(&url), &model.model]),
            client: web::client_for(&url)?,
            limiter: RateLimiter::new(folder.join(format!("{name}.pace")), &model),
            cache: model.cache.map(|keep| Cache::open(folder, name, keep)),
            dialect: Mutex::default(),
            url,
            model,
        })
    }

    /// Tells whether the server has asked for a pause that still lasts.
    pub fn is_paused(&self) -> bool {
        self.limiter.is_paused()
    }

    /// Has the next attempts go to the fallback for a moment.
    pub fn pause(&self) {
        self.limiter.pause(USUAL_PAUSE);
    }

    /// Only a reply that `is_good` goes into the cache.
    pub async fn ask(
        &self,
        prompt: &Prompt,
        budget: BudgetLeft,
        is_good: &impl Fn(&Reply) -> bool,
        deltas: &mut Deltas<'_>,
    ) -> Exchange {
        // The key leaves out the budget, which differs from run to run and changes no whole reply.
        let key = json!([self.url, self.render(prompt, 0, Dialect::default()).body]);
        if let Some(reply) = self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            deltas.finish(&reply.text);
            return Exchange { reply: Ok(reply), spend: None, details: Some(self.details(None)) };
        }
        let prompt_tokens = estimate_tokens(&key, prompt);
        let mut parsed = match self.request(prompt, budget, prompt_tokens, deltas).await {
            Ok(parsed) => parsed,
            Err(error) => {
                return Exchange {
                    reply: Err(error),
                    spend: None,
                    details: Some(self.details(None)),
                };
            }
        };
        let details = Some(self.details(Some(&parsed)));
        let spend = (parsed.reply.end != End::Overflow).then(|| self.spend(&parsed, prompt_tokens));
        if let Some(reason) = parsed.refusal.take() {
            let error = self.error(Code::ModelRefused, format!("declined to answer: {reason}"));
            return Exchange { reply: Err(error), spend, details };
        }
        let prompt_tokens_max = Some(self.model.context_window() - self.model.longest_reply());
        let reply = Reply { model: self.name.clone(), prompt_tokens_max, ..parsed.reply };
        let is_malformed = reply.raw.reply().is_some_and(|raw| raw.malformed_call.is_some());
        if !is_malformed {
            deltas.finish(&reply.text);
        }
        let is_empty = reply.text.is_empty() && reply.calls.is_empty();
        let is_whole = reply.end == End::Complete && !is_empty && !is_malformed;
        if let Some(cache) = self.cache.as_ref().filter(|_| is_whole && is_good(&reply)) {
            cache.put(&key, &reply);
        }
        Exchange { reply: Ok(reply), spend, details }
    }

    /// Sends the prompt, and sends it again in another form for as long as that may help.
    async fn request(
        &self,
        prompt: &Prompt,
        budget: BudgetLeft,
        prompt_tokens: u64,
        deltas: &mut Deltas<'_>,
    ) -> Result<Parsed, ModelError> {
        let known = || self.dialect.lock().unwrap_or_else(PoisonError::into_inner);
        let mut negotiation = Negotiation::new(*known());
        let login =
            Login::of(&self.model, &self.url).map_err(|it| self.error(Code::NoModel, it))?;
        // Some servers would silently drop the start. The estimate is high, so it gets a margin.
        let window = self.model.context_tokens;
        if window.is_some_and(|window| prompt_tokens * 2 / 3 > window.get().into()) {
            return Ok(overflow());
        }
        let too_dear =
            || self.error(Code::BudgetExceeded, "would cost more than the budget has left");
        let mut max_tokens =
            cost::longest_reply(&self.model, budget, prompt_tokens).ok_or_else(too_dear)?;
        let can_shorten = prompt.messages.len() > 1;
        loop {
            self.limiter.acquire(prompt_tokens).await;
            let dialect = negotiation.dialect;
            let Rendered { body, prefix } = self.render(prompt, max_tokens, dialect);
            let response = self.send(&body, &login, deltas).await?;
            let said = response.json();
            let raw = RawReply {
                source: self.source.clone(),
                prefix,
                history: self.reader(dialect).history_form(),
                ..RawReply::default()
            };
            if let Some(mut parsed) = self.api.parse(&said).filter(|_| response.status.is_success())
            {
                drop_rounded_arguments(&mut parsed.reply, &response.body);
                negotiation.remember(&mut known());
                return Ok(with_raw(parsed, raw, prompt));
            }
            let Report { kind, text, message } = errors::classify(&response, &said, max_tokens);
            let message = login.mask(message);
            let unavailable =
                || self.error(Code::ModelUnavailable, format!("is not available: {message}"));
            match kind {
                ServerError::MalformedReply { written } => {
                    let text = shorten(written, MAX_QUOTED_BYTES);
                    let reply = Reply { text, ..Reply::default() };
                    let malformed_call = Some(shorten(message, MAX_QUOTED_BYTES));
                    let parsed = Parsed { reply, malformed_call, ..Parsed::default() };
                    return Ok(with_raw(parsed, raw, prompt));
                }
                ServerError::Busy(pause) => {
                    self.limiter.pause(pause);
                    return Err(unavailable());
                }
                ServerError::Unusable => {
                    return Err(self.error(Code::NoModel, format!("cannot be used: {message}")));
                }
                _ if deltas.has_sent() => return Err(unavailable()),
                ServerError::ReplyLimit { lower, is_overflow }
                    if lower
                        >= if is_overflow && can_shorten {
                            SHORTEST_TURN
                        } else {
                            SHORTEST_REPLY
                        } =>
                {
                    max_tokens = lower
                }
                ServerError::Overflow | ServerError::ReplyLimit { is_overflow: true, .. } => {
                    return Ok(overflow());
                }
                ServerError::BadRequest | ServerError::ReplyLimit { .. } => {
                    let changes = |other| self.render(prompt, max_tokens, other).body != body;
                    if !negotiation.adapt(&text, &message, changes) {
                        let cause = negotiation.unexplained.unwrap_or(message);
                        let cause = format!("refused the request: {cause}");
                        return Err(self.error(Code::ModelRefused, cause));
                    }
                }
            }
        }
    }

    fn reader(&self, dialect: Dialect) -> Reader<'_> {
        Reader { api: self.api, name: &self.name, source: &self.source, dialect }
    }

    fn render(&self, prompt: &Prompt, max_tokens: u32, dialect: Dialect) -> Rendered {
        let entries = self.reader(dialect).entries(&prompt.messages);
        let own = self.api.render(&Request { prompt, entries: &entries, max_tokens, dialect });
        let mut body = Value::Object(self.model.options.clone());
        body["model"] = self.model.model.clone().into();
        if !dialect.has(Adaptation::NoStream) {
            body["stream"] = true.into();
        }
        if let Value::Object(fields) = own.body {
            for (name, value) in fields {
                match (&mut body[&name], value) {
                    (Value::Object(options), Value::Object(fields)) => options.extend(fields),
                    (field, value) => *field = value,
                }
            }
        }
        Rendered { body, prefix: own.prefix }
    }

    async fn send(
        &self,
        body: &Value,
        login: &Login,
        deltas: &mut Deltas<'_>,
    ) -> Result<Response, ModelError> {
        let request = self.client.post(&self.url).json(body).headers(login.headers.clone());
        let exchange = async {
            let response = web::start(request).await;
            let response = response.map_err(|cause| format!("cannot be reached: {cause}"))?;
            let read = stream::read(response, self.api.assembler(), deltas).await;
            read.map_err(|cause| format!("did not finish: {cause}"))
        };
        let timeout = self.model.timeout;
        let outcome =
            tokio::time::timeout(Duration::from_millis(timeout.ms as u64), exchange).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("did not answer within {timeout}")));
        outcome.map_err(|cause| self.error(Code::ModelUnavailable, cause))
    }

    /// Prices a reply, and tells the rate limiter by how much the estimate was off.
    fn spend(&self, parsed: &Parsed, prompt_tokens: u64) -> ModelUsage {
        let reply = &parsed.reply;
        let written = reply.raw.message().map_or(reply.text.len(), |raw| raw.to_string().len());
        let output = Some((written / BYTES_PER_TOKEN) as u64);
        let estimated = Tokens { input: Some(prompt_tokens), output, ..Tokens::default() };
        let spend = cost::spend(&self.name, &self.model, parsed.tokens, estimated);
        let used = i64::from(spend.input_tokens) + i64::from(spend.output_tokens);
        self.limiter.correct(used - prompt_tokens as i64);
        spend
    }

    fn details(&self, parsed: Option<&Parsed>) -> ModelCall {
        let tokens = parsed.map(|parsed| parsed.tokens).unwrap_or_default();
        let provider = match self.model.provider {
            Provider::Openai => "openai",
            Provider::Anthropic => "anthropic",
        };
        ModelCall {
            provider: provider.to_owned(),
            request_model: self.model.model.clone(),
            finish_reason: parsed.and_then(|parsed| parsed.finish_reason.clone()),
            cache_read_tokens: tokens.cache_read.try_into().unwrap_or(u32::MAX),
            cache_write_tokens: tokens.cache_write.try_into().unwrap_or(u32::MAX),
        }
    }

    fn error(&self, code: Code, cause: impl std::fmt::Display) -> ModelError {
        ModelError { code, cause: format!("model `{}` {cause}", self.name) }
    }
}

fn openai_api(model: &Model) -> OpenaiApi {
    let wants_responses = |base: &String| {
        let Ok(url) = Url::parse(base) else { return false };
        let path = url.path().trim_end_matches('/');
        let is_openai = format!(".{}", url.host_str().unwrap_or("")).ends_with(".api.openai.com");
        path.ends_with("/responses") || is_openai && !path.ends_with("/chat/completions")
    };
    let is_responses = model.base_url.as_ref().is_none_or(wants_responses);
    model.api.unwrap_or(if is_responses { OpenaiApi::Responses } else { OpenaiApi::Chat })
}

/// The Responses API has these options of chat completions under other names.
fn move_chat_options(options: &mut Map<String, Value>) {
    for (old, group, new) in
        [("reasoning_effort", "reasoning", "effort"), ("verbosity", "text", "verbosity")]
    {
        if let Some(value) = options.shift_remove(old)
            && let Value::Object(group) = options.entry(group).or_insert(json!({}))
        {
            group.insert(new.to_owned(), value);
        }
    }
}

fn estimate_tokens(request: &Value, prompt: &Prompt) -> u64 {
    let attachments = || prompt.messages.iter().flat_map(Message::attachments);
    let encoded: usize = attachments().map(Attachment::encoded_bytes).sum();
    let text = request.to_string().len().saturating_sub(encoded);
    ((text + attachments().count() * Attachment::PROMPT_BYTES) / BYTES_PER_TOKEN) as u64
}

fn overflow() -> Parsed {
    Parsed { reply: Reply { end: End::Overflow, ..Reply::default() }, ..Parsed::default() }
}

/// Brings a reply within the contract of a turn, and attaches its raw form.
fn with_raw(mut parsed: Parsed, mut raw: RawReply, prompt: &Prompt) -> Parsed {
    let reply = &mut parsed.reply;
    if reply.calls.len() > MAX_CALLS {
        reply.calls.truncate(MAX_CALLS);
        reply.end = End::Truncated;
    } else if !is_too_deep(&parsed.message) {
        raw.message = parsed.message.take();
    }
    for call in reply.calls.iter_mut().filter(|call| is_too_deep(&call.arguments)) {
        call.arguments = format!("(nested too deeply) {}", call.arguments).into();
    }
    if reply.calls.is_empty() {
        let as_text = text::holds_a_call(&reply.text, prompt).then_some("you wrote it as text");
        raw.malformed_call = parsed.malformed_call.take().or(as_text.map(str::to_owned));
    }
    reply.raw = Raw::Reply(Box::new(raw));
    parsed
}

fn is_too_deep(value: &Value) -> bool {
    let enclosed = (0..ENCLOSING_LEVELS).fold(value.clone(), |inner, _| Value::Array(vec![inner]));
    Json::from(enclosed).within(usize::MAX).is_err()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_responses_api_is_the_default_only_at_openais_own_address() {
        for (mut settings, expected) in [
            (json!({}), "https://api.openai.com/v1/responses"),
            (json!({"api": "chat"}), "https://api.openai.com/v1/chat/completions"),
            (
                json!({"base_url": "https://eu.api.openai.com/v1/"}),
                "https://eu.api.openai.com/v1/responses",
            ),
            (json!({"base_url": "http://h/v1?v=1"}), "http://h/v1/chat/completions?v=1"),
            (json!({"base_url": "http://h/v1", "api": "responses"}), "http://h/v1/responses"),
        ] {
            settings["provider"] = "openai".into();
            settings["model"] = "m".into();
            let model = serde_json::from_value(settings).unwrap();
            assert_eq!(Endpoint::new("m", model, Path::new("")).unwrap().url, expected);
        }
    }
}
