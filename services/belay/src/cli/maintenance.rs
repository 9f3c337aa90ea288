//! `belay maintenance`

use clap::Subcommand;

use super::Input;

#[derive(Subcommand)]
pub enum Maintenance {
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
    /// Import recorded readings: a time column, and one column for each signal
    #[command(after_help = "Example:\n  belay maintenance import-sensors pump.csv --device P-101A")]
    ImportSensors {
        #[command(flatten)]
        input: Input,
        #[arg(long, value_name = "ID")]
        device: String,
    },
    /// Record the MQTT and Kafka sources of maintenance.toml, as `serve` does by itself
    #[command(after_help = "Example:\n  belay maintenance ingest")]
    Ingest,
    /// Show whether each source of readings is being recorded, and what it has sent
    #[command(
        after_help = "Example:\n  belay maintenance sources\n\nExit status: 1 if one is not."
    )]
    Sources,
}
