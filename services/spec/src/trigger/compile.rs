//! Compiles a workflow's `triggers`, and collects every error on the way.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Calendar, Schedule, TopicTrigger, TriggerAction, Triggers};
use crate::plan::{Compiler, SpecError};
use crate::{Trigger, check_name, check_topic};

/// The key that tells each kind of trigger, with the other keys that it takes. The first that a
/// trigger has counts.
const KINDS: [(&str, &[&str]); 4] = [
    ("cron", &["timezone", "missed", "input"]),
    ("amend", &["topic", "when", "from", "run"]),
    ("signal", &["topic", "when", "from", "run", "value"]),
    ("topic", &["when", "from", "input"]),
];

impl Compiler {
    /// Compiles a workflow's triggers, leaving out those that have errors.
    pub fn triggers(&mut self, written: &[Trigger]) -> Triggers {
        let mut triggers = Triggers::default();
        let mut names = BTreeSet::new();
        for (index, trigger) in written.iter().enumerate() {
            let at = format!("/triggers/{index}");
            let name = &trigger.name;
            if let Err(cause) = check_name(name) {
                self.errors.push(SpecError::new(format!("{at}/name"), cause, "rename it"));
            } else if !names.insert(name) {
                let cause = format!("there are two triggers named `{name}`");
                self.errors.push(SpecError::new(format!("{at}/name"), cause, "rename one of them"));
            }
            self.check_keys(trigger, &at);
            match (&trigger.cron, &trigger.topic) {
                (Some(line), _) => triggers.schedules.extend(self.schedule(trigger, line, &at)),
                (_, Some(topic)) => triggers.topics.extend(self.topic_trigger(trigger, topic, &at)),
                (None, None) => {
                    let cause = format!("nothing sets off trigger `{name}`");
                    self.errors.push(SpecError::new(at, cause, "add `topic` or `cron`"));
                }
            }
        }
        triggers
    }

    fn check_keys(&mut self, trigger: &Trigger, at: &str) {
        let Value::Object(written) = json!(trigger) else { return };
        let Some((kind, own)) = KINDS.iter().find(|(kind, _)| written.contains_key(*kind)) else {
            return;
        };
        for key in written.keys().map(String::as_str) {
            if key != "name" && key != *kind && !own.contains(&key) {
                let lacks_action = *kind == "topic" && matches!(key, "run" | "value");
                let fix = if lacks_action { "add `signal` or `amend`" } else { "remove it" };
                let cause = format!("`{key}` has no meaning beside `{kind}`");
                self.errors.push(SpecError::new(format!("{at}/{key}"), cause, fix));
            }
        }
    }

    fn schedule(&mut self, trigger: &Trigger, line: &str, at: &str) -> Option<Schedule> {
        let input = self.template(trigger.input.as_ref().unwrap_or(&json!({})), at, "input");
        let calendar = Calendar::parse(line, trigger.timezone.as_deref().unwrap_or("UTC"), at);
        Some(Schedule {
            name: trigger.name.clone(),
            calendar: calendar.map_err(|errors| self.errors.extend(errors)).ok()?,
            missed: trigger.missed.unwrap_or_default(),
            input,
        })
    }

    fn topic_trigger(&mut self, trigger: &Trigger, topic: &str, at: &str) -> Option<TopicTrigger> {
        if let Err(cause) = check_topic(topic) {
            let fix = "write the topic's whole name out, with no expression";
            self.errors.push(SpecError::new(format!("{at}/topic"), cause, fix));
        }
        let when = trigger.when.as_ref().and_then(|it| self.condition(it, &format!("{at}/when")));
        let whole_value = json!("${value}");
        let mut template = |written: &Option<Value>, key| {
            self.template(written.as_ref().unwrap_or(&whole_value), at, key)
        };
        let action = match (&trigger.amend, &trigger.signal) {
            (None, None) => TriggerAction::Start { input: template(&trigger.input, "input") },
            _ if trigger.run.is_none() => {
                let cause = format!("trigger `{}` names no run", trigger.name);
                let fix = "add the run's id, as in `run: \"${value.id}\"`";
                self.errors.push(SpecError::new(at, cause, fix));
                return None;
            }
            (Some(_), _) => TriggerAction::Amend {
                run: template(&trigger.run, "run"),
                patch: template(&trigger.amend, "amend"),
            },
            (None, Some(signal)) => TriggerAction::Signal {
                run: template(&trigger.run, "run"),
                signal: signal.clone(),
                value: template(&trigger.value, "value"),
            },
        };
        Some(TopicTrigger {
            name: trigger.name.clone(),
            topic: topic.to_owned(),
            from: trigger.from.unwrap_or_default(),
            when,
            action,
        })
    }
}
