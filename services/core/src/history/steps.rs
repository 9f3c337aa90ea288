//! Steps as `show` and `export` give them.

use belay_spec::chat::MODEL_AGENT;
use belay_spec::suggest::choose_among;
use serde_json::{Value, json};

use super::History;
use super::entry::{Entry, StepOutcome};
use super::timeline::Timeline;
use crate::run::{Flow, ROOT};
use crate::{Event, Fact, Run, RunLine, Work};

/// Of one state. Earlier ones can be asked for by number.
const MAX_VISITS: usize = 100;
pub(super) const UNREADABLE: &str = "the run's history cannot be read";

impl History<'_> {
    /// The latest visits to a state, each with what its expressions saw and all that is inside it.
    pub fn visits(&self, state: &str, visit: Option<u32>) -> Result<Vec<Value>, String> {
        let timeline = Timeline::of(self.events);
        let run_id = self.run_id();
        let states = || timeline.entries.iter().enumerate().filter(|(_, it)| it.branch.is_none());
        let mut wanted: Vec<_> = states().filter(|(_, entry)| entry.state == state).collect();
        let Some(most) = wanted.iter().map(|(_, entry)| entry.visit).max() else {
            let choices = choose_among(state, states().map(|(_, entry)| entry.state.as_str()));
            return Err(format!("run `{run_id}` has not been in a state `{state}`; {choices}"));
        };
        wanted.retain(|(_, entry)| visit.is_none_or(|visit| visit == entry.visit));
        if wanted.is_empty() {
            return Err(format!("run `{run_id}` has had visits 1 to {most} to `{state}`"));
        }

        let mut run = None;
        let mut events = self.events.iter();
        let inside = children(&timeline);
        let latest = wanted[wanted.len().saturating_sub(MAX_VISITS)..].iter();
        latest
            .map(|(index, entry)| {
                let applied = run.as_ref().map_or(0, |run: &Run| run.seq);
                for event in events.by_ref().take((entry.first_seq - applied) as usize) {
                    Run::apply(&mut run, event).map_err(|_| UNREADABLE)?;
                }
                let flow_step = entry.parent.and_then(|it| timeline.entries[it].step.as_ref());
                let flow =
                    run.as_ref().ok_or(UNREADABLE)?.flow_of(flow_step.map_or(ROOT, |it| it.0)).1;
                let mut record = self.tree(&timeline, &inside, *index);
                record["context"] = context(flow);
                Ok(self.masked(record))
            })
            .collect()
    }

    /// The run as it stood after an event: its line, its context, and the step that the event is
    /// about as far as that had come.
    pub fn at(&self, seq: i64) -> Result<Value, String> {
        let (event, before) = self.split_at(seq)?;
        let mut run = None;
        let mut timeline = Timeline::of(before);
        let about = timeline.observe(event).map(|mark| mark.entry);
        before.iter().try_for_each(|it| Run::apply(&mut run, it)).map_err(|_| UNREADABLE)?;
        // A run that has ended keeps no context.
        let own_flow =
            |run: &Option<Run>| Some(context(run.as_ref()?.steps.get(&ROOT)?.as_flow()?));
        let last_context = own_flow(&run);
        Run::apply(&mut run, event).map_err(|_| UNREADABLE)?;
        let context = own_flow(&run).or(last_context);

        let run = run.ok_or(UNREADABLE)?;
        let RunLine { status, output, error, waiting, .. } = run.line();
        let current = timeline.entries.iter().rposition(|entry| entry.parent.is_none());
        let step = about.or(current).map(|index| self.tree(&timeline, &children(&timeline), index));
        let mut record = self.masked(json!({
            "run_id": run.id, "status": status, "output": output, "error": error,
            "workflow": run.workflow, "state": run.state(), "event": event.to_json(),
            "context": context, "step": step,
        }));
        record["waiting"] =
            waiting.into_iter().map(|it| json!(self.secrets.mask_request(it))).collect();
        Ok(record)
    }

    /// An event, and those before it.
    pub(super) fn split_at(&self, seq: i64) -> Result<(&Event, &[Event]), String> {
        let split = usize::try_from(seq).ok().and_then(|seq| self.events.get(..seq)?.split_last());
        split
            .ok_or_else(|| format!("run `{}` has events 1 to {}", self.run_id(), self.events.len()))
    }

    /// Each call and each agent that has finished, and still counts. Where a model did the work,
    /// `messages` has the conversation as it last stood.
    pub fn finished_steps(&self, agent: Option<&str>) -> Vec<Value> {
        let timeline = Timeline::of(self.events);
        let conversations = self.conversations(&timeline);
        let finished = timeline.entries.iter().enumerate().filter(|(_, entry)| {
            matches!(entry.status(), "succeeded" | "failed")
                && matches!(entry.work(), Some(Work::Call { .. } | Work::Agent { .. }))
                && entry.agent != MODEL_AGENT
                && !entry.is_superseded
                && agent.is_none_or(|agent| agent == entry.agent)
        });
        let records = finished.map(|(index, entry)| {
            let mut record = self.masked(self.record(entry));
            if let Some(last) = conversations.get(&index).and_then(|parts| parts.last()) {
                record["messages"] = last["messages"].clone();
            }
            record
        });
        records.collect()
    }

    fn tree(&self, timeline: &Timeline, inside: &[Vec<usize>], index: usize) -> Value {
        let mut record = self.record(&timeline.entries[index]);
        record["inside"] =
            inside[index].iter().map(|it| self.tree(timeline, inside, *it)).collect();
        record
    }

    pub(super) fn record(&self, entry: &Entry) -> Value {
        let agent = entry.first_agent().map(|_| entry.agent.as_str());
        let key = entry.step.as_ref().and_then(|(step, _)| self.key(*step));
        let stale = matches!(entry.outcome, Some(StepOutcome::Succeeded { stale: true, .. }));
        let is_unasked = entry.attempts.is_empty() && entry.requests.is_empty();
        // An end state's output is the run's.
        let output = entry.output().or_else(|| match &self.events.last()?.fact {
            Fact::RunEnded { output, .. } if entry.parent.is_none() && entry.next.is_none() => {
                Some(output).filter(|_| entry.step.is_none())
            }
            _ => None,
        });
        json!({
            "run_id": self.run_id(), "workflow": entry.workflow, "state": entry.state,
            "visit": entry.visit, "branch": entry.branch, "seq": entry.first_seq,
            "kind": entry.kind(), "status": entry.status(), "agent": agent,
            "contract_version": agent.and_then(|agent| self.version_of(agent)),
            "execution_id": key, "input": entry.input(), "output": output, "error": entry.error(),
            "stale": stale, "reused": agent.is_some() && is_unasked && entry.output().is_some(),
            "superseded": entry.is_superseded, "next": entry.next,
            "started_at_ms": entry.started_at_ms, "ended_at_ms": entry.ended_at_ms,
            "duration_ms": entry.ended_at_ms.map(|ended_ms| ended_ms - entry.started_at_ms),
            "usage": entry.usage, "attempts": entry.attempts, "requests": entry.requests,
        })
    }
}

/// The variables of a workflow's expressions.
fn context(flow: &Flow) -> Value {
    json!({
        "input": flow.input, "steps": flow.results, "visits": flow.visit(), "error": flow.error,
        "errors": flow.branch_errors,
        "stale": flow.stale,
    })
}

pub(super) fn children(timeline: &Timeline) -> Vec<Vec<usize>> {
    let mut inside = vec![Vec::new(); timeline.entries.len()];
    for (index, entry) in timeline.entries.iter().enumerate() {
        entry.parent.into_iter().for_each(|parent| inside[parent].push(index));
    }
    inside
}
