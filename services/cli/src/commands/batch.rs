//! `belay run` and `submit`: a run for each record, printed in the file's order.

use std::future::ready;
use std::process::ExitCode;

use ahash::HashMap;
use anyhow::{Result, ensure};
use belay_core::{RunLine, Secrets, Status, TierName};
use belay_node::{NewRun, WorkflowView};
use belay_orchestrator::{Until, now_ms};
use belay_protocol::Json;
use belay_protocol::text::{count, printable, shell_word};
use belay_spec::Schema;
use belay_spec::expr::{Scope, Template};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressDrawTarget;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::follow;
use super::inputs::{self, ParsedRecord};
use super::printer::{Outcome, Printer, Style};
use crate::args::{Batch, Results};
use crate::client::Client;
use crate::output;
use crate::output::csv::Csv;
use crate::revisions::Revisers;

/// The most runs that are under way at once. Two batches of the engine keep it busy, and more would
/// only push each other out of the processor's cache.
const WINDOW: u32 = 1024;
/// The window is smaller through another process, where each run holds a connection.
const REMOTE_WINDOW: u32 = 256;
/// A large input takes up one more place in the window for each this many bytes.
const BYTES_PER_PLACE: usize = 64 << 10;
/// The most lines that may be ready and still wait behind a slower run.
const MAX_UNPRINTED: usize = 16_384;

pub async fn run(
    client: &Client,
    batch: &Batch,
    json: bool,
    results: Results,
    revisers: Revisers,
) -> Result<ExitCode> {
    let Results { stream, print, csv, columns } = results;
    let workflow = client.workflow(&batch.workflow).await?;
    let is_csv = csv.is_some() || !columns.is_empty();
    ensure!(!(json && is_csv), "give either --json or --csv");
    let style = match print {
        _ if json => Style::Json,
        _ if is_csv => Style::Csv(Csv::new(csv.unwrap_or_default(), &columns, &workflow)?),
        field => field.map_or(Style::Rows, Style::Field),
    };
    // A run line is the record of a run, and is the same wherever it is read.
    let is_export = matches!(style, Style::Csv(_) | Style::Field(_));
    let revisers = if is_export { revisers } else { Revisers::default() };
    process(client, batch, &workflow, Until::AtRest, style, stream, &revisers).await
}

pub async fn submit(client: &Client, batch: &Batch, json: bool) -> Result<ExitCode> {
    let style = if json { Style::Json } else { Style::Rows };
    let workflow = client.workflow(&batch.workflow).await?;
    process(client, batch, &workflow, Until::Durable, style, false, &Revisers::default()).await
}

async fn process(
    client: &Client,
    batch: &Batch,
    workflow: &WorkflowView,
    until: Until,
    style: Style,
    streams_text: bool,
    revisers: &Revisers,
) -> Result<ExitCode> {
    let mut inputs = inputs::read(&batch.input, workflow)?;
    let shows_inputs = matches!(style, Style::Csv(_));
    let is_remote = client.is_remote().await;
    let size = if is_remote { REMOTE_WINDOW } else { WINDOW };
    let size = if streams_text { 1 } else { size };
    let window = Semaphore::new(size as usize);
    let mut turns = IdQueues::default();
    let mut key_turns = IdQueues::default();
    let key_of = key_reader(workflow);
    let mut unreadable = Ok(());
    let mut printer = Printer::new(style)?;
    let progress = printer.progress.clone();
    if streams_text {
        progress.set_draw_target(ProgressDrawTarget::hidden());
    }
    let began_ms = now_ms();

    let records = stream::poll_fn(|context| inputs.poll_recv(context));
    let admitted = records
        .filter_map(|next| ready(next.map_err(|error| unreadable = Err(error)).ok()))
        .then(async |record| {
            let bytes =
                record.as_ref().map_or(0, |next: &ParsedRecord| next.new.input.text().len());
            (
                window.acquire_many((1 + bytes / BYTES_PER_PLACE).min(size as usize) as u32).await,
                record,
            )
        });
    let lines = admitted.map(|(places, record)| {
        let record = record.map(|mut next| {
            let key_turn = key_of(&next.new.input).map(|key| key_turns.take(Some(key)));
            (turns.take(next.own_id.take()), key_turn, next)
        });
        let progress = &progress;
        progress.inc_length(1);
        // Boxed, the future is not copied each time that it is handed on.
        Box::pin(async move {
            let outcome = match record {
                Ok((turn, key_turn, ParsedRecord { new, record, .. })) => {
                    let secrets = || Secrets::in_input(&workflow.sensitive, record.value());
                    let input = shows_inputs.then(|| secrets().mask_json(record.clone()));
                    let _done = turn.wait().await;
                    // The rare branches are boxed, since each run under way is as large as its
                    // largest branch.
                    let name = &batch.workflow;
                    let line = match key_turn {
                        _ if streams_text => Box::pin(follow::run(client, name, &new)).await,
                        Some(turn) => {
                            Box::pin(start_in_turn(client, name, &new, until, turn)).await
                        }
                        None => client.start(name, &new, until).await,
                    };
                    let mut line = line?;
                    if let Some(run_id) =
                        line.run_id.as_ref().filter(|_| line.status == Status::Succeeded)
                    {
                        let revised = revisers.revise(client, run_id, &line.output).await?;
                        line.output = revised.unwrap_or(line.output);
                    }
                    anyhow::Ok(Outcome { line, source: new.source, input })
                }
                Err(rejected) => {
                    let source = rejected.source.clone().unwrap_or_default();
                    Ok(Outcome { line: *rejected, source, input: None })
                }
            };
            drop(places);
            progress.inc(1);
            outcome
        })
    });
    let mut repeats = Repeats::default();
    let print = |mut outcome| {
        repeats.take_from(&mut outcome);
        ready(printer.print(&outcome))
    };
    lines.buffered(MAX_UNPRINTED).try_for_each(print).await?;
    repeats.report();
    unreadable?;
    // Only the first run is checked, to save reads, and none from a process with another clock.
    if let Some(run_id) = printer.first_ended.as_ref().filter(|_| !is_remote)
        && let Ok(run) = client.run(run_id).await
        && run.updated_at_ms < began_ms
    {
        // A summary has no history to fork.
        let way = match run.line.tier {
            Some(TierName::Summary) => "give it another id".to_owned(),
            _ => format!("belay fork {} --id NEW", shell_word(run_id)),
        };
        output::note(format_args!(
            "An input runs only once, so some of these results are from earlier. To run one with \
             today's files: {way}"
        ));
    }
    printer.finish(until)
}

