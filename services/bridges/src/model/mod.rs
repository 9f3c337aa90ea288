//! Language models. One attempt asks a model and then each of its fallbacks once. Trying again
//! later is left to the engine, whose retries survive a crash.

mod anthropic;
mod api;
mod cache;
mod chat;
mod cost;
mod dialect;
mod endpoint;
mod errors;
mod history;
mod login;
mod rate_limit;
mod responses;
mod stream;
mod text;

use std::collections::BTreeMap;

use belay_protocol::Code;
use belay_protocol::agent::Call;
use belay_spec::chat::{
    EMPTY_TEXT, End, Message, Prompt, Reply, answer_in, bare_text, without_thinking,
};
use belay_spec::{LlmRunner, Schema, model_chain};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Models;
use crate::calls::{Agent, Answer, budget_of};
use endpoint::{Endpoint, Exchange, ModelError};
use stream::Deltas;

pub use cache::expire_replies;

/// All the models that a process may ask.
struct Client {
    models: Models,
    endpoints: BTreeMap<String, Endpoint>,
}

impl Client {
    fn new(models: Models) -> Result<Self, String> {
        let endpoints = models.by_name.iter().map(|(name, model)| {
            Ok((name.clone(), Endpoint::new(name, model.clone(), &models.folder)?))
        });
        Ok(Self { endpoints: endpoints.collect::<Result<_, String>>()?, models })
    }

    /// Asks the prompt's model, and then its fallbacks. Only a reply that `is_good` is cached.
    async fn ask(
        &self,
        prompt: &Prompt,
        call: &Call,
        is_good: impl Fn(&Reply) -> bool,
    ) -> Exchange {
        let chain = model_chain(&self.models.by_name, &prompt.model);
        let send = |text: &str| call.send_delta(text);
        let mut deltas = Deltas::new(&send);
        let mut errors = Vec::new();
        let mut details = None;
        for (index, (name, _)) in chain.iter().enumerate() {
            let endpoint = &self.endpoints[*name];
            let has_fallback = index + 1 < chain.len();
            if has_fallback && endpoint.is_paused() {
                let cause = format!("model `{name}` has asked for a pause");
                errors.push(ModelError { code: Code::ModelUnavailable, cause });
                continue;
            }
            let exchange = endpoint.ask(prompt, budget_of(call), &is_good, &mut deltas).await;
            match exchange.reply {
                Err(error) if matches!(error.code, Code::NoModel | Code::ModelUnavailable) => {
                    errors.push(error)
                }
                _ => return exchange,
            }
            details = exchange.details;
            // Readers drop text by attempt, so the fallback must answer in the next one.
            if has_fallback && deltas.has_sent() {
                endpoint.pause();
                errors.iter_mut().for_each(|error| error.code = Code::ModelUnavailable);
                break;
            }
        }
        let may_pass = errors.iter().any(|error| error.code == Code::ModelUnavailable);
        let causes = errors.into_iter().map(|error| error.cause).reduce(|a, b| a + "; " + &b);
        let cause = causes.unwrap_or(format!("belay.toml has no [models.{}]", prompt.model));
        let code = if may_pass { Code::ModelUnavailable } else { Code::NoModel };
        Exchange { reply: Err(ModelError { code, cause }), spend: None, details }
    }
}

/// The agent that takes the turns of `agent` actions.
pub(crate) struct Turns(Client);

impl Turns {
    pub fn new(models: Models) -> Result<Self, String> {
        Client::new(models).map(Self)
    }
}

impl Agent for Turns {
    async fn answer(&self, call: &Call) -> Answer {
        let prompt = match Prompt::deserialize(&call.input) {
            Ok(prompt) => prompt,
            Err(cause) => return Answer::fault(Code::ModelRefused, &format!("no prompt: {cause}")),
        };
        let Exchange { reply, spend, details } = self.0.ask(&prompt, call, |_| true).await;
        match reply {
            Ok(reply) => Answer::result(json!(reply)),
            Err(ModelError { code, cause }) => Answer::fault(code, &cause),
        }
        .costing(spend, details)
    }
}

/// The agent behind a contract with `run: {llm: …}`, which makes one model call for each attempt.
pub(crate) struct OneCall {
    client: Client,
    llm: LlmRunner,
    output: Schema,
}

impl OneCall {
    pub fn new(models: Models, llm: LlmRunner, output_schema: &Value) -> Result<Self, String> {
        let output = Schema::compile(output_schema).map_err(|error| error.to_string())?;
        Ok(Self { client: Client::new(models)?, llm, output })
    }

    fn prompt(&self, call: &Call) -> Result<Prompt, String> {
        let mut prompt = self.llm.prompt_for(&call.input, self.output.source())?;
        if let Some(earlier) = call.checkpoint["reply"].as_str() {
            let cause = call.checkpoint["cause"].as_str().unwrap_or("");
            let raw = Deserialize::deserialize(&call.checkpoint["raw"]).unwrap_or_default();
            prompt.messages.extend([
                Message::Assistant(Reply { text: earlier.to_owned(), raw, ..Reply::default() }),
                Message::user(format!("That was not accepted: {cause}. Correct it.")),
            ]);
        }
        Ok(prompt)
    }

    fn output_of(&self, reply: &Reply) -> Result<Value, String> {
        let malformed = reply.raw.reply().and_then(|raw| raw.malformed_call.clone());
        match (reply.end, malformed) {
            (End::Truncated, _) => Err("it was cut off at `max_output_tokens`".to_owned()),
            (_, Some(cause)) => Err(cause),
            _ if bare_text(&reply.text).is_empty() => Err("it was empty".to_owned()),
            _ => answer_in(&reply.text, Some(&self.output)),
        }
    }
}

impl Agent for OneCall {
    async fn answer(&self, call: &Call) -> Answer {
        let prompt = match self.prompt(call) {
            Ok(prompt) => prompt,
            Err(cause) => {
                return Answer::fault(Code::ExpressionError, &format!("in the prompt, {cause}"));
            }
        };
        let is_good = |reply: &Reply| self.output_of(reply).is_ok();
        let Exchange { reply, spend, details } = self.client.ask(&prompt, call, is_good).await;
        match reply.map(|reply| (self.output_of(&reply), reply)) {
            Err(ModelError { code, cause }) => Answer::fault(code, &cause),
            Ok((_, Reply { end: End::Overflow, model, .. })) => {
                let cause = format!("the input does not fit the context window of model `{model}`");
                Answer::fault(Code::ModelRefused, &cause)
            }
            Ok((Ok(output), _)) => Answer::result(output),
            // The next attempt shows the model its reply, and what was wrong with it.
            Ok((Err(cause), reply)) => {
                let text = Some(without_thinking(&reply.text)).filter(|text| !text.is_empty());
                let text = text.unwrap_or(EMPTY_TEXT);
                call.save(&json!({"reply": text, "raw": reply.raw, "cause": cause}));
                let cause = format!("the model's reply breaks the contract: {cause}");
                Answer::fault(Code::InvalidOutput, &cause)
            }
        }
        .costing(spend, details)
    }
}
