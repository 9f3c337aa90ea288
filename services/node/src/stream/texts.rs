//! The texts of one run's attempts in flight, as one reader has seen them.
//!
//! Invariant: the pieces that a reader gets of a text always join up to the start of that text,
//! masked. After a gap nothing more of it is shown, since the gap may have cut a secret in two.

use std::collections::HashMap;
use std::time::Duration;

use belay_core::history::EventView;
use belay_core::{Secrets, StepId, StreamMasker};
use belay_protocol::delta::{Delta, TextStatus};

use super::{StreamItem, TextDelta, TextSource};
use crate::deltas::Subscription;

/// The event that ends an attempt waits this long for the rest of a text that has begun.
const END_OF_TEXT_TIMEOUT: Duration = Duration::from_secs(2);
/// A text is given up if this much of it in a row may be a secret.
const MAX_HELD_BYTES: usize = 256 << 10;
const ENDS_OF_ATTEMPTS: [&str; 5] =
    ["StepSucceeded", "AttemptFailed", "AttemptLost", "StepFailed", "StepStopped"];

pub(super) struct Texts {
    pub subscription: Subscription,
    /// How far deltas may lag behind the events of their attempt.
    transit_time: Duration,
    /// The reader asked for no event up to this one, so the start of such an attempt is not seen.
    resumed_after: i64,
    secrets: Secrets,
    /// The event up to which the run's secrets are known.
    secrets_seq: i64,
    by_step: HashMap<StepId, Text>,
}

#[derive(Default)]
struct Text {
    /// The event that started its attempt.
    seq: i64,
    /// It is None until the first delta.
    source: Option<TextSource>,
    received_bytes: usize,
    shown_characters: usize,
    masker: StreamMasker,
    is_closed: bool,
}

impl Texts {
    pub fn new(subscription: Subscription, transit_time: Duration, resumed_after: i64) -> Self {
        Self {
            subscription,
            transit_time,
            resumed_after,
            secrets: Secrets::default(),
            secrets_seq: 0,
            by_step: HashMap::new(),
        }
    }

    /// Takes the secrets that the run had as of event `seq`.
    pub fn set_secrets(&mut self, secrets: Secrets, seq: i64) {
        // Equal ones are kept, since they are compiled already.
        if secrets != self.secrets {
            self.secrets = secrets;
        }
        self.secrets_seq = seq;
    }

    /// Adds what has come of the attempts that had started by event `after`.
    pub fn collect(&mut self, after: i64, items: &mut Vec<StreamItem>) {
        for delta in self.subscription.take(after.min(self.secrets_seq)) {
            let step = delta.position.step;
            let seq = delta.position.seq;
            let is_new = self.by_step.get(&step).is_none_or(|text| text.seq < seq);
            if is_new && seq <= self.resumed_after && delta.offset == 0 {
                self.by_step.insert(step, Text { seq, ..Text::default() });
            }
            let text = self.by_step.get_mut(&step).filter(|it| it.seq == seq && !it.is_closed);
            text.into_iter().for_each(|text| text.extend(&delta, &self.secrets, items));
        }
    }

    /// How long an event is to wait for the deltas that belong before it.
    pub fn delay_of(&self, event: &EventView) -> Duration {
        match ended_step(event).and_then(|step| self.by_step.get(&step)) {
            Some(Text { is_closed: false, source: Some(_), .. }) => END_OF_TEXT_TIMEOUT,
            Some(Text { is_closed: false, .. }) => self.transit_time,
            _ => Duration::ZERO,
        }
    }

    /// Opens or closes a text, for an event that the reader is about to get.
    pub fn note(&mut self, event: &EventView, items: &mut Vec<StreamItem>) {
        if let Some(step) = event.step()
            && event.kind == "AttemptStarted"
        {
            self.by_step.insert(step, Text { seq: event.seq, ..Text::default() });
        }
        let ended = ended_step(event).and_then(|step| self.by_step.remove(&step));
        let unfinished = ended.filter(|text| !text.is_closed && event.kind == "StepSucceeded");
        items.extend(unfinished.and_then(|text| text.source).map(StreamItem::Missed));
    }
}

impl Text {
    fn extend(&mut self, delta: &Delta, secrets: &Secrets, items: &mut Vec<StreamItem>) {
        let agent = delta.agent.clone();
        let source = TextSource { step: delta.position.step, agent, attempt: delta.attempt };
        self.source = Some(source.clone());
        let is_next = delta.offset == self.received_bytes;
        self.received_bytes += delta.text.len();
        let mut text = if is_next { self.masker.push(secrets, &delta.text) } else { String::new() };
        let is_truncated = !is_next
            || delta.status == TextStatus::Truncated
            || self.masker.held_bytes() > MAX_HELD_BYTES;
        // What is held back of any other text may be the start of a secret, and is never shown.
        if delta.status == TextStatus::Complete && !is_truncated {
            text += &self.masker.finish(secrets);
        }
        self.is_closed = is_truncated || delta.status != TextStatus::Open;
        if !text.is_empty() {
            let offset = self.shown_characters;
            self.shown_characters += text.chars().count();
            items.push(StreamItem::Delta(TextDelta { source: source.clone(), offset, text }));
        }
        items.extend(is_truncated.then_some(StreamItem::Missed(source)));
    }
}

/// Returns the step whose attempt in flight, if it has one, is over with this event.
fn ended_step(event: &EventView) -> Option<StepId> {
    event.step().filter(|_| ENDS_OF_ATTEMPTS.iter().any(|name| event.kind == *name))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::deltas::DeltaHub;

    #[test]
    fn the_end_of_an_attempt_waits_for_a_first_delta_that_may_be_on_its_way() {
        let event = |kind: &str, step: u32| -> EventView {
            let event = json!({"run_id": "w:1", "seq": 1, "at_ms": 0, "type": kind, "step": step});
            serde_json::from_value(event).unwrap()
        };
        let transit_time = Duration::from_millis(7);
        let mut texts = Texts::new(Arc::new(DeltaHub::default()).subscribe("w:1"), transit_time, 0);
        texts.note(&event("AttemptStarted", 1), &mut Vec::new());
        let delays = [1, 2].map(|step| texts.delay_of(&event("StepSucceeded", step)));
        assert_eq!(delays, [transit_time, Duration::ZERO]);
    }
}
