//! The command line.

mod agents;
mod authoring;
mod control;
mod erase;
mod files;
mod history;
mod pause;
mod redo;
mod serve;

use std::path::PathBuf;

use belay_authoring::graph::GraphFormat;
use belay_protocol::Json;
use belay_worker::DATA_VARIABLE;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use control::{Answer, By, Key, SignalWords};

pub use agents::{Eval, Mcp, McpImport};
pub use authoring::{CallArgs, Language, New};
pub use control::Many;
pub use erase::Erase;
pub use files::{Input, Results};
pub use history::{Export, Fork, Replay, RunSelection, Runs, Show};
pub use pause::PauseTarget;
pub use redo::Redo;
pub use serve::Serve;

/// A durable harness for AI agents.
#[derive(Parser)]
#[command(name = "belay", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct GlobalOptions {
    /// The folder with contracts/ and workflows/
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    /// Where runs are kept [default: .belay in the project]
    #[arg(long, global = true, value_name = "DIR", env = DATA_VARIABLE, hide_env_values = true)]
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
    #[command(after_help = "Example:\n  belay init shop")]
    Init {
        /// [default: the project folder]
        dir: Option<PathBuf>,
        // The choices and the default are filled in from the applications.
        #[arg(long, default_value = "minimal")]
        template: String,
    },
    /// Add to a project
    #[command(subcommand, after_help = "Example:\n  belay new agent stock_level")]
    New(New),
    /// Call one agent once, outside any run, and hold it to its contract
    #[command(after_help = "Example:\n  belay call greeter '{\"name\": \"world\"}'\n\n\
        Exit status: 1 if the call fails, or its input or output breaks the contract.")]
    Call(CallArgs),
    /// Find what keeps the project's broker, models, sandbox or agents from working
    #[command(after_help = "Example:\n  belay doctor --project shop\n\n\
        It starts each agent without calling it, and asks each model for a few tokens.\n\
        Exit status: 1 if it finds a problem.")]
    Doctor,
    /// Find the mistakes in a project's files, without starting a run
    #[command(after_help = "Example:\n  belay check --project shop")]
    Check {
        /// Write the schemas that agents' code gives into the contracts with `schemas_from_code`
        #[arg(long)]
        fix: bool,
    },
    /// Run the cases in workflows/*.test.yaml, with mocked agents and a virtual clock
    #[command(after_help = "Example:\n  belay test support --cover-all")]
    Test {
        /// [default: all]
        workflow: Option<String>,
        /// Fail if any transition is taken by no case
        #[arg(long)]
        cover_all: bool,
    },
    /// Draw a workflow
    #[command(after_help = "Example:\n  belay graph support --format svg > support.svg")]
    Graph {
        workflow: String,
        #[arg(long, default_value = "dot", value_parser = PossibleValuesParser::new(["dot", "mermaid", "svg"]).map(graph_format))]
        format: GraphFormat,
    },
    /// Start a run for each record of a file, and wait until all have ended or wait for someone
    #[command(after_help = "Examples:\n  belay run support tickets.xlsx --csv > results.csv\n  \
        belay run support log.csv --map text=Remarks --print reply\n\n\
        Exit status: 1 if a run failed, was cancelled or was rejected; else 3 if some wait.")]
    Run {
        #[command(flatten)]
        batch: Batch,
        #[command(flatten)]
        results: Results,
    },
    /// Record a run for each record of a file, for `serve` or the next `run` to execute
    #[command(after_help = "Example:\n  belay submit support tickets.jsonl")]
    Submit(Batch),
    /// Run a file of cases for real, and report the success rate, steps, tokens and cost
    #[command(
        after_help = "Example:\n  belay eval support cases.jsonl --repeat 3 --min-success 0.9"
    )]
    Eval(Eval),
    /// Offer the workflows as MCP tools on standard input and output
    #[command(after_help = "Example:\n  belay mcp --project shop --workflows support")]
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
    #[command(after_help = "Example:\n  belay show support:T-1 --step parse")]
    Show(Show),
    /// Show the history of one run
    #[command(after_help = "Example:\n  belay events support:T-1 --json")]
    Events {
        run: String,
        /// Go on printing new events until the run ends
        #[arg(long)]
        follow: bool,
        /// With --follow, also print the text that agents and models are writing
        #[arg(long, requires = "follow")]
        deltas: bool,
    },
    /// Answer what a run waits for
    #[command(
        after_help = "Examples:\n  belay resolve support:T-6 --output '{\"refund\": 20}'\n  \
        belay resolve --workflow support --error 904 --retry --yes"
    )]
    Resolve {
        /// Leave it out to choose runs by filters
        run: Option<String>,
        /// Which request to answer, when several wait
        #[arg(long, value_name = "ID")]
        request: Option<String>,
        #[command(flatten)]
        answer: Answer,
        /// With --approve: the whole input to make the call with, in place of its own
        #[arg(long, value_name = "JSON", value_parser = json, conflicts_with_all = ["retry", "output", "fail", "reject"])]
        input: Option<Json>,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        key: Key,
        /// Why; kept in the run's history
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        many: Many,
    },
    /// Send a signal to a run. One that is sent early is kept
    #[command(
        override_usage = "belay signal [OPTIONS] <RUN> <NAME> [JSON]\n       \
            belay signal [OPTIONS] <NAME> [JSON] <FILTERS> <--dry-run|--yes>",
        after_help = "Examples:\n  belay signal booking:1 confirm\n  \
            belay signal confirm --workflow booking --waits-for signal --yes"
    )]
    Signal {
        #[command(flatten)]
        words: SignalWords,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        many: Many,
    },
    /// Stop a run, undo what can be undone, and list the side effects that remain
    #[command(after_help = "Examples:\n  belay cancel booking:1 --reason 'Trip called off'\n  \
        belay cancel --workflow booking --status waiting --dry-run")]
    Cancel {
        /// Leave it out to choose runs by filters
        run: Option<String>,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        key: Key,
        /// Why; kept in the run's history
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        many: Many,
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
        #[command(flatten)]
        key: Key,
    },
    /// Hold a workflow's new runs, or an agent's new calls, until `resume`
    #[command(after_help = "Examples:\n  belay pause support\n  \
        belay pause --agent refund --reason 'The bank is down'")]
    Pause(PauseTarget),
    /// Let the runs or the calls go that `pause` has held
    #[command(after_help = "Example:\n  belay resume --agent refund")]
    Resume(PauseTarget),
    /// Show what is paused, and how many runs stand in each queue
    #[command(after_help = "Example:\n  belay queues")]
    Queues,
    /// Decide recorded runs again under the current files, calling nothing, and show where they part
    #[command(
        after_help = "Example:\n  belay replay --all --since 30d\n\nExit status: 1 if any run differs."
    )]
    Replay(Replay),
    /// Start a new run from an old one, under the current files, and redo only what has changed
    #[command(
        after_help = "Example:\n  belay fork booking:1 --id 1b --patch '{\"day\": \"2027-05-04\"}'"
    )]
    Fork(Fork),
    /// After a fix, fork each past run that it changes, as a job that can be stopped and resumed
    #[command(after_help = "Examples:\n  belay redo --workflow support --since 30d --dry-run\n  \
        belay redo --workflow support --agent classify --yes\n\n\
        Exit status: 1 if a new run failed or the job was stopped; else 3 if some wait.")]
    Redo(Redo),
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
    /// Raise a Kafka namespace's partitions to the number in belay.toml, while no node runs
    #[command(
        after_help = "Example:\n  belay repartition --kafka localhost:9092\n\nIf it is interrupted, run it again."
    )]
    Repartition,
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
    /// Make all that is kept of one subject unreadable for good, and cancel its live runs
    #[command(after_help = "Examples:\n  belay erase --subject C-1042 --dry-run\n  \
        belay erase --subject C-1042 --yes\n\nExit status: 3 if the erasure is not done yet.")]
    Erase(Erase),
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
    /// Print the script that completes commands and options in a shell
    #[command(after_help = "Examples:\n  \
        belay completions bash > ~/.local/share/bash-completion/completions/belay\n  \
        belay completions fish > ~/.config/fish/completions/belay.fish")]
    Completions { shell: clap_complete::Shell },
    /// Serve a built-in agent on standard input and output
    #[command(hide = true)]
    Agent { name: String },
}

#[derive(Args)]
pub struct Batch {
    pub workflow: String,
    #[command(flatten)]
    pub input: Input,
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

fn name(text: &str) -> Result<String, String> {
    belay_spec::check_name(text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

fn graph_format(name: String) -> GraphFormat {
    match name.as_str() {
        "mermaid" => GraphFormat::Mermaid,
        "svg" => GraphFormat::Svg,
        _ => GraphFormat::Dot,
    }
}

fn json(text: &str) -> Result<Json, String> {
    belay_protocol::check_numbers(text.as_bytes()).map_err(|cause| cause.to_string())?;
    serde_json::from_str(text)
        .map_err(|error| format!("it is not JSON: {error}; put single quotes around it"))
}
