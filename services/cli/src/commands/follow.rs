//! `belay events --follow` and `belay run --stream`: watching a run as it goes.

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use belay_core::RunLine;
use belay_node::{NewRun, StreamItem};
use belay_orchestrator::Until;
use serde_json::{Value, json};

use crate::client::Client;
use crate::output::deltas::TextPrinter;
use crate::output::{self, PipeClosed};

const CATCH_UP_INTERVAL: Duration = Duration::from_millis(20);

/// Prints a run's events as they happen, and with `deltas` its agents' text too.
pub async fn events(client: &Client, run_id: &str, deltas: bool, json: bool) -> Result<ExitCode> {
    let printer = RefCell::new(TextPrinter::new(stdout(), run_id));
    let show_json = |item: &StreamItem| match item {
        StreamItem::Event(event) => output::print_json(event),
        StreamItem::Delta(delta) => output::print_json(&with_type("delta", json!(delta))),
        StreamItem::Missed(source) => output::print_json(&with_type("missed", json!(source))),
        StreamItem::End => Ok(()),
    };
    let show_text = |item: &StreamItem| {
        let mut printer = printer.borrow_mut();
        let event = if let StreamItem::Event(event) = item { Some(event) } else { None };
        match printer.print(item).and_then(|()| event.map_or(Ok(()), |_| printer.end_line())) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Err(PipeClosed.into()),
            printed => printed?,
        }
        event.map_or(Ok(()), |event| output::print(output::events::line(event)))
    };
    let show = |item: &StreamItem| if json { show_json(item) } else { show_text(item) };
    client.follow(run_id, deltas, &Cell::new(0), show).await?;
    Ok(ExitCode::SUCCESS)
}

fn with_type(name: &str, mut fields: Value) -> Value {
    fields["type"] = name.into();
    fields
}

/// Starts a run and waits until it is at rest, while its agents' text goes to standard error.
pub async fn run(client: &Client, workflow: &str, new: &NewRun) -> Result<RunLine> {
    let started = client.start(workflow, new, Until::Durable).await?;
    let Some(run_id) = started.run_id.as_deref().filter(|_| !started.is_at_rest()) else {
        return Ok(started);
    };
    let printer = RefCell::new(TextPrinter::new(stderr(), run_id));
    let after = Cell::new(0);
    let is_following = Cell::new(true);
    let follow = async {
        let show = |item: &StreamItem| Ok(printer.borrow_mut().print(item)?);
        if let Err(cause) = client.follow(run_id, true, &after, show).await {
            output::note(format_args!("warning: the run's text cannot be shown: {cause:#}"));
        }
        is_following.set(false);
        std::future::pending().await
    };
    let finish = async {
        // The same record is the same run, so this only waits for it.
        let line = client.start(workflow, new, Until::AtRest).await?;
        while is_following.get() && !client.events(run_id, after.get()).await?.lines.is_empty() {
            tokio::time::sleep(CATCH_UP_INTERVAL).await;
        }
        anyhow::Ok(line)
    };
    let line = tokio::select! { line = finish => line, never = follow => never };
    let _ = printer.borrow_mut().end_line();
    line
}
