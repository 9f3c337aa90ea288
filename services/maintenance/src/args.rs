//! The arguments of `belay maintenance`.

use belay_cli::Input;
use belay_cli::output::csv::Dialect;
use belay_triage::Language;
use clap::{Args, Subcommand};

use crate::summary::Selection;
use crate::tickets::queue::Shelf;

#[derive(Subcommand)]
pub enum Command {
    /// Import past cases (text, and optionally id, device_id, reported_at, ended_at, order_type, cost,
    /// site_code, action and failure_mode), or a manual as Markdown, text or PDF
    #[command(
        after_help = "Example:\n  belay maintenance import-history orders.csv --map text=Description"
    )]
    ImportHistory(Input),
    /// Remove past cases for good, with their corrections and all that was learnt from them
    #[command(after_help = "Example:\n  belay maintenance remove-case WO-1042")]
    RemoveCase {
        /// The id of each, as reports cite it
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Bring this data folder's index up to date now, and fetch and apply the embedding model
    #[command(after_help = "Example:\n  belay maintenance index")]
    Index,
    /// List the tickets to work through, the most urgent first, with their corrections
    #[command(after_help = "Example:\n  belay maintenance tickets --show done --csv")]
    Tickets {
        /// Which tickets to list
        #[arg(long, value_enum, default_value_t)]
        show: Shelf,
        /// Only this asset's
        #[arg(long, value_name = "ID")]
        asset: Option<String>,
        #[command(flatten)]
        csv: CsvOption,
    },
    /// Accept a ticket's report, or correct it, which takes it off the queue
    #[command(after_help = "Example:\n  belay maintenance review T-5 --set mechanism=Looseness")]
    Review {
        /// The ticket's id, or its run's
        ticket: String,
        /// Correct a field, by a code or its name. FIELD= clears it
        #[arg(long, value_name = "FIELD=CODE", value_parser = change)]
        set: Vec<(String, String)>,
        /// What was done about the fault
        #[arg(long, value_name = "TEXT")]
        action: Option<String>,
        /// Who reviewed it
        #[arg(long, value_name = "NAME", env = "USER", default_value = "unknown")]
        by: String,
    },
    /// Rank assets and items by their failures, with MTBF, MTTR, a test for trend and a Weibull fit
    #[command(after_help = "Example:\n  belay maintenance summary --asset P-101A --item seal")]
    Summary {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        csv: CsvOption,
        /// Print one page of HTML, with the Weibull plot, for a browser to print
        #[arg(long, conflicts_with_all = ["csv", "json"])]
        html: bool,
        /// `en` or `zh` [default: the `language` of maintenance.toml]
        #[arg(long, value_parser = language)]
        language: Option<Language>,
    },
    /// Measure the coding on past cases with a site_code, each scored by what the others teach
    #[command(
        after_help = "Example:\n  belay maintenance backtest orders.csv --map site_code=Damage"
    )]
    Backtest {
        #[command(flatten)]
        input: Input,
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(2..=50))]
        folds: u8,
    },
    /// Import recorded readings: a time column, and a column for each signal or a tag and a value
    #[command(after_help = "Example:\n  belay maintenance import-sensors pump.csv --device P-101A")]
    ImportSensors {
        #[command(flatten)]
        input: Input,
        #[arg(long, value_name = "ID")]
        device: String,
        /// Correct an earlier import: replace its readings that have the same signal and time
        #[arg(long)]
        replace: bool,
    },
    /// Record the sources of maintenance.toml, as `serve` does by itself
    #[command(after_help = "Example:\n  belay maintenance ingest")]
    Ingest,
    /// Show whether each source of readings is being recorded, and what it has sent
    #[command(
        after_help = "Example:\n  belay maintenance sources\n\nExit status: 1 if one is not."
    )]
    Sources,
    /// List the messages that a source sent and Belay could not read
    #[command(after_help = "Example:\n  belay maintenance rejected --retry")]
    Rejected {
        /// First read them again with the present settings, and record what they hold
        #[arg(long)]
        retry: bool,
    },
}

#[derive(Args)]
pub struct CsvOption {
    /// Print CSV for a spreadsheet
    #[arg(
        id = "csv",
        long = "csv",
        value_name = "DIALECT",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "comma",
        conflicts_with = "json"
    )]
    pub dialect: Option<Dialect>,
}

fn language(written: &str) -> Result<Language, &'static str> {
    serde_json::from_value(written.into()).map_err(|_| "choose en or zh")
}

fn change(written: &str) -> Result<(String, String), &'static str> {
    let (field, code) = written.split_once('=').ok_or("write it as failure_mode=VIB")?;
    Ok((field.trim().to_owned(), code.to_owned()))
}
