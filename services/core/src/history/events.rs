//! Events as `belay events` and the API show them.

use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::History;
use crate::{Event, Fact, StepId};

/// An event as one flat object.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    pub run_id: String,
    /// The event's number in its run, from 1.
    pub seq: i64,
    pub at_ms: Millis,
    /// The name of the event's record in `schemas/event.avsc`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The fields of that record.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl EventView {
    /// Returns the step that the event is about, if it names one.
    pub fn step(&self) -> Option<StepId> {
        self.fields.get("step")?.as_u64()?.try_into().ok()
    }

    /// Shows an event as it is. For a run that has secrets, use [`History::event`].
    pub fn unmasked(event: &Event) -> Self {
        let tagged = match json!(event.fact) {
            Value::Object(tagged) => tagged.into_iter().next(),
            _ => None,
        };
        let Some((kind, Value::Object(mut fields))) = tagged else {
            unreachable!("every fact is a variant with named fields")
        };
        if let Fact::RunStarted { .. } = event.fact {
            // The token is shown as part of each step's key.
            fields.shift_remove("token");
            fields.shift_remove("arrival");
        }
        // Most events have none of these, and are shown as they were before the fields existed.
        fields.retain(|name, value| !(value.is_null() && ["code_hash", "redo"].contains(&&**name)));
        Self { run_id: event.run_id.clone(), seq: event.seq, at_ms: event.at_ms, kind, fields }
    }
}

impl Event {
    /// Returns the JSON of [`EventView::unmasked`].
    pub fn to_json(&self) -> Value {
        json!(EventView::unmasked(self))
    }
}

impl History<'_> {
    /// Returns one of this history's events with its secrets masked. The copy cannot be applied.
    pub fn masked_event(&self, event: &Event) -> Event {
        self.masked(event.clone())
    }

    /// Shows one of this history's events, with its secrets masked.
    pub fn event(&self, event: &Event) -> EventView {
        let mut view = EventView::unmasked(&self.masked_event(event));
        // A caller chooses its trace ids, and their type has no room for a mask.
        if let Fact::TraceJoined { traceparent } = &event.fact {
            view.fields["traceparent"] = self.masked(String::from(*traceparent)).into();
        }
        view
    }
}
