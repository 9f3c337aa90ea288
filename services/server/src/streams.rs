//! Server-sent events: the changes to all runs, and the history of one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::{OperationInput, OperationOutput};
use axum::Extension;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::response::sse::{Event, KeepAlive, Sse};
use belay_node::{Error, StreamItem};
use belay_orchestrator::RunUpdate;
use belay_protocol::Json;
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::Receiver;
use tokio_util::sync::CancellationToken;

use super::caller::Scope;
use super::extract::{NodeState, Query, RunPath, describe_header};
use super::problem::ApiError;
use super::reply::{Described, Responses, described, response, text_schema};

const MAX_STREAMS: usize = 256;
/// A run that changes several times within this time is reported once.
const DEBOUNCE: Duration = Duration::from_millis(100);

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

/// Where a reader takes up a run's history.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Resume {
    /// The `seq` of the event to go on after.
    after: Option<i64>,
    /// Also send the text that agents are writing, as `delta` messages.
    #[serde(default)]
    deltas: bool,
}

/// Describes a stream of server-sent events.
pub(super) struct EventStream;

pub(super) async fn changes(State(node): NodeState, scope: Scope) -> Described<EventStream> {
    serve(stream::unfold((node.watch(), scope), async |(mut changes, scope)| {
        let events = match debounced_changes(&mut changes).await {
            Some(runs) => {
                let allowed = runs.values().filter(|change| scope.has_run(&change.run_id));
                allowed.map(|change| message("change", &Json::of(change))).collect()
            }
            None => vec![message("missed", &Json::null())],
        };
        Some((events, (changes, scope)))
    }))
}

/// On the data folder's socket, `closing` ends the stream, or its owner could never leave.
pub(super) async fn events(
    State(node): NodeState,
    Path(RunPath { run: run_id }): Path<RunPath>,
    Resume { after, deltas }: Resume,
    closing: Option<Extension<CancellationToken>>,
) -> Described<EventStream> {
    let run = node.follow(&run_id, after.unwrap_or(0), deltas).await?;
    let batches = stream::unfold(Some(run), async |run| {
        let mut run = run?;
        Some(match run.next().await {
            Ok(items) => {
                let has_ended = matches!(items.last(), Some(StreamItem::End));
                (items.iter().map(message_of).collect(), (!has_ended).then_some(run))
            }
            Err(cause) => (vec![message("failure", &Json::of(&cause.to_string()))], None),
        })
    });
    let closing = closing.map(|Extension(closing)| closing).unwrap_or_default();
    serve(batches.take_until(closing.cancelled_owned()))
}

fn message_of(item: &StreamItem) -> Event {
    match item {
        StreamItem::Event(it) => Event::default().id(it.seq.to_string()).data(Json::of(it).text()),
        StreamItem::Delta(delta) => message("delta", &Json::of(delta)),
        StreamItem::Missed(source) => message("missed", &Json::of(source)),
        StreamItem::End => message("end", &Json::null()),
    }
}

/// Waits for changes, and returns each run's latest. It returns None if some were missed.
async fn debounced_changes(
    changes: &mut Receiver<Option<RunUpdate>>,
) -> Option<BTreeMap<String, RunUpdate>> {
    let first = changes.recv().await.ok().flatten();
    tokio::time::sleep(DEBOUNCE).await;
    let rest = (0..changes.len()).map(|_| changes.try_recv().ok().flatten());
    let all = [first].into_iter().chain(rest);
    let runs: Option<_> = all.map(|change| change.map(|it| (it.run_id.clone(), it))).collect();
    if runs.is_none() {
        *changes = changes.resubscribe();
    }
    runs
}

fn message(name: &str, data: &Json) -> Event {
    Event::default().event(name).data(data.text())
}

fn serve(batches: impl Stream<Item = Vec<Event>> + Send + 'static) -> Described<EventStream> {
    let turn = STREAMS.try_acquire().map_err(|_| {
        Error::Unavailable(format!(
            "{MAX_STREAMS} streams are open; close one, or ask another node"
        ))
    })?;
    // A proxy may hold back the headers until something follows them.
    let opening = stream::iter([vec![Event::default().comment("open")]]);
    let events = opening.chain(batches).flat_map(stream::iter).map(move |event| {
        let _held = &turn;
        Ok::<_, Infallible>(event)
    });
    described(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())))
}

impl<S: Sync> FromRequestParts<S> for Resume {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query(Self { after, deltas }) = Query::from_request_parts(parts, state).await?;
        let header = parts.headers.get("last-event-id");
        Ok(Self { after: header.and_then(|id| id.to_str().ok()?.parse().ok()).or(after), deltas })
    }
}

impl OperationInput for Resume {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Self>::operation_input(context, operation);
        describe_header(context, operation, "Last-Event-ID", "The same as `after`.");
    }
}

impl OperationOutput for EventStream {
    type Inner = Self;

    fn inferred_responses(_: &mut GenContext, _: &mut Operation) -> Responses {
        vec![response(200, "Server-sent events", [("text/event-stream", text_schema())])]
    }
}
