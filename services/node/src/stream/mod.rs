//! Follows one run as it goes: its events, and the text that its agents are writing.
//!
//! Invariant: an attempt's deltas come after the event that starts it, and before the one that ends it.

mod texts;

use std::collections::VecDeque;
use std::time::Duration;

use belay_core::StepId;
use belay_core::history::EventView;
use belay_orchestrator::RunUpdate;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until};

use crate::error::Error;
use crate::node::Node;
use crate::views::{MAX_PAGE, Views};
use texts::Texts;

/// A run that changes several times within this long is read once.
const READ_INTERVAL: Duration = Duration::from_millis(100);
/// Through Kafka, an attempt's deltas are given this long to arrive after its last event.
const TRANSIT_TIME: Duration = Duration::from_millis(250);

/// One message of a run's stream.
pub enum StreamItem {
    /// An event of the run's history, masked.
    Event(EventView),
    Delta(TextDelta),
    /// The rest of this attempt's text is left out, since a piece of it was lost.
    Missed(TextSource),
    /// The run has ended, and nothing follows.
    End,
}

/// The attempt that writes a text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TextSource {
    pub step: StepId,
    /// Each agent of a step counts its own attempts, so a fallback starts again from 1.
    pub agent: String,
    pub attempt: u32,
}

/// The next piece of a text, masked.
#[derive(Serialize, Deserialize)]
pub struct TextDelta {
    #[serde(flatten)]
    pub source: TextSource,
    /// How many characters of the text come before this piece.
    pub offset: usize,
    pub text: String,
}

/// One reader's place in a run.
pub struct RunStream {
    views: Views,
    changes: Receiver<Option<RunUpdate>>,
    run_id: String,
    /// The last event that the reader has been given.
    after: i64,
    /// The events that have been read from the store, and not given yet.
    events: VecDeque<EventView>,
    read_at: Instant,
    /// When to read the store again. It is None while the run is not known to have changed.
    next_read: Option<Instant>,
    /// The run has ended, and all its events have been read.
    is_fully_read: bool,
    /// It is None for a reader that wants no deltas.
    texts: Option<Texts>,
}

impl Node {
    /// Follows a run from the event after `after`.
    pub async fn follow(&self, run_id: &str, after: i64, deltas: bool) -> Result<RunStream, Error> {
        let views = self.views().await.clone();
        let mut texts = None;
        if deltas {
            let subscription = self.backend.deltas().await.subscribe(run_id);
            let transit_time =
                if self.backend.is_standalone() { Duration::ZERO } else { TRANSIT_TIME };
            texts = Some(Texts::new(subscription, transit_time, after));
        }
        let mut stream = RunStream {
            views,
            changes: self.watch(),
            run_id: run_id.to_owned(),
            after,
            events: VecDeque::new(),
            read_at: Instant::now(),
            next_read: None,
            is_fully_read: false,
            texts,
        };
        stream.read().await?;
        Ok(stream)
    }
}

impl RunStream {
    /// Waits for the next messages. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Vec<StreamItem>, Error> {
        loop {
            let (items, held_until) = self.take_ready();
            if !items.is_empty() {
                return Ok(items);
            }
            if held_until.is_none() && self.is_fully_read {
                return Ok(vec![StreamItem::End]);
            }
            let wake_at = held_until.or(self.next_read);
            // A delta that is left waits for the event that starts its attempt.
            let is_delta_waiting =
                self.texts.as_ref().is_some_and(|it| !it.subscription.is_empty());
            let is_due = |time: Instant| is_delta_waiting || time <= Instant::now();
            if held_until.is_none() && self.next_read.is_some_and(is_due) {
                self.read().await?;
                continue;
            }
            let filled = async {
                match &self.texts {
                    Some(texts) => texts.subscription.filled().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = filled => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                () = changed(&mut self.changes, &self.run_id) => {
                    self.next_read.get_or_insert(Instant::now() + READ_INTERVAL);
                }
            }
        }
    }

    /// Merges events and deltas. Also returns until when the next event waits for deltas, if it does.
    fn take_ready(&mut self) -> (Vec<StreamItem>, Option<Instant>) {
        let mut items = Vec::new();
        loop {
            if let Some(texts) = &mut self.texts {
                texts.collect(self.after, &mut items);
                if let Some(event) = self.events.front() {
                    let due = self.read_at + texts.delay_of(event);
                    if due > Instant::now() {
                        return (items, Some(due));
                    }
                    texts.note(event, &mut items);
                }
            }
            let Some(event) = self.events.pop_front() else { return (items, None) };
            self.after = event.seq;
            items.push(StreamItem::Event(event));
        }
    }

    async fn read(&mut self) -> Result<(), Error> {
        let views = self.views.clone();
        let run_id = self.run_id.clone();
        let after = self.after;
        let needs_secrets = self.texts.is_some();
        // The order matters: a run that ends in between must not lose its last events, and the
        // secrets must be at least as new as the events.
        let read = move || {
            let has_ended = views.has_ended(&run_id)?;
            let page = views.events(&run_id, after, MAX_PAGE)?;
            let secrets = needs_secrets.then(|| views.secrets(&run_id)).transpose()?;
            Ok::<_, Error>((has_ended, page, secrets))
        };
        let read = tokio::task::spawn_blocking(read).await.map_err(Error::unavailable)?;
        let (has_ended, page, secrets) = read?;
        if let Some((texts, (secrets, seq))) = self.texts.as_mut().zip(secrets) {
            texts.set_secrets(secrets, seq);
        }
        self.read_at = Instant::now();
        self.next_read = page.next.map(|_| self.read_at);
        self.is_fully_read = has_ended && page.next.is_none();
        self.events = page.lines.into();
        Ok(())
    }
}

/// Returns once the run has changed, or once notices have been missed, so that it may have.
async fn changed(changes: &mut Receiver<Option<RunUpdate>>, run_id: &str) {
    loop {
        match changes.recv().await {
            Ok(Some(change)) if change.run_id != run_id => {}
            Err(RecvError::Closed) => std::future::pending().await,
            _ => return,
        }
    }
}
