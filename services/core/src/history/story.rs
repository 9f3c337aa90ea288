//! A whole run at one moment, cut to what a page can show.

use serde_json::{Value, json};

use super::History;
use super::steps::{UNREADABLE, children};
use super::timeline::Timeline;
use crate::decide::Choices;
use crate::{Fact, Run, RunLine, StepId};

/// Of the steps at one level, the latest are kept. So are all that still wait.
const MAX_SIBLINGS: usize = 400;
const MAX_STEPS: usize = 4000;
const MAX_VALUE_BYTES: usize = 512 << 10;
const MAX_BYTES: usize = 8 << 20;

struct StoryBuilder<'a> {
    history: &'a History<'a>,
    timeline: &'a Timeline,
    inside: Vec<Vec<usize>>,
    steps_left: usize,
    bytes_left: usize,
}

impl History<'_> {
    /// The run as it stood after event `seq`, or else now: its line, its input, its steps as a
    /// tree, and the answers that each request takes.
    pub fn story(&self, seq: Option<i64>) -> Result<Value, String> {
        let (event, before) = self.split_at(seq.unwrap_or(self.events.len() as i64))?;
        let events = &self.events[..=before.len()];
        let then =
            History { events, secrets: self.secrets.clone(), ..History::new(&[], self.plan) };
        let mut run = None;
        events.iter().try_for_each(|it| Run::apply(&mut run, it)).map_err(|_| UNREADABLE)?;
        let run = run.ok_or(UNREADABLE)?;
        let timeline = &Timeline::of(events);

        let RunLine { status, output, error, usage, .. } = run.line();
        let forked_from = events.iter().find_map(|event| match &event.fact {
            Fact::RunForked { source, .. } => Some(source),
            _ => None,
        });
        let mut story = self.masked(json!({
            "run_id": run.id, "status": status, "workflow": run.workflow, "state": run.state(),
            "source": run.source, "forked_from": forked_from, "usage": usage,
            "trace_id": run.trace_id().to_string(),
            "started_at_ms": run.started_at_ms, "updated_at_ms": run.updated_at_ms,
            "input": timeline.input, "output": output, "error": error,
            "event": event.to_json(), "last_seq": self.events.len(),
        }));
        let inside = children(timeline);
        let steps_left = MAX_STEPS;
        let bytes_left = MAX_BYTES;
        let mut builder = StoryBuilder { history: &then, timeline, inside, steps_left, bytes_left };
        builder.trim(&mut story, &["output", "input"]);
        builder.trim(&mut story["event"], &["input", "output", "work", "value", "position"]);
        let requests = run.steps.keys().filter_map(|step| then.request(&run, *step));
        let mut requests: Vec<_> = requests.take(MAX_SIBLINGS).collect();
        requests.iter_mut().for_each(|it| builder.trim(it, &["original_input", "raw_output"]));
        story["waiting"] = requests.into();
        let entries = timeline.entries.iter().enumerate();
        let states: Vec<_> =
            entries.filter(|(_, it)| it.parent.is_none()).map(|(n, _)| n).collect();
        builder.add_steps(&mut story, &states);
        Ok(story)
    }

    fn request(&self, run: &Run, id: StepId) -> Option<Value> {
        let mut request = json!(self.secrets.mask_request(run.request(id)?));
        let mut latest = self.events.iter().rev();
        let opened =
            latest.find(|it| matches!(it.fact, Fact::RequestOpened { step, .. } if step == id));
        let raw_output = latest.find_map(|event| match &event.fact {
            Fact::AttemptFailed { step, output, .. } if *step == id => Some(output.clone()),
            _ => None,
        });
        request["opened_at_ms"] = opened?.at_ms.into();
        request["raw_output"] = json!(raw_output.map(|output| self.secrets.mask_json(output)));
        request["choices"] = json!(self.plan.and_then(|plan| Choices::of(run, plan, id)));
        Some(request)
    }
}

impl StoryBuilder<'_> {
    /// Newest first, so that it is the oldest that are left out.
    fn add_steps(&mut self, around: &mut Value, entries: &[usize]) {
        let mut steps = Vec::new();
        for index in entries.iter().rev() {
            let entry = &self.timeline.entries[*index];
            let has_room = steps.len() < MAX_SIBLINGS || entry.open_request().is_some();
            if !has_room || self.steps_left == 0 {
                continue;
            }
            self.steps_left -= 1;
            let mut step = self.history.masked(self.history.record(entry));
            self.trim(&mut step, &["input", "output"]);
            for attempt in step["attempts"].as_array_mut().into_iter().flatten() {
                self.trim(attempt, &["raw_output", "checkpoint", "log"]);
            }
            let inside = std::mem::take(&mut self.inside[*index]);
            self.add_steps(&mut step, &inside);
            steps.push(step);
        }
        around["left_out"] = (entries.len() - steps.len()).into();
        around["inside"] = steps.into_iter().rev().collect();
    }

    /// A value that is too large becomes null, and its field is listed under `too_large`.
    fn trim(&mut self, record: &mut Value, fields: &[&str]) {
        let mut too_large = Vec::new();
        for field in fields {
            let Some(value) = record.get_mut(field).filter(|it| !it.is_null()) else { continue };
            match value.to_string().len() {
                bytes if bytes <= MAX_VALUE_BYTES.min(self.bytes_left) => self.bytes_left -= bytes,
                _ => {
                    *value = Value::Null;
                    too_large.push(*field);
                }
            }
        }
        if !too_large.is_empty() {
            record["too_large"] = too_large.into();
        }
    }
}
