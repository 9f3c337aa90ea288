//! The options of the commands that change a run.

use anyhow::{Context, Result, anyhow, ensure};
use belay_protocol::Json;
use clap::Args;

use super::{Runs, json};

/// The options that choose many runs in place of one.
#[derive(Args)]
pub struct Many {
    /// With filters in place of a run: list the runs, and change nothing
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    /// With filters in place of a run: go ahead
    #[arg(long)]
    pub yes: bool,
    #[command(flatten)]
    pub runs: Runs,
}

impl Many {
    /// Whether any of these options is given.
    pub fn is_used(&self) -> bool {
        self.dry_run || self.yes || self.runs.search.is_some() || self.runs.choice.is_used()
    }
}

/// The words after `belay signal`, which start with a run unless filters choose the runs.
#[derive(Args)]
pub struct SignalWords {
    /// Leave it out to choose runs by filters
    #[arg(value_name = "RUN")]
    first: String,
    #[arg(value_name = "NAME", allow_negative_numbers = true)]
    second: Option<String>,
    /// [default: {}]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    third: Option<String>,
}

impl SignalWords {
    /// Returns the run, the signal's name and its value.
    pub fn read(self, many: &Many) -> Result<(Option<String>, String, Json)> {
        let mut words = [Some(self.first), self.second, self.third].into_iter().flatten();
        let run = if many.is_used() { None } else { words.next() };
        let name = words.next().context("give a run and a signal's name, or a name and filters")?;
        let value = json(words.next().as_deref().unwrap_or("{}"));
        ensure!(words.next().is_none(), "give either a run or filters, and not both");
        Ok((
            run,
            name,
            value.map_err(|cause| anyhow!("the signal's value cannot be read: {cause}"))?,
        ))
    }
}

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

impl Answer {
    /// `input` is that of `--approve --input`.
    pub fn with_input(self, input: Option<Json>) -> belay_core::Answer {
        match self {
            Self { output: Some(output), .. } => belay_core::Answer::Output(output),
            Self { retry: true, .. } => belay_core::Answer::Retry,
            Self { approve: true, .. } => belay_core::Answer::approve(input),
            Self { reject: true, .. } => belay_core::Answer::Reject,
            Self { .. } => belay_core::Answer::Fail,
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
