//! What language models cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Of one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename = "Spend")]
pub struct ModelUsage {
    pub model: String,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// Zero for a model without prices.
    pub cost: f64,
}

/// Of a run, or of an agent with those inside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Model calls.
    pub steps: u32,
    pub tokens: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cost: f64,
}

impl Usage {
    /// All but the step, since an agent counts a turn as it starts.
    pub fn add_tokens(&mut self, spend: &ModelUsage) {
        self.input_tokens += i64::from(spend.input_tokens);
        self.output_tokens += i64::from(spend.output_tokens);
        self.tokens = self.input_tokens + self.output_tokens;
        // Rounded, so that a sum of prices prints as one.
        self.cost = ((self.cost + spend.cost) * 1e9).round() / 1e9;
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            steps: sum.steps + one.steps,
            tokens: sum.tokens + one.tokens,
            input_tokens: sum.input_tokens + one.input_tokens,
            output_tokens: sum.output_tokens + one.output_tokens,
            cost: sum.cost + one.cost,
        })
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { steps, input_tokens, output_tokens, cost, .. } = self;
        let calls = if *steps == 1 { "call" } else { "calls" };
        write!(f, "{steps} model {calls}, {input_tokens} tokens in and {output_tokens} out")?;
        if *cost > 0.0 { write!(f, ", cost {cost:.4}") } else { Ok(()) }
    }
}

/// What the agents around a model call have left to spend. None is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetLeft {
    pub tokens: Option<i64>,
    pub cost: Option<f64>,
}
