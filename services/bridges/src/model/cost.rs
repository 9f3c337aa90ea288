//! Works out what a call has cost, and how long a reply the budget can pay for.

use belay_protocol::{BudgetLeft, ModelUsage};
use belay_spec::{Model, Provider};

use super::api::Tokens;

/// Prices are given for this many tokens.
const MILLION: f64 = 1e6;
/// Anthropic charges this multiple of the input price for what it caches for five minutes.
const ANTHROPIC_CACHE_WRITE: f64 = 1.25;

/// Prices a call. An estimate stands in for any count that the server left out, so that budgets
/// hold all the same.
pub(super) fn spend(name: &str, model: &Model, counted: Tokens, estimated: Tokens) -> ModelUsage {
    let input = counted.input.filter(|count| *count > 0).or(estimated.input).unwrap_or(0);
    let output = counted.output.or(estimated.output).unwrap_or(0);
    let read = counted.cache_read.min(input);
    let written = counted.cache_write.min(input - read);
    let input_price = model.input_price.unwrap_or(0.0);
    let markup = if model.provider == Provider::Anthropic { ANTHROPIC_CACHE_WRITE } else { 1.0 };
    let priced = [
        (input - read - written, input_price),
        (read, model.cached_input_price.unwrap_or(input_price)),
        (written, model.cache_write_price.unwrap_or(input_price * markup)),
        (output, model.output_price.unwrap_or(0.0)),
    ];
    ModelUsage {
        model: name.to_owned(),
        input_tokens: input.try_into().unwrap_or(u32::MAX),
        output_tokens: output.try_into().unwrap_or(u32::MAX),
        cost: priced.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / MILLION,
    }
}

/// Gives the limit for the next reply, or None if the budget cannot pay for any. Nothing says
/// beforehand whether the prompt is cached, so it counts at the full price.
pub(super) fn longest_reply(model: &Model, budget: BudgetLeft, prompt_tokens: u64) -> Option<u32> {
    let prices = model.input_price.zip(model.output_price);
    let affordable = budget.cost.zip(prices).map(|(left, (input, output))| {
        ((left * MILLION - prompt_tokens as f64 * input) / output.max(f64::MIN_POSITIVE)) as i64
    });
    let limits = budget.tokens.into_iter().chain(affordable);
    let limit = limits.fold(model.longest_reply().into(), i64::min);
    u32::try_from(limit).ok().filter(|limit| *limit > 0)
}
