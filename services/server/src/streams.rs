//! Server-sent events: the changes to all runs, and the history of one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use belay_node::{Error, MAX_PAGE, Views};
use belay_orchestrator::RunUpdate;
use belay_protocol::Json;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::Receiver;

use super::{Answered, Shared, aside};

const MAX_STREAMS: usize = 256;
/// A run that moves several times in this long is told of once.
const GATHERING: Duration = Duration::from_millis(100);

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

#[derive(Deserialize)]
pub(super) struct Resume {
    after: Option<i64>,
}

/// One run's history, from where its reader has come to.
struct Follower {
    views: Views,
    changes: Receiver<RunUpdate>,
    run_id: String,
    after: i64,
}

pub(super) async fn changes(State(node): Shared) -> Answered {
    serve(stream::unfold(node.watch(), async |mut changes| {
        let events = match gather(&mut changes).await {
            Some(runs) => {
                runs.values().map(|change| message("change", &Json::of(change))).collect()
            }
            None => vec![message("missed", &Json::null())],
        };
        Some((events, changes))
    }))
}

pub(super) async fn events(
    State(node): Shared,
    Path(run_id): Path<String>,
    Query(Resume { after }): Query<Resume>,
    headers: HeaderMap,
) -> Answered {
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let views = node.views().await.clone();
    let after = resumed.or(after).unwrap_or(0);
    let follower =
        Follower { views: views.clone(), changes: node.watch(), run_id: run_id.clone(), after };
    aside(move || Ok(views.events(&run_id, after, 1)?)).await?;
    serve(stream::unfold(Some(follower), async |follower| Some(follower?.next().await)))
}

impl Follower {
    /// Without itself once it has no more to tell.
    async fn next(mut self) -> (Vec<Event>, Option<Self>) {
        loop {
            let views = self.views.clone();
            let run_id = self.run_id.clone();
            let after = self.after;
            // In this order, or a run that ends in between would lose its last events.
            let read =
                move || Ok((views.has_ended(&run_id)?, views.events(&run_id, after, MAX_PAGE)?));
            let lines = match aside(read).await {
                Ok((true, page)) if page.lines.is_empty() => {
                    return (vec![message("end", &Json::null())], None);
                }
                Ok((_, page)) => page.lines,
                Err(cause) => {
                    return (vec![message("failure", &Json::of(&cause.0.to_string()))], None);
                }
            };
            if let Some(last) = lines.last().map(|last| last.seq) {
                self.after = last;
                let events = lines
                    .iter()
                    .map(|it| Event::default().id(it.seq.to_string()).data(Json::of(it).text()));
                return (events.collect(), Some(self));
            }
            while let Some(runs) = gather(&mut self.changes).await
                && !runs.contains_key(&self.run_id)
            {}
        }
    }
}

/// The latest change to each run that has had one. None if more came than are kept.
async fn gather(changes: &mut Receiver<RunUpdate>) -> Option<BTreeMap<String, RunUpdate>> {
    let first = changes.recv().await.ok();
    tokio::time::sleep(GATHERING).await;
    let rest = (0..changes.len()).map(|_| changes.try_recv().ok());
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

fn serve(batches: impl Stream<Item = Vec<Event>> + Send + 'static) -> Answered {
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
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response())
}
