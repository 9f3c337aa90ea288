//! The views behind `show --step`, `show --at` and `export`.

use std::collections::BTreeMap;

use belay_protocol::text::MASK;
use belay_protocol::{Json, StepError};
use belay_spec::chat::MODEL_AGENT;
use belay_spec::suggest::choose_among;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Entry, StepOutcome};
use super::mask::Mask;
use super::timeline::Timeline;
use super::{ActionName, EventView, History, HistoryError, StepStatus, StepView};
use crate::run::{Flow, ROOT};
use crate::{Event, Fact, Request, Run, RunLine, Secrets, Status, Work};

/// How many visits to one state are shown. Earlier ones can be asked for by number.
const MAX_VISITS: usize = 100;

/// A step with all the steps inside it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepTree {
    #[serde(flatten)]
    pub step: StepView,
    /// Its branches, its child workflow's states, its model and tool calls, and its compensation.
    pub inside: Vec<StepTree>,
}

/// One visit to a state, with what its expressions saw.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Visit {
    #[serde(flatten)]
    pub tree: StepTree,
    pub context: ExpressionContext,
}

/// The variables that a workflow's expressions can read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExpressionContext {
    pub input: Json,
    /// An object with the latest result of each state.
    pub steps: Json,
    /// How often the current state has been entered.
    pub visits: u32,
    /// The error that `on_error` last handled.
    pub error: Option<StepError>,
    /// The errors of failed branches, by branch.
    pub errors: BTreeMap<String, StepError>,
    /// The states and branches whose result came from `stale_ok`.
    pub stale: Vec<String>,
}

/// A run as it stood after one event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunAtEvent {
    pub run_id: String,
    pub status: Status,
    pub output: Json,
    pub error: Option<StepError>,
    pub workflow: String,
    pub state: String,
    pub event: EventView,
    pub context: Option<ExpressionContext>,
    /// The step that the event concerns, as far as it had come.
    pub step: Option<StepTree>,
    pub waiting: Vec<Request>,
}

/// A finished call or `agent` action, as one line of an export.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExportedStep {
    #[serde(flatten)]
    pub step: StepView,
    /// The conversation as it last stood, if a model did the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages: Option<Value>,
}

