//! A whole run at one moment, cut to what a page of the console can show.

use std::collections::{BTreeMap, HashMap};

use belay_protocol::{Json, Millis, StepError, Usage};
use belay_spec::SideEffect;
use schemars::JsonSchema;
use serde::Serialize;

use super::steps::apply_all;
use super::timeline::Timeline;
use super::{ActionName, EventView, History, HistoryError, Remark, StepView};
use crate::decide::Choices;
use crate::{Fact, ROOT, Request, Run, RunLine, Status, StepId};

/// How many of the latest steps are shown at one level. A step that still waits is always shown.
const MAX_SIBLINGS: usize = 400;
const MAX_STEPS: usize = 4000;
const MAX_VALUE_BYTES: usize = 512 << 10;
const MAX_BYTES: usize = 8 << 20;
/// The fields of an event that are left out if they are too large.
const LARGE_EVENT_FIELDS: [&str; 5] = ["input", "output", "work", "value", "position"];

/// A run at one moment: its line, its input, its open requests and its steps as a tree.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Story {
    pub run_id: String,
    pub status: Status,
    /// How the run will end, while its steps are being stopped and undone for that.
    pub ending_as: Option<Status>,
    pub workflow: String,
    pub state: String,
    /// Where the input came from, such as `in.jsonl:3`.
    pub source: String,
    /// The id of the run that this one is a fork of.
    pub forked_from: Option<String>,
    /// The run that this one is a redo of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<String>,
    /// This run's redo. No event says that, so whoever has the run fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub usage: Option<Usage>,
    pub trace_id: String,
    pub started_at_ms: Millis,
    pub updated_at_ms: Millis,
    pub input: Json,
    pub output: Json,
    pub error: Option<StepError>,
    /// The event after which the run is shown.
    pub event: EventView,
    /// The number of the run's latest event.
    pub last_seq: usize,
    /// The fields that are null because of their size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub too_large: Vec<String>,
    pub waiting: Vec<StoryRequest>,
    #[serde(flatten)]
    pub steps: StorySteps,
}

/// The steps at one level of a story.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StorySteps {
    /// How many earlier steps are not shown.
    pub left_out: usize,
    pub inside: Vec<StoryStep>,
}

/// A step of a story, with the steps inside it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StoryStep {
    #[serde(flatten)]
    pub step: StepView,
    /// What this step and all the steps inside it spent on models, with those that are left out.
    pub total_usage: Option<Usage>,
    /// What an `agent` action's model was told that is in no step. It has the latest 400.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<Remark>,
    /// The fields that are null because of their size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub too_large: Vec<String>,
    #[serde(flatten)]
    pub steps: StorySteps,
}

/// An open request, with what a form needs in order to answer it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StoryRequest {
    #[serde(flatten)]
    pub request: Request,
    pub opened_at_ms: Millis,
    /// The effect that the step's contract declares, or that an inner step declares for itself.
    pub effect: Option<SideEffect>,
    /// The agent whose call this step undoes, if it is a compensation.
    pub undoes: Option<String>,
    /// Whether the step is being stopped, so that no answer makes it run again.
    pub is_being_stopped: bool,
    /// The output that broke the contract, if that is why the request is open.
    pub raw_output: Json,
    /// This is null if the run's definition cannot be compiled.
    pub choices: Option<Choices>,
    /// The fields that are null because of their size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub too_large: Vec<String>,
}

/// Builds the parts of a story, and counts them against its limits.
struct StoryBuilder<'a> {
    history: &'a History<'a>,
    timeline: &'a Timeline,
    children: Vec<Vec<usize>>,
    total_usage: Vec<Option<Usage>>,
    remarks: HashMap<StepId, Vec<Remark>>,
    steps_left: usize,
    bytes_left: usize,
}

impl History<'_> {
    /// Returns the run as it stood after event `seq`, or else as it stands now.
    pub fn story(&self, seq: Option<i64>) -> Result<Story, HistoryError> {
        let (event, before) = self.split_at(seq.unwrap_or(self.events.len() as i64))?;
        let events = &self.events[..=before.len()];
        let then =
            History { events, secrets: self.secrets.clone(), ..History::new(&[], self.plan) };
        let mut run = None;
        let run = apply_all(&mut run, events)?;
        let timeline = Timeline::of(events);
        let has_an_agent = timeline.entries.iter().any(|it| it.kind() == ActionName::Agent);
        let mut builder = StoryBuilder {
            history: &then,
            timeline: &timeline,
            children: timeline.children(),
            total_usage: timeline.total_usage(),
            remarks: if has_an_agent { then.remarks() } else { HashMap::new() },
            steps_left: MAX_STEPS,
            bytes_left: MAX_BYTES,
        };

        // The parts that are built first have the first claim on the room.
        let RunLine { status, output, error, usage, labels, supersedes, .. } = run.line();
        let mut output = self.masked(output);
        let mut input = self.masked(timeline.input.clone());
        let too_large = builder.trim([("output", &mut output), ("input", &mut input)]);
        let event = builder.trim_event(self.event(event));
        let requests = run.steps.keys().filter_map(|step| builder.request(run, *step));
        let waiting = requests.take(MAX_SIBLINGS).collect();
        let entries = timeline.entries.iter().enumerate();
        let states: Vec<_> =
            entries.filter(|(_, it)| it.parent.is_none()).map(|(index, _)| index).collect();
        let forked_from = events.iter().find_map(|event| match &event.fact {
            Fact::RunForked { source, .. } => Some(source.clone()),
            _ => None,
        });
        let unwinding = run.steps.get(&ROOT).and_then(|root| root.unwinding.as_ref());
        Ok(Story {
            run_id: run.id.clone(),
            status,
            ending_as: unwinding.map(|then| then.status).filter(|it| *it != Status::Running),
            workflow: run.workflow.clone(),
            state: run.state().to_owned(),
            source: self.masked(run.source.clone()),
            forked_from: self.masked(forked_from),
            supersedes,
            superseded_by: None,
            labels: labels.into_iter().map(|(name, value)| (name, self.masked(value))).collect(),
            usage,
            trace_id: self.masked(run.trace_id().to_string()),
            started_at_ms: run.started_at_ms,
            updated_at_ms: run.updated_at_ms,
            input,
            output,
            error: self.masked(error),
            event,
            last_seq: self.events.len(),
            too_large,
            waiting,
            steps: builder.steps(&states),
        })
    }
}

