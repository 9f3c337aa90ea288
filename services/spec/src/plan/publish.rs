//! Compiles `publish` into a call of a built-in contract, so that it is a step like any other.

use serde_json::json;

use super::{ActionKind, Compiler, SpecError};
use crate::expr::Template;
use crate::{check_topic, files};

/// The irreversible contract that `publish` calls. The orchestrator serves it, and no worker does.
pub const PUBLISH_AGENT: &str = "belay-publish";

impl Compiler {
    pub(super) fn publish(&mut self, action: &files::Action, topic: &str, at: &str) -> ActionKind {
        if let Err(cause) = check_topic(topic) {
            let fix = "write the topic's whole name out, with no expression";
            self.errors.push(SpecError::new(format!("{at}/publish"), cause, fix));
        }
        if action.value.is_none() {
            let fix = "add `value`, or `value: null` for a tombstone";
            self.errors.push(SpecError::new(at, "`publish` has nothing to write", fix));
        }
        // The fields are named as the action's keys, so that an error in one points at its line.
        let mut record = json!(files::Action { publish: None, optional: false, ..action.clone() });
        record["topic"] = check_topic(topic).map_or("", |()| topic).into();
        let input = Template::compile(&record, at, &mut |at, cause| {
            self.errors.push(SpecError::new(at, cause, "correct the expression"));
        });
        ActionKind::Call { agent: PUBLISH_AGENT.to_owned(), input }
    }
}
