//! The options of `belay new` and `belay call`.

use belay_protocol::Json;
use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum New {
    /// Write a contract, and code that keeps to it
    #[command(after_help = "Example:\n  belay new agent stock_level --language javascript")]
    Agent {
        #[arg(value_parser = super::name)]
        name: String,
        #[arg(long, value_enum, ignore_case = true, default_value_t = Language::Python)]
        language: Language,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    #[value(alias = "py")]
    Python,
    #[value(alias = "js", alias = "node")]
    Javascript,
    #[value(alias = "ts")]
    Typescript,
    #[value(alias = "rs")]
    Rust,
}

#[derive(Args)]
pub struct CallArgs {
    pub agent: String,
    /// `-` reads it from standard input, which keeps a secret out of the shell's history
    #[arg(value_name = "JSON", default_value = "{}", allow_negative_numbers = true)]
    pub input: String,
    /// Give it this, as if an earlier attempt had saved it
    #[arg(long, value_name = "JSON", value_parser = super::json)]
    pub checkpoint: Option<Json>,
    /// Calls with the same ID have the same idempotency key [default: a new key each time]
    #[arg(long)]
    pub id: Option<String>,
    /// Call it even though it has a side effect or needs approval. Nothing records or undoes that
    #[arg(long)]
    pub yes: bool,
}
