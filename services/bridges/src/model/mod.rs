//! Language models. One attempt asks a model and then each of its fallbacks once; trying again
//! later is left to the engine, whose retries survive a crash.

mod anthropic;
mod cache;
mod endpoint;
mod openai;
mod pace;
mod refusal;

use std::collections::BTreeMap;

use belay_protocol::agent::Call;
use belay_protocol::{BudgetLeft, Code, ModelUsage};
use belay_spec::chat::{self, End, Message, Prompt, Reply};
use belay_spec::{LlmRunner, Schema, model_chain};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Models;
use crate::calls::{Agent, Answer, budget_of};
use endpoint::Endpoint;

pub use cache::expire_replies;

/// A reply, or why there is none, and what it cost either way.
struct Exchange {
    reply: Result<Reply, (Code, String)>,
    spend: Option<ModelUsage>,
}

/// What a provider's response says.
#[derive(Default)]
struct Parsed {
    reply: Reply,
    /// The model or its provider declined to answer, for this reason.
    refusal: Option<String>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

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

    /// Only a reply that `is_good` goes into the cache.
    async fn ask(
        &self,
        prompt: &Prompt,
        budget: BudgetLeft,
        is_good: impl Fn(&Reply) -> bool,
    ) -> Exchange {
        let chain = model_chain(&self.models.by_name, &prompt.model);
        let mut failures = Vec::new();
        for (index, (name, _)) in chain.iter().enumerate() {
            let endpoint = &self.endpoints[*name];
            let is_last = index + 1 == chain.len();
            if !is_last && endpoint.is_resting() {
                failures.push((
                    Code::ModelUnavailable,
                    format!("model `{name}` has asked for a pause"),
                ));
                continue;
            }
            match endpoint.ask(prompt, budget, &is_good).await {
                Exchange {
                    reply: Err((code @ (Code::NoModel | Code::ModelUnavailable), cause)),
                    ..
                } => failures.push((code, cause)),
                exchange => return exchange,
            }
        }
        let may_pass = failures.iter().any(|(code, _)| *code == Code::ModelUnavailable);
        let causes = failures.into_iter().map(|(_, cause)| cause).reduce(|a, b| a + "; " + &b);
        let cause = causes.unwrap_or(format!("belay.toml has no [models.{}]", prompt.model));
        let code = if may_pass { Code::ModelUnavailable } else { Code::NoModel };
        Exchange { reply: Err((code, cause)), spend: None }
    }
}

/// Takes the turns of `agent` actions.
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
        let Exchange { reply, spend } = self.0.ask(&prompt, budget_of(call), |_| true).await;
        match reply {
            Ok(reply) => Answer::result(json!(reply)),
            Err((code, cause)) => Answer::fault(code, &cause),
        }
        .costing(spend)
    }
}

/// `run: {llm: …}`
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
            prompt.messages.extend([
                Message::Assistant(Reply { text: earlier.to_owned(), ..Reply::default() }),
                Message::User { text: format!("That was not accepted: {cause}. Correct it.") },
            ]);
        }
        Ok(prompt)
    }

    fn output_of(&self, reply: &Reply) -> Result<Value, String> {
        match reply.end {
            End::Truncated => Err("it was cut off at `max_output_tokens`".to_owned()),
            _ if chat::bare_text(&reply.text).is_empty() => Err("it was empty".to_owned()),
            _ => chat::answer_in(&reply.text, Some(&self.output)),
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
        let Exchange { reply, spend } = self.client.ask(&prompt, budget_of(call), is_good).await;
        match reply.map(|reply| (self.output_of(&reply), reply)) {
            Err((code, cause)) => Answer::fault(code, &cause),
            Ok((_, Reply { end: End::Overflow, model, .. })) => {
                let cause = format!("the input does not fit the context window of model `{model}`");
                Answer::fault(Code::ModelRefused, &cause)
            }
            Ok((Ok(output), _)) => Answer::result(output),
            // The next attempt shows the model its reply, and what was wrong with it.
            Ok((Err(cause), reply)) => {
                let said =
                    Some(chat::without_thinking(&reply.text)).filter(|text| !text.is_empty());
                call.save(&json!({"reply": said.unwrap_or("(nothing)"), "cause": cause}));
                Answer::fault(
                    Code::InvalidOutput,
                    &format!("the model's reply breaks the contract: {cause}"),
                )
            }
        }
        .costing(spend)
    }
}
