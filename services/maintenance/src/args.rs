//! The arguments of `belay maintenance`.

use belay_cli::Input;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Import past cases (text, and optionally id, device_id, reported_at, site_code, action and
    /// failure_mode), or a manual as Markdown, text or PDF
    #[command(
        after_help = "Example:\n  belay maintenance import-history orders.csv --map text=Description"
    )]
    ImportHistory(Input),
    /// Bring this data folder's index up to date now, and fetch and apply the embedding model
    #[command(after_help = "Example:\n  belay maintenance index")]
    Index,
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
