//! A workflow's triggers, compiled.

mod calendar;
mod compile;

use std::collections::BTreeSet;

pub use calendar::{Calendar, read_time, write_time};

use crate::expr::{Expression, Template};
use crate::{Missed, ReadFrom};

/// The triggers of one workflow, each kind in the order in which it is written.
#[derive(Debug, Default)]
pub struct Triggers {
    pub topics: Vec<TopicTrigger>,
    pub schedules: Vec<Schedule>,
}

/// A trigger that acts on the records of a topic.
#[derive(Debug)]
pub struct TopicTrigger {
    pub name: String,
    pub topic: String,
    pub from: ReadFrom,
    pub when: Option<Expression>,
    pub action: TriggerAction,
}

/// What a trigger does with a record.
#[derive(Debug)]
pub enum TriggerAction {
    Start { input: Template },
    Signal { run: Template, signal: String, value: Template },
    Amend { run: Template, patch: Template },
}

/// A trigger that starts a run at each of its times.
#[derive(Debug)]
pub struct Schedule {
    pub name: String,
    pub calendar: Calendar,
    pub missed: Missed,
    pub input: Template,
}

impl Triggers {
    /// Lists the topics that the workflow reads.
    pub fn topic_names(&self) -> BTreeSet<&String> {
        self.topics.iter().map(|trigger| &trigger.topic).collect()
    }

    /// Lists the triggers that read one topic.
    pub fn on<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a TopicTrigger> {
        self.topics.iter().filter(move |trigger| trigger.topic == topic)
    }
}

impl TopicTrigger {
    /// Whether the trigger starts runs, and does not signal or amend them.
    pub fn starts_runs(&self) -> bool {
        matches!(self.action, TriggerAction::Start { .. })
    }

    /// Lists the trigger's templates, each with the key that it is written under.
    pub fn templates(&self) -> Vec<(&'static str, &Template)> {
        match &self.action {
            TriggerAction::Start { input } => vec![("input", input)],
            TriggerAction::Signal { run, value, .. } => vec![("run", run), ("value", value)],
            TriggerAction::Amend { run, patch } => vec![("run", run), ("amend", patch)],
        }
    }

    /// Whether any of the trigger's expressions reads this variable.
    pub fn reads(&self, variable: &str) -> bool {
        let templates = self.templates().into_iter().flat_map(|(_, it)| it.expressions(""));
        let expressions = templates.map(|(_, expression)| expression).chain(&self.when);
        expressions.flat_map(Expression::reads).any(|(name, _)| name == variable)
    }
}