/// Requests overtake each other, so a record is sent only once the one before it with its key has
/// its place in the queue.
async fn start_in_turn(
    client: &Client,
    workflow: &str,
    new: &NewRun,
    until: Until,
    turn: QueuePlace,
) -> Result<RunLine> {
    let done = turn.wait().await;
    let line = client.start(workflow, new, Until::Durable).await?;
    drop(done);
    if until == Until::Durable || line.is_at_rest() {
        return Ok(line);
    }
    client.start(workflow, new, until).await
}

/// Makes a function that evaluates the workflow's `key` for an input.
fn key_reader(workflow: &WorkflowView) -> impl Fn(&Json) -> Option<String> + use<> {
    let key = workflow.key.as_ref().map(|key| Template::compile(key, "", &mut |_, _| {}));
    let schema =
        key.as_ref().and(workflow.input_schema.as_ref()).and_then(|it| Schema::compile(it).ok());
    move |input| {
        let key = key.as_ref()?;
        let input = schema.as_ref().map_or(input.clone(), |it| it.with_defaults(input.clone()));
        key.text_unless_null(&Scope::of("", &[("input", input)])).ok()?
    }
}

/// The records without an id that had already run from another file.
#[derive(Default)]
struct Repeats {
    count: usize,
    /// Where the first such record is now, and where it was when it ran.
    first: Option<(String, String)>,
}

impl Repeats {
    fn take_from(&mut self, Outcome { line, source, .. }: &mut Outcome) {
        let is_run = line.status != Status::Rejected;
        if let Some(earlier) = line.source.take_if(|_| is_run) {
            self.count += 1;
            self.first.get_or_insert((source.clone(), earlier));
        }
    }

    fn report(self) {
        let Some((source, earlier)) = self.first else { return };
        output::note(printable(&format!(
            "{} without an id had run from another file, and did not run again: {source} is the \
             same as {earlier}. To run an equal record again, give it an id.",
            count(self.count, "record")
        )));
    }
}

/// Records with the same id or key go one after another, in the order of the file.
#[derive(Default)]
struct IdQueues(HashMap<String, CancellationToken>);

struct QueuePlace {
    earlier: Option<CancellationToken>,
    own: CancellationToken,
}

impl IdQueues {
    fn take(&mut self, id: Option<String>) -> QueuePlace {
        if self.0.len() > MAX_UNPRINTED {
            self.0.retain(|_, turn| !turn.is_cancelled());
        }
        let own = CancellationToken::new();
        QueuePlace { earlier: id.and_then(|id| self.0.insert(id, own.clone())), own }
    }
}

impl QueuePlace {
    /// Waits for the record before this one. The next may go once the guard is dropped.
    async fn wait(self) -> DropGuard {
        let done = self.own.drop_guard();
        if let Some(earlier) = self.earlier {
            earlier.cancelled().await;
        }
        done
    }
}
