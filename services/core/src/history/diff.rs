//! Where two runs differ, step by step.

use belay_protocol::{Json, StepError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::entry::Entry;
use super::timeline::Timeline;
use super::{ActionName, History, StepStatus, changes};
use crate::{Secrets, Work};

const MAX_DIFFERENCES: usize = 1000;

/// The differences between two runs.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    pub differences: Vec<Difference>,
    /// Whether there are more differences than these.
    pub truncated: bool,
}

/// One value that differs between run `a` and run `b`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// This is null for the run's own input, status and output.
    pub state: Option<String>,
    pub workflow: Option<String>,
    pub visit: Option<u32>,
    pub branch: Option<String>,
    /// A JSON pointer into the step, or empty for a step that only one run has.
    pub path: String,
    pub a: Value,
    pub b: Value,
}

/// What is compared of a step. Times and attempts are left out, since they always differ.
#[derive(Serialize)]
struct ComparedStep<'a> {
    kind: ActionName,
    agent: Option<&'a str>,
    contract_version: Option<&'a str>,
    prompt: Value,
    input: Value,
    status: StepStatus,
    output: Value,
    error: Option<&'a StepError>,
    next: Option<&'a str>,
}

/// What is compared of the ends of two runs.
#[derive(Serialize)]
struct ComparedEnding {
    status: &'static str,
    output: Json,
    error: Option<StepError>,
}

impl History<'_> {
    /// Compares this run with another, and masks the secrets of both.
    pub fn diff(&self, other: &History) -> Diff {
        let a = Timeline::of(self.events);
        let b = Timeline::of(other.events);
        let secrets = self.secrets.clone().with(&other.secrets);
        let mut diff = Diff::default();
        diff.compare(None, &json!({"input": a.input}), &json!({"input": b.input}), &secrets);

        let counts = |entry: &&Entry| !entry.is_superseded;
        for entry in a.entries.iter().filter(counts) {
            match b.latest_at(&entry.address) {
                Some(counterpart) => diff.compare(
                    Some(entry),
                    &self.compared_fields(entry),
                    &other.compared_fields(counterpart),
                    &secrets,
                ),
                None if has_parent_in(&a, entry, &b) => {
                    diff.compare(Some(entry), &self.compared_fields(entry), &Value::Null, &secrets)
                }
                None => {}
            }
        }
        for entry in b.entries.iter().filter(counts) {
            if a.latest_at(&entry.address).is_none() && has_parent_in(&b, entry, &a) {
                diff.compare(Some(entry), &Value::Null, &other.compared_fields(entry), &secrets);
            }
        }

        let [a, b] = [a, b].map(|timeline| match timeline.ending {
            Some((status, output, error)) => {
                json!(ComparedEnding { status: status.name(), output, error })
            }
            None => {
                json!(ComparedEnding { status: "not ended", output: Json::null(), error: None })
            }
        });
        diff.compare(None, &a, &b, &secrets);
        diff
    }

    fn compared_fields(&self, entry: &Entry) -> Value {
        let agent = entry.first_agent().map(|_| entry.agent.as_str());
        let input = entry.input();
        let output = entry.output().map(|output| output.value());
        let (input, output) = match entry.work() {
            // A group's input and output are compared in its branches, except for who won a race.
            Some(Work::Group { .. }) => {
                let of_a_race = output.filter(|output| output.get("scores").is_some());
                (json!(null), json!(of_a_race.map(|it| json!({"branch": it["branch"]}))))
            }
            Some(Work::Agent { .. }) => {
                (json!(input), json!(output.map(|it| json!({"answer": it["answer"]}))))
            }
            // A fork keeps its source's deadlines, so their lengths say nothing.
            Some(Work::Sleep { .. } | Work::Wait { .. }) => (json!(null), json!(output)),
            _ => (json!(input), json!(output)),
        };
        json!(ComparedStep {
            kind: entry.kind(),
            agent,
            contract_version: agent.and_then(|agent| self.version_of(agent)),
            prompt: json!(agent.and_then(|agent| self.plan?.prompt_of(agent))),
            input,
            status: entry.status(),
            output,
            error: entry.error(),
            next: entry.next.as_deref(),
        })
    }
}

/// Whether the other run has this step's parent. If not, the parent alone is reported.
fn has_parent_in(own: &Timeline, entry: &Entry, other: &Timeline) -> bool {
    entry.parent.is_none_or(|parent| other.latest_at(&own.entries[parent].address).is_some())
}

impl Diff {
    fn compare(&mut self, entry: Option<&Entry>, a: &Value, b: &Value, secrets: &Secrets) {
        changes((a, b), secrets, &mut |path, a, b| {
            self.truncated = self.differences.len() == MAX_DIFFERENCES;
            self.differences.extend((!self.truncated).then(|| Difference {
                state: entry.map(|entry| entry.state.clone()),
                workflow: entry.map(|entry| entry.workflow.clone()),
                visit: entry.map(|entry| entry.visit),
                branch: entry.and_then(|entry| entry.branch.clone()),
                path,
                a,
                b,
            }));
            !self.truncated
        });
    }
}
