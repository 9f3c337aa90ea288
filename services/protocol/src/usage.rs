//! What language models cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What one model call has cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename = "Spend")]
pub struct ModelUsage {
    /// The model's name in `belay.toml`.
    pub model: String,
    /// This includes the tokens that the provider had cached.
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// This is zero for a model without prices.
    pub cost: f64,
}

/// What a trace says of one model call, beyond its cost. It is not stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelCall {
    /// The maker of the API that was used, by OpenTelemetry's name for it.
    pub provider: String,
    /// The server's name for the model.
    pub request_model: String,
    pub finish_reason: Option<String>,
    pub cache_read_tokens: u32,
    pub cache_write_tokens: u32,
}

impl ModelCall {
    /// An agent reports it under this key of its `usage`.
    pub const KEY: &str = "call";
}

/// What a run has spent in all, or an agent together with those inside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// The number of model calls.
    pub steps: u32,
    pub tokens: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cost: f64,
}

impl Usage {
    /// Adds all but the step, since an agent counts a turn as it starts.
    pub fn add_tokens(&mut self, spend: &ModelUsage) {
        self.input_tokens += i64::from(spend.input_tokens);
        self.output_tokens += i64::from(spend.output_tokens);
        self.tokens = self.input_tokens + self.output_tokens;
        // Rounding keeps floating-point noise out of the printed sum.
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

/// What the agents around a model call have left to spend. None means that there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetLeft {
    pub tokens: Option<i64>,
    pub cost: Option<f64>,
}