impl History<'_> {
    /// Returns the latest visits to a state, or only those with the number `visit`.
    pub fn visits(&self, state: &str, visit: Option<u32>) -> Result<Vec<Visit>, HistoryError> {
        let timeline = Timeline::of(self.events);
        let run_id = self.run_id().to_owned();
        let states = || timeline.entries.iter().enumerate().filter(|(_, it)| it.branch.is_none());
        let mut wanted: Vec<_> = states().filter(|(_, entry)| entry.state == state).collect();
        let Some(last) = wanted.iter().map(|(_, entry)| entry.visit).max() else {
            let suggestion = choose_among(state, states().map(|(_, entry)| entry.state.as_str()));
            return Err(HistoryError::NoSuchState { run_id, state: state.to_owned(), suggestion });
        };
        wanted.retain(|(_, entry)| visit.is_none_or(|visit| visit == entry.visit));
        if wanted.is_empty() {
            return Err(HistoryError::NoSuchVisit { run_id, state: state.to_owned(), last });
        }

        let mut run = None;
        let mut events = self.events.iter();
        let children = timeline.children();
        let latest = wanted[wanted.len().saturating_sub(MAX_VISITS)..].iter();
        latest
            .map(|(index, entry)| {
                let applied = run.as_ref().map_or(0, |run: &Run| run.seq);
                let missing = events.by_ref().take((entry.first_seq - applied) as usize);
                let run = apply_all(&mut run, missing)?;
                let child = entry.parent.and_then(|it| timeline.entries[it].step.as_ref());
                let flow = run.flow_of(child.map_or(ROOT, |it| it.0)).1;
                let tree = self.tree(&timeline, &children, *index);
                Ok(Visit { tree, context: self.context(flow) })
            })
            .collect()
    }

    /// Returns the run as it stood after event `seq`.
    pub fn at(&self, seq: i64) -> Result<RunAtEvent, HistoryError> {
        let (event, before) = self.split_at(seq)?;
        let mut timeline = Timeline::of(before);
        let concerned = timeline.observe(event).map(|place| place.entry);
        let own_context = |run: &Run| Some(self.context(run.steps.get(&ROOT)?.as_flow()?));

        let mut run = None;
        // A run that has ended has no context, so its last event shows the one before.
        let context_before = match before {
            [] => None,
            _ => own_context(apply_all(&mut run, before)?),
        };
        let run = apply_all(&mut run, [event])?;

        let RunLine { status, output, error, waiting, .. } = run.line();
        let current = timeline.entries.iter().rposition(|entry| entry.parent.is_none());
        let step = concerned.or(current);
        Ok(RunAtEvent {
            run_id: run.id.clone(),
            status,
            output: self.masked(output),
            error: self.masked(error),
            workflow: run.workflow.clone(),
            state: run.state().to_owned(),
            event: self.event(event),
            context: own_context(run).or(context_before),
            step: step.map(|index| self.tree(&timeline, &timeline.children(), index)),
            waiting: waiting.into_iter().map(|it| self.secrets.mask_request(it)).collect(),
        })
    }

    /// Returns event `seq` and the events before it.
    pub(super) fn split_at(&self, seq: i64) -> Result<(&Event, &[Event]), HistoryError> {
        let split = usize::try_from(seq).ok().and_then(|seq| self.events.get(..seq)?.split_last());
        split.ok_or_else(|| HistoryError::NoSuchEvent {
            run_id: self.run_id().to_owned(),
            last: self.events.len(),
        })
    }

    /// Returns each call and `agent` action that has finished and is not superseded.
    pub fn finished_steps(&self, agent: Option<&str>) -> Vec<ExportedStep> {
        let timeline = Timeline::of(self.events);
        let conversations = self.conversations(&timeline);
        let finished = timeline.entries.iter().enumerate().filter(|(_, entry)| {
            matches!(entry.status(), StepStatus::Succeeded | StepStatus::Failed)
                && matches!(
                    entry.work(),
                    Some(Work::Call { .. } | Work::Agent { .. } | Work::Inner { .. })
                )
                && entry.agent != MODEL_AGENT
                && !entry.is_superseded
                && agent.is_none_or(|agent| agent == entry.agent)
        });
        let exported = finished.map(|(index, entry)| {
            let chat = conversations.get(&index).and_then(|parts| parts.last());
            ExportedStep { step: self.step(entry), messages: chat.map(|it| it["messages"].clone()) }
        });
        exported.collect()
    }

    fn tree(&self, timeline: &Timeline, children: &[Vec<usize>], index: usize) -> StepTree {
        let inside = children[index].iter().map(|child| self.tree(timeline, children, *child));
        StepTree { step: self.step(&timeline.entries[index]), inside: inside.collect() }
    }

    /// Returns the masked view of one entry.
    pub(super) fn step(&self, entry: &Entry) -> StepView {
        let agent = entry.first_agent().map(|_| entry.agent.as_str());
        let contract = agent.filter(|_| entry.kind() != ActionName::Step);
        let key = entry.step.as_ref().and_then(|(step, _)| self.key(*step));
        // An inner step's key follows from a hash of its input, against which a secret could be guessed.
        let hides_key =
            !self.secrets.is_empty() && matches!(entry.work(), Some(Work::Inner { .. }));
        let did_no_work = entry.attempts.is_empty() && entry.requests.is_empty();
        // An end state's output is the run's.
        let output = entry.output().or_else(|| match &self.events.last()?.fact {
            Fact::RunEnded { output, .. } if entry.parent.is_none() && entry.next.is_none() => {
                Some(output).filter(|_| entry.step.is_none())
            }
            _ => None,
        });
        self.masked(StepView {
            run_id: self.run_id().to_owned(),
            workflow: entry.workflow.clone(),
            state: entry.state.clone(),
            visit: entry.visit,
            branch: entry.branch.clone(),
            seq: entry.first_seq,
            kind: entry.kind(),
            status: entry.status(),
            agent: agent.map(str::to_owned),
            contract_version: contract.and_then(|it| self.version_of(it)).map(str::to_owned),
            execution_id: key.map(|key| if hides_key { MASK.to_owned() } else { key.clone() }),
            input: entry.input(),
            output: output.cloned().unwrap_or_default(),
            error: entry.error().cloned(),
            stale: matches!(entry.outcome, Some(StepOutcome::Succeeded { stale: true, .. })),
            reused: agent.is_some() && did_no_work && entry.output().is_some(),
            superseded: entry.is_superseded,
            next: entry.next.clone(),
            started_at_ms: entry.started_at_ms,
            ended_at_ms: entry.ended_at_ms,
            duration_ms: entry.ended_at_ms.map(|ended_ms| ended_ms - entry.started_at_ms),
            usage: entry.usage,
            attempts: entry.attempts.clone(),
            requests: entry.requests.clone(),
        })
    }

    fn context(&self, flow: &Flow) -> ExpressionContext {
        self.masked(ExpressionContext {
            input: flow.input.clone(),
            steps: Json::of(&flow.results),
            visits: flow.visit(),
            error: flow.error.clone(),
            errors: flow.branch_errors.clone(),
            stale: flow.stale.iter().cloned().collect(),
        })
    }
}

impl Mask for ExpressionContext {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { input, steps, visits: _, error, errors, stale } = self;
        input.mask(secrets);
        steps.mask(secrets);
        error.mask(secrets);
        errors.values_mut().for_each(|error| error.mask(secrets));
        stale.mask(secrets);
    }
}

/// Applies the next events of a run, and returns the run that results.
pub(super) fn apply_all<'r, 'e>(
    run: &'r mut Option<Run>,
    events: impl IntoIterator<Item = &'e Event>,
) -> Result<&'r Run, HistoryError> {
    for event in events {
        Run::apply(run, event).map_err(|_| HistoryError::Unreadable)?;
    }
    run.as_ref().ok_or(HistoryError::Unreadable)
}
