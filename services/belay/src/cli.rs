//! The command line.

mod files;

use std::net::SocketAddr;
use std::path::PathBuf;

use belay_core::Json;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
pub use files::{Input, Results};

mod agents;
mod authoring;
mod history;
#[cfg(test)]
mod tests;

pub use agents::{Eval, Mcp, McpImport};
pub use authoring::{Call, Language, New};
pub use history::{Choice, Export, Fork, Replay, Runs, Show};

/// A durable harness for AI agents.
#[derive(Parser)]
#[command(
    name = "belay",
    version,
    after_help = "Start with:\n  belay init plant && cd plant\n  belay run maintenance samples/tickets.csv --print report"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The folder with contracts/ and workflows/
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    /// Where runs are kept [default: .belay in the project]
    #[arg(long, global = true, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Use Kafka as the log, at these HOST:PORT addresses [default: the embedded log]
    #[arg(long, global = true, value_name = "HOSTS")]
    pub kafka: Option<String>,
    /// The prefix of Kafka's topics [default: belay]
    #[arg(long, global = true, value_name = "NAME", value_parser = name)]
    pub namespace: Option<String>,
    /// Send the command to the `belay serve` at this address
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a project that works at once
    #[command(after_help = "Example:\n  belay init plant")]
    Init {
        /// [default: the project folder]
        dir: Option<PathBuf>,
        #[arg(long, value_enum, default_value_t = Template::Maintenance)]
        template: Template,
    },
    /// Add to a project
    #[command(subcommand, after_help = "Example:\n  belay new agent stock_level")]
    New(New),
    /// Call one agent once, outside any run, and hold it to its contract
    #[command(after_help = "Example:\n  belay call greeter '{\"name\": \"pump\"}'\n\n\
        Exit status: 1 if the call fails, or its input or output breaks the contract.")]
    Call(Call),
    /// Find what keeps the project's broker, models, sandbox or agents from working
    #[command(after_help = "Example:\n  belay doctor --project plant\n\n\
        It starts each agent without calling it, and asks each model for a few tokens.\n\
        Exit status: 1 if it finds a problem.")]
    Doctor,
    /// Find the mistakes in a project's files, without running anything
    #[command(after_help = "Example:\n  belay check --project plant")]
    Check,
    /// Run the cases in workflows/*.test.yaml, with mocked agents and a virtual clock
    #[command(after_help = "Example:\n  belay test maintenance --cover-all")]
    Test {
        /// [default: all]
        workflow: Option<String>,
        /// Fail if any transition is taken by no case
        #[arg(long)]
        cover_all: bool,
    },
    /// Draw a workflow
    #[command(after_help = "Example:\n  belay graph maintenance --format svg > maintenance.svg")]
    Graph {
        workflow: String,
        #[arg(long, value_enum, default_value_t = GraphFormat::Dot)]
        format: GraphFormat,
    },
    /// Start a run for each record of a file, and wait until all have ended or wait for someone
    #[command(
        after_help = "Examples:\n  belay run maintenance orders.xlsx --csv > results.csv\n  \
        belay run maintenance log.csv --map text=Remarks --print report\n\n\
        Exit status: 1 if a run failed, was cancelled or was rejected; else 3 if some wait."
    )]
    Run {
        #[command(flatten)]
        batch: Batch,
        #[command(flatten)]
        results: Results,
    },
    /// Record a run for each record of a file, for `serve` or the next `run` to execute
    #[command(after_help = "Example:\n  belay submit maintenance tickets.jsonl")]
    Submit(Batch),
    /// Run a file of cases for real, and report the success rate, steps, tokens and cost
    #[command(
        after_help = "Example:\n  belay eval triage cases.jsonl --repeat 3 --min-success 0.9"
    )]
    Eval(Eval),
    /// Offer the workflows as MCP tools on standard input and output
    #[command(after_help = "Example:\n  belay mcp --project plant --workflows maintenance")]
    Mcp {
        /// [default: all]
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        workflows: Vec<String>,
        #[command(subcommand)]
        import: Option<Mcp>,
    },
    /// Run as a service
    #[command(after_help = "Example:\n  belay serve --kafka 127.0.0.1:19092 --roles worker")]
    Serve(Serve),
    /// List the runs, oldest first
    #[command(after_help = "Example:\n  belay runs --status waiting --error 102 --since 2h")]
    Runs(Runs),
    /// Show one run and what it waits for, one of its steps, or how it stood at an event
    #[command(after_help = "Example:\n  belay show maintenance:T-1 --step parse")]
    Show(Show),
    /// Show the history of one run
    #[command(after_help = "Example:\n  belay events maintenance:T-1 --json")]
    Events { run: String },
    /// Answer what a run waits for
    #[command(
        after_help = "Example:\n  belay resolve maintenance:T-6 --output '{\"action_taken\": \"Isolated\"}'"
    )]
    Resolve {
        run: String,
        /// Which request to answer, when several wait
        #[arg(long, value_name = "ID")]
        request: Option<String>,
        #[command(flatten)]
        answer: Answer,
        #[command(flatten)]
        by: By,
        /// Why; kept in the run's history
        #[arg(long)]
        reason: Option<String>,
    },
    /// Send a signal to a run. One that is sent early is kept
    #[command(after_help = "Example:\n  belay signal booking:1 paid '{\"reference\": \"A1\"}'")]
    Signal {
        run: String,
        name: String,
        #[arg(value_name = "JSON", value_parser = json, default_value = "{}", allow_negative_numbers = true)]
        value: Json,
        #[command(flatten)]
        by: By,
    },
    /// Stop a run, and undo its reversible steps
    #[command(after_help = "Example:\n  belay cancel booking:1 --reason 'Trip called off'")]
    Cancel {
        run: String,
        #[command(flatten)]
        by: By,
        /// Why; kept in the run's history
        #[arg(long)]
        reason: Option<String>,
    },
    /// Change the input of a run that has not ended, and redo only what that touches
    #[command(after_help = "Example:\n  belay amend booking:1 '{\"day\": \"2027-05-04\"}'")]
    Amend {
        run: String,
        /// A JSON merge patch
        #[arg(value_parser = json)]
        patch: Json,
        #[command(flatten)]
        by: By,
    },
    /// Decide recorded runs again under today's files, calling nothing, and show where they part
    #[command(
        after_help = "Example:\n  belay replay --all --since 30d\n\nExit status: 1 if any run differs."
    )]
    Replay(Replay),
    /// Start a new run from an old one, under today's files, and redo only what has changed
    #[command(after_help = "Example:\n  belay fork booking:1 --id 1b --patch '{\"nights\": 3}'")]
    Fork(Fork),
    /// Show where two runs differ
    #[command(after_help = "Example:\n  belay diff booking:1 booking:1b")]
    Diff {
        #[arg(value_name = "RUN")]
        a: String,
        #[arg(value_name = "OTHER")]
        b: String,
    },
    /// Print finished steps, or models' conversations, as JSON Lines
    #[command(
        after_help = "Example:\n  belay export --status succeeded --conversations > train.jsonl"
    )]
    Export(Export),
    /// Rebuild every run from the log, compare it with the store, and report gaps
    #[command(after_help = "Example:\n  belay verify\n\nExit status: 1 if it finds a problem.")]
    Verify {
        /// First make a damaged embedded store open again, by dropping the writes from the damage on
        #[arg(long)]
        salvage: bool,
    },
    /// Move old runs as [storage] in belay.toml says, and free their room. `serve` does so by itself
    #[command(after_help = "Example:\n  belay archive")]
    Archive,
    /// Copy the embedded store and the agents' data to a new folder, even while they are in use
    #[command(after_help = "Example:\n  belay backup /mnt/backups/monday")]
    Backup {
        #[arg(value_name = "DIR")]
        to: PathBuf,
    },
    /// Put a backup into the data folder
    #[command(after_help = "Example:\n  belay restore /mnt/backups/monday --replace")]
    Restore {
        #[arg(value_name = "DIR")]
        from: PathBuf,
        /// Set aside the runs and the agents' data that are there now
        #[arg(long)]
        replace: bool,
    },
    /// Measure throughput and latency on this disk, or with these brokers
    #[command(after_help = "Example:\n  belay bench --kafka 127.0.0.1:19092")]
    Bench(Bench),
    /// Load a plant's data for the maintenance workflow
    #[command(subcommand, after_help = "Example:\n  belay maintenance import-history orders.csv")]
    Maintenance(Maintenance),
    /// Print the script that completes commands and options in a shell
    #[command(after_help = "Examples:\n  \
        belay completions bash > ~/.local/share/bash-completion/completions/belay\n  \
        belay completions fish > ~/.config/fish/completions/belay.fish")]
    Completions { shell: clap_complete::Shell },
    /// Serve a built-in agent on standard input and output
    #[command(hide = true)]
    Agent { name: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// Ticket triage, with a small synthetic plant
    Maintenance,
    /// A model that writes code, and one that reviews it
    Coding,
    /// One workflow and one agent in Python
    Minimal,
}

#[derive(Clone, Copy, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GraphFormat {
    Dot,
    Mermaid,
    Svg,
}

#[derive(Args)]
pub struct Batch {
    pub workflow: String,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args)]
pub struct Serve {
    /// What this process does. Only on Kafka can orchestrator and worker be apart
    #[arg(long, value_delimiter = ',', default_value = "orchestrator,worker,api")]
    pub roles: Vec<Role>,
    /// On Kafka, the only agents that this worker serves [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub agents: Vec<String>,
    /// Any address but loopback needs BELAY_TOKENS_FILE or BELAY_TOKEN [default: 127.0.0.1:7700, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// The names that callers may know this server by, as behind a proxy. It needs tokens
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub hosts: Vec<String>,
}

#[derive(Args)]
pub struct Bench {
    /// How many runs to time for throughput
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub runs: usize,
    /// How many of them are under way at once
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Orchestrator,
    Worker,
    Api,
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

fn name(text: &str) -> Result<String, String> {
    belay_core::check::check_name(text).map(|()| text.to_owned())
}

fn json(text: &str) -> Result<Json, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("it is not JSON: {error}; put single quotes around it"))
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "write it as 127.0.0.1:7700")
}
