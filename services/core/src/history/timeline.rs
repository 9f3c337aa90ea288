//! A history grouped by step: one entry for each visit to a state, and for each branch inside it.
//!
//! Entries are matched across runs by their address, which holds states, visits and branches.

use std::collections::{BTreeMap, HashMap};

use belay_protocol::{Json, StepError, Usage};
use belay_spec::expr::ByName;

use super::entry::Entry;
use crate::run::{Flow, FlowPhase, ROOT};
use crate::{Event, Fact, Status, StepId, Work};

/// The entries of one run in the order that they began, built one event at a time.
#[derive(Default)]
pub(crate) struct Timeline {
    pub entries: Vec<Entry>,
    /// The run's input, with any amendments.
    pub input: Json,
    pub ending: Option<(Status, Json, Option<StepError>)>,
    /// An address comes up again after an amendment, or when a person has a step start over.
    by_address: HashMap<String, Vec<usize>>,
    by_step: BTreeMap<StepId, usize>,
    by_request: BTreeMap<u32, usize>,
    flows: BTreeMap<StepId, OpenFlow>,
}

/// A workflow in progress.
#[derive(Default)]
struct OpenFlow {
    workflow: String,
    visits: ByName<u32>,
    current: Option<usize>,
}

/// Where an event belongs in a timeline.
#[derive(Clone, Copy)]
pub(crate) struct EventPlace {
    pub entry: usize,
    /// How many attempts and requests the entry had after the event.
    pub attempts: usize,
    pub requests: usize,
    /// Whether an attempt was in flight before the event.
    pub was_in_flight: bool,
}

impl Timeline {
    /// Builds the timeline of a history, from its first event.
    pub fn of(events: &[Event]) -> Self {
        let mut timeline = Self::default();
        for event in events {
            timeline.observe(event);
        }
        timeline
    }

    /// Returns the entry here that corresponds to one of another timeline.
    pub fn counterpart(&self, other: &Entry) -> Option<&Entry> {
        Some(&self.entries[*self.by_address.get(&other.address)?.get(other.occurrence)?])
    }

    /// Returns the latest entry at this address, unless it is superseded.
    pub fn latest_at(&self, address: &str) -> Option<&Entry> {
        self.index_at(address).map(|index| &self.entries[index])
    }

    /// Returns the index of [`Self::latest_at`].
    pub fn index_at(&self, address: &str) -> Option<usize> {
        let last = *self.by_address.get(address)?.last()?;
        (!self.entries[last].is_superseded).then_some(last)
    }

    /// Returns the entry of the state that the run's own workflow is in.
    pub fn current(&self) -> Option<&Entry> {
        Some(&self.entries[self.flows.get(&ROOT)?.current?])
    }

