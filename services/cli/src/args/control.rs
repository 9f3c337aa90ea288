//! The options of the commands that change a run.

use belay_protocol::Json;
use clap::Args;

use super::json;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Answer {
    /// Run the step again
    #[arg(long)]
    retry: bool,
    /// Give the step's result yourself. It is checked against the contract
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    output: Option<Json>,
    /// Fail the run
    #[arg(long)]
    fail: bool,
    /// Let a call that needs approval go ahead
    #[arg(long)]
    approve: bool,
    /// Refuse a call that needs approval
    #[arg(long)]
    reject: bool,
}

impl From<Answer> for belay_core::Answer {
    fn from(flags: Answer) -> Self {
        match flags {
            Answer { output: Some(output), .. } => Self::Output(output),
            Answer { retry: true, .. } => Self::Retry,
            Answer { approve: true, .. } => Self::Approve,
            Answer { reject: true, .. } => Self::Reject,
            Answer { .. } => Self::Fail,
        }
    }
}

#[derive(Args)]
pub struct By {
    /// Who decided; kept in the run's history
    #[arg(
        long = "by",
        id = "by",
        value_name = "NAME",
        env = "USER",
        hide_env_values = true,
        default_value = "unknown"
    )]
    pub name: String,
}

#[derive(Args)]
pub struct Key {
    /// An idempotency key. The command counts once, however often it is sent with this key
    #[arg(
        long = "key",
        id = "key",
        visible_alias = "idempotency-key",
        value_name = "TEXT",
        value_parser = clap::builder::NonEmptyStringValueParser::new()
    )]
    pub text: Option<String>,
}
