//! Turns a record of a topic into the command that a trigger sends.
//!
//! Invariant: the command depends only on the record and on where it is, and not on the trigger's
//! name. So a record that is read again counts once.

use belay_protocol::json::digest;
use belay_protocol::{Code, Json, MAX_VALUE_BYTES, StepError};
use belay_spec::Plan;
use belay_spec::expr::{Scope, Template};
use belay_spec::trigger::{TopicTrigger, TriggerAction};
use serde_json::json;

use crate::trigger_error::{discreet, of_trigger};
use crate::{Command, Delivery, Start};

/// A record of a topic, as a trigger's expressions see it.
pub struct TopicRecord {
    /// Null stands for a tombstone.
    pub value: Json,
    pub key: Json,
    pub headers: Json,
    /// Where the record is, as `TOPIC[PARTITION]@OFFSET`.
    pub source: String,
    /// Tells the topic from an earlier one of its name, which had the same offsets.
    pub topic_id: String,
}

impl TopicRecord {
    /// Returns the trigger's command for this record, or `None` if the trigger skips it.
    pub fn command(
        &self,
        trigger: &TopicTrigger,
        plan: &Plan,
    ) -> Result<Option<Delivery>, StepError> {
        let variables = [
            ("value", self.value.clone()),
            ("key", self.key.clone()),
            ("headers", self.headers.clone()),
        ];
        let scope = Scope::of("", &variables);
        let delivery = match trigger.when.as_ref().map(|when| when.holds(&scope)) {
            // Tombstones are normal in a compacted topic, and most conditions fail on one.
            None | Some(Err(_)) if self.value.is_null() => Ok(None),
            Some(Ok(false)) => Ok(None),
            Some(Err(error)) => Err(discreet(error, plan)),
            None | Some(Ok(true)) => self.delivery(trigger, plan, &scope).map(Some),
        };
        delivery.map_err(|error| of_trigger(error, &trigger.name, plan))
    }

    fn delivery(
        &self,
        trigger: &TopicTrigger,
        plan: &Plan,
        scope: &Scope,
    ) -> Result<Delivery, StepError> {
        let fill = |template: &Template| template.json(scope).map_err(|it| discreet(it, plan));
        let origin = |_: &str| format!("{} of {}", self.source, self.topic_id);
        let admit = |input| Start::admit(plan.workflow(), input, None, MAX_VALUE_BYTES, origin);
        let by = format!("trigger {}", trigger.name);
        let (run, content, command) = match &trigger.action {
            TriggerAction::Start { input } => {
                let input = fill(input)?;
                let start = Start::new(plan.hash().to_owned(), input.clone(), self.source.clone());
                return Ok(Delivery { to: admit(&input)?, command: Command::Start(start) });
            }
            TriggerAction::Signal { run, signal, value } => {
                let value = fill(value)?;
                (
                    run,
                    Json::of(&(signal, &value)),
                    Command::Signal { name: signal.clone(), value, by },
                )
            }
            TriggerAction::Amend { run, patch } => {
                let patch = fill(patch)?;
                (run, patch.clone(), Command::Amend { patch, by })
            }
        };
        let fits = content.within(MAX_VALUE_BYTES);
        fits.map_err(|cause| Code::TooLarge.error(format!("what it sends {cause}")))?;
        let id = fill(run)?;
        let named = Json::from(json!({"id": id}));
        let to = admit(&named).ok().filter(|_| !id.is_null()).ok_or_else(|| {
            Code::InvalidInput.error("`run` must give a run's id, as an integer or a short text")
        })?;
        // One record may reach a run through several triggers, and each command needs its own key.
        let key = digest(&[&origin(""), &content.digest()]);
        Ok(Delivery { to, command: command.with_key(Some(key)) })
    }
}