    /// Returns the indexes of the entries directly inside each entry.
    pub fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.entries.len()];
        for (index, entry) in self.entries.iter().enumerate() {
            entry.parent.into_iter().for_each(|parent| children[parent].push(index));
        }
        children
    }

    /// Returns what each entry has spent on models, with the entries inside it.
    pub fn total_usage(&self) -> Vec<Option<Usage>> {
        let mut totals: Vec<_> = self.entries.iter().map(|entry| entry.usage).collect();
        // A parent comes before its children, so each total is whole when it is handed up.
        for (index, entry) in self.entries.iter().enumerate().rev() {
            if let Some((parent, total)) = entry.parent.zip(totals[index]) {
                totals[parent] = Some(totals[parent].into_iter().chain([total]).sum());
            }
        }
        totals
    }

    /// Adds the next event, and returns its place if it concerns a step.
    pub fn observe(&mut self, event: &Event) -> Option<EventPlace> {
        let index = self.place(event)?;
        let entry = &mut self.entries[index];
        let was_in_flight = entry.in_flight().is_some();
        entry.note(event);
        let attempts = entry.attempts.len();
        let requests = entry.requests.len();
        Some(EventPlace { entry: index, attempts, requests, was_in_flight })
    }

    /// Finds or makes the entry that the event is about.
    fn place(&mut self, event: &Event) -> Option<usize> {
        match &event.fact {
            Fact::RunStarted { workflow, input, .. } => {
                self.input = input.clone();
                self.flows
                    .insert(ROOT, OpenFlow { workflow: workflow.clone(), ..OpenFlow::default() });
                None
            }
            Fact::StateEntered { step, state, .. } => {
                let open = self.flows.get_mut(step)?;
                *open.visits.entry(state.into()).or_default() += 1;
                let previous = open.current;
                if let Some(left) = previous.map(|index| &mut self.entries[index]) {
                    left.next = Some(state.clone());
                    left.close(event.at_ms);
                }
                self.enter(*step, state, previous, event)
            }
            Fact::StepOpened { step, parent, branch, work, .. } => {
                let index = match (work, branch) {
                    (Work::Undo { of, of_agent, .. }, _) => {
                        self.branch_off(*of, &format!("undo {of_agent}"), event)?
                    }
                    (_, Some(branch)) => self.branch_off(*parent, branch, event)?,
                    (_, None) => self.flows.get(parent)?.current?,
                };
                if let Work::Child { workflow, .. } = work {
                    let open = OpenFlow { workflow: workflow.clone(), ..OpenFlow::default() };
                    self.flows.insert(*step, open);
                }
                self.by_step.insert(*step, index);
                Some(index)
            }
            Fact::RequestOpened { request, step, details } => {
                let index = if details.stuck {
                    self.flows.get(step)?.current?
                } else {
                    *self.by_step.get(step)?
                };
                self.by_request.insert(*request, index);
                Some(index)
            }
            Fact::RequestAnswered { request, .. }
            | Fact::GroupAsked { request, .. }
            | Fact::RequestExpired { request } => self.by_request.get(request).copied(),
            Fact::InputAmended { input, .. } => {
                self.input = input.clone();
                self.flows.get(&ROOT)?.current
            }
            Fact::RunRewound { to_seq, position, .. } => {
                self.rewind(*to_seq, position.decode()?, event)
            }
            Fact::StepReset { step, .. } => self.start_over(*step),
            Fact::RunEnded { status, output, error } => {
                self.ending = Some((*status, output.clone(), error.clone()));
                self.flows.get(&ROOT)?.current
            }
            Fact::StepSucceeded { step, .. }
            | Fact::StepFailed { step, .. }
            | Fact::StepStopped { step } => {
                if let Some(last) = self.flows.remove(step).and_then(|open| open.current) {
                    self.entries[last].close(event.at_ms);
                }
                self.by_step.get(step).copied()
            }
            Fact::AttemptStarted { step, .. }
            | Fact::AttemptLeased { step, .. }
            | Fact::AttemptLogged { step, .. }
            | Fact::AttemptFailed { step, .. }
            | Fact::AttemptLost { step, .. }
            | Fact::WorkerLost { step, .. }
            | Fact::ReportArrivedLate { step }
            | Fact::CheckpointSaved { step, .. }
            | Fact::RetryScheduled { step, .. }
            | Fact::FallbackTaken { step, .. }
            | Fact::TokensSpent { step, .. }
            | Fact::WorkspaceChanged { step, .. }
            | Fact::ThreadJoined { step, .. }
            | Fact::CallChanged { step, .. }
            | Fact::InnerStepResumed { step }
            | Fact::DeadlinePassed { step } => self.by_step.get(step).copied(),
            _ => None,
        }
    }

    fn enter(
        &mut self,
        flow: StepId,
        state: &str,
        previous: Option<usize>,
        event: &Event,
    ) -> Option<usize> {
        let parent = self.by_step.get(&flow).copied();
        let index = self.entries.len();
        let open = self.flows.get_mut(&flow)?;
        open.current = Some(index);
        let workflow = open.workflow.clone();
        let visit = *open.visits.get(state)?;
        let around = parent.map_or("", |parent| &self.entries[parent].address);
        let address = format!("{around}/{state:?}#{visit}");
        let state = state.to_owned();
        let entry = Entry { address, parent, previous, workflow, state, visit, ..Entry::default() };
        Some(self.push(entry, event))
    }

    fn branch_off(&mut self, of: StepId, label: &str, event: &Event) -> Option<usize> {
        let parent = *self.by_step.get(&of)?;
        let around = &self.entries[parent];
        let entry = Entry {
            address: format!("{}/{label:?}", around.address),
            parent: Some(parent),
            workflow: around.workflow.clone(),
            state: around.state.clone(),
            visit: around.visit,
            branch: Some(around.branch.as_ref().map_or(label.into(), |it| format!("{it}/{label}"))),
            is_superseded: around.is_superseded,
            ..Entry::default()
        };
        Some(self.push(entry, event))
    }

    fn push(&mut self, entry: Entry, event: &Event) -> usize {
        let index = self.entries.len();
        let alike = self.by_address.entry(entry.address.clone()).or_default();
        let occurrence = alike.len();
        let first_seq = event.seq;
        let started_at_ms = event.at_ms;
        alike.push(index);
        self.entries.push(Entry { occurrence, first_seq, started_at_ms, ..entry });
        index
    }

    fn rewind(&mut self, to_seq: i64, flow: Flow, event: &Event) -> Option<usize> {
        let last = self.entries.iter().rposition(|entry| {
            entry.parent.is_none() && entry.state == flow.state && entry.visit == flow.visit()
        })?;
        for entry in &mut self.entries {
            entry.is_superseded |= entry.first_seq.max(entry.opened_seq) > to_seq;
        }
        let open = self.flows.get_mut(&ROOT)?;
        open.visits = flow.visits;
        open.current = Some(last);
        let entry = &mut self.entries[last];
        if flow.phase != FlowPhase::Entered || entry.step.is_none() {
            entry.next = None;
            entry.is_superseded = false;
            return None;
        }
        entry.is_superseded = true;
        let previous = entry.previous;
        self.enter(ROOT, &flow.state, previous, event)
    }

    fn start_over(&mut self, step: StepId) -> Option<usize> {
        let index = *self.by_step.get(&step)?;
        if let Some(open) = self.flows.get_mut(&step) {
            open.visits.clear();
            open.current = None;
        }
        // A retried call or `agent` action resumes where it was, so its earlier steps still count.
        if !matches!(
            self.entries[index].work(),
            Some(Work::Agent { .. } | Work::Call { .. } | Work::Inner { .. })
        ) {
            let inside = format!("{}/", self.entries[index].address);
            for entry in &mut self.entries[index..] {
                entry.is_superseded |= entry.address.starts_with(&inside);
            }
        }
        Some(index)
    }
}