impl StoryBuilder<'_> {
    fn request(&mut self, run: &Run, id: StepId) -> Option<StoryRequest> {
        let history = self.history;
        let mut request = history.secrets.mask_request(run.request(id)?);
        let mut latest = history.events.iter().rev();
        let opened =
            latest.find(|it| matches!(it.fact, Fact::RequestOpened { step, .. } if step == id))?;
        let raw_output = latest.find_map(|event| match &event.fact {
            Fact::AttemptFailed { step, output, .. } if *step == id => Some(output.clone()),
            _ => None,
        });
        let mut raw_output = history.masked(raw_output.unwrap_or_default());
        let too_large = self.trim([
            ("original_input", &mut request.original_input),
            ("raw_output", &mut raw_output),
        ]);
        let choices = history.plan.and_then(|plan| Choices::of(run, plan, id));
        let call = run.steps[&id].as_call();
        let agent = history.plan.zip(call).and_then(|(plan, call)| plan.agents.get(&call.agent));
        Some(StoryRequest {
            request,
            opened_at_ms: opened.at_ms,
            effect: call.and_then(|it| it.local_effect()).or(agent.map(|it| it.contract.effect)),
            undoes: call.and_then(|call| call.undoes.clone()).map(|(_, agent)| agent),
            is_being_stopped: run.is_being_unwound(id),
            raw_output,
            choices,
            too_large,
        })
    }

    /// Goes through the entries newest first, so that it is the oldest that are left out.
    fn steps(&mut self, entries: &[usize]) -> StorySteps {
        let mut inside = Vec::new();
        for index in entries.iter().rev() {
            let is_waiting = self.timeline.entries[*index].open_request().is_some();
            if (inside.len() < MAX_SIBLINGS || is_waiting) && self.steps_left > 0 {
                self.steps_left -= 1;
                inside.push(self.step(*index));
            }
        }
        inside.reverse();
        StorySteps { left_out: entries.len() - inside.len(), inside }
    }

    fn step(&mut self, index: usize) -> StoryStep {
        let mut step = self.history.step(&self.timeline.entries[index]);
        let too_large = self.trim([("input", &mut step.input), ("output", &mut step.output)]);
        for attempt in &mut step.attempts {
            attempt.too_large = self.trim([
                ("raw_output", &mut attempt.raw_output),
                ("checkpoint", &mut attempt.checkpoint),
            ]);
            if !self.reserve(&Json::of(&attempt.log)) {
                attempt.log = None;
                attempt.too_large.push("log".to_owned());
            }
        }
        let children = std::mem::take(&mut self.children[index]);
        let id = self.timeline.entries[index].step.as_ref().map(|(id, _)| id);
        let mut remarks = id.and_then(|id| self.remarks.remove(id)).unwrap_or_default();
        remarks.drain(..remarks.len().saturating_sub(MAX_SIBLINGS));
        remarks.retain(|remark| self.reserve(&Json::of(&remark.text)));
        let total_usage = self.total_usage[index];
        StoryStep { step, total_usage, remarks, too_large, steps: self.steps(&children) }
    }

    fn trim_event(&mut self, mut event: EventView) -> EventView {
        let mut too_large = Vec::new();
        for name in LARGE_EVENT_FIELDS {
            if let Some(value) = event.fields.get_mut(name)
                && !self.reserve(&Json::of(value))
            {
                value.take();
                too_large.push(name);
            }
        }
        if !too_large.is_empty() {
            event.fields.insert("too_large".to_owned(), too_large.into());
        }
        event
    }

    /// Sets each value that there is no room for to null, and returns the names of those.
    fn trim(&mut self, fields: [(&str, &mut Json); 2]) -> Vec<String> {
        let mut too_large = Vec::new();
        for (name, value) in fields {
            if !self.reserve(value) {
                *value = Json::null();
                too_large.push(name.to_owned());
            }
        }
        too_large
    }

    /// Takes room for a value, and returns whether there was enough.
    fn reserve(&mut self, value: &Json) -> bool {
        let bytes = if value.is_null() { 0 } else { value.text().len() };
        let fits = bytes <= MAX_VALUE_BYTES.min(self.bytes_left);
        if fits {
            self.bytes_left -= bytes;
        }
        fits
    }
}
