//! What a run's state says to those outside it.

use belay_protocol::{Attempt, Code};

use super::*;
use crate::order::QueueCause;
use crate::{Request, RequestKind, RunLine};

const UNDO_ADVICE: &str = "This call undoes an earlier step; to fail it leaves that step in place";
const STOPPING_ADVICE: &str = "This step is being stopped, and will not run again. Check whether it \
    happened: give its output if so, and answer retry if not";

impl Run {
    /// Returns how the run ended, or else whether anything in it moves without outside help.
    pub fn status(&self) -> Status {
        if let Some(ending) = &self.ending {
            return ending.status;
        }
        let is_moving = |step: &Step| {
            let is_queued = (step.as_agent())
                .is_some_and(|it| it.awaits_thread() && it.thread_state == ThreadState::Queued);
            step.flight().is_some()
                || matches!(step.queued(), Some((_, Hold::Busy)))
                || (step.request.is_none() && (is_queued || step.due_ms().is_some()))
        };
        match self.queue_cause() {
            Some(QueueCause::Key | QueueCause::PausedWorkflow) => Status::Queued,
            _ if self.steps.values().any(|step| is_moving(step)) && !self.is_suspended() => {
                Status::Running
            }
            Some(QueueCause::PausedAgent) => Status::Queued,
            None => Status::Waiting,
        }
    }

    /// Whether the run has had its last event.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether the run waits because its definition does not compile.
    pub(crate) fn is_suspended(&self) -> bool {
        let request = self.steps.get(&ROOT).and_then(|root| root.request.as_ref());
        request
            .and_then(|it| it.details.error.as_ref())
            .is_some_and(|it| it.is(Code::BrokenDefinition))
    }

    /// Returns the state that the run's own workflow is in, or ended in.
    pub fn state(&self) -> &str {
        self.ending.as_ref().map_or_else(|| &self.flow_of(ROOT).1.state, |ending| &ending.state)
    }

    /// Returns the error with which the run ended, or those over which it waits for a person.
    pub fn errors(&self) -> impl Iterator<Item = &StepError> {
        let asked =
            self.steps.values().filter_map(|step| step.request.as_ref()?.details.error.as_ref());
        self.ending.iter().flat_map(|ending| &ending.error).chain(asked)
    }

    /// Returns the number and kind of each open request.
    pub fn open_requests(&self) -> impl Iterator<Item = (u32, RequestKind)> {
        let open = self.steps.values().filter_map(|step| step.request.as_ref());
        open.map(|request| (request.number, request.details.kind))
    }

    /// Returns when the run next needs [`crate::Command::Wake`]. A time of 0 means at once.
    pub fn next_due_ms(&self) -> Option<Millis> {
        // The deadline of an agent or an approval that is being stopped no longer matters.
        let is_moot = |id: StepId, step: &Step| {
            step.as_agent().is_some()
                && self.lineage(id).any(|around| self.steps[&around].unwinding.is_some())
                || step.waits_for_person() && self.is_being_unwound(id)
        };
        let steps = self.steps.iter().filter(|(id, step)| !is_moot(**id, step));
        steps
            .filter_map(|(_, step)| step.due_ms())
            .min()
            .filter(|_| !self.is_suspended() && !self.is_held())
    }

    /// Whether any task has been sent and not answered.
    pub fn has_attempts_in_flight(&self) -> bool {
        self.steps.values().any(|step| step.flight().is_some())
    }

    /// Returns the attempts in flight that a known worker holds.
    pub fn leased_attempts(&self) -> impl Iterator<Item = Attempt> {
        let leased = self
            .steps
            .iter()
            .filter(|(_, s)| !s.is_local())
            .filter(|(_, s)| s.flight().is_some_and(|f| f.worker.is_some()));
        leased.filter_map(|(id, step)| Some(self.attempt(*id, step.as_call()?)))
    }

    /// Returns the attempts in flight that no worker is known to hold.
    pub fn unleased_attempts(&self) -> impl Iterator<Item = Attempt> {
        let sent = self
            .steps
            .iter()
            .filter(|(_, s)| !s.is_local())
            .filter(|(_, s)| s.flight().is_some_and(|f| f.worker.is_none()));
        sent.filter_map(|(id, step)| Some(self.attempt(*id, step.as_call()?)))
    }

    pub(crate) fn attempt(&self, step: StepId, call: &CallStep) -> Attempt {
        let run_id = self.id.clone();
        let agent = call.agent.clone();
        Attempt { run_id, key: self.key(step), agent, number: call.attempt() }
    }

    /// Returns the run as users see it, with its secrets masked.
    pub fn line(&self) -> RunLine {
        let status = self.status();
        let line = RunLine {
            usage: self.usage,
            queued_for: self.queue_cause().filter(|_| status == Status::Queued),
            labels: self.labels.clone(),
            supersedes: self.supersedes.as_ref().map(|it| it.run_id.clone()),
            superseded_by: self.superseded_by.clone(),
            ..RunLine::new(Some(self.id.clone()), status)
        };
        match self.ending.clone() {
            Some(Ending { output, error, .. }) => {
                let tier = self.tier.as_ref().map(Tier::name);
                RunLine { output, error, tier, ..line }
            }
            None => RunLine {
                waiting: self.steps.keys().filter_map(|s| self.request(*s)).collect(),
                ..line
            },
        }
    }

    /// Whether a step around this one is unwinding, and so decides what becomes of it.
    pub(crate) fn is_being_unwound(&self, step: StepId) -> bool {
        // An undo goes ahead, and so do its inner steps.
        let inside_any_undo = self.lineage(step).take_while(|id| !self.steps[id].is_undo());
        let mut parents = inside_any_undo.filter_map(|id| self.steps[&id].parent);
        parents.any(|id| self.steps[&id].unwinding.is_some())
    }

    pub(crate) fn request(&self, id: StepId) -> Option<Request> {
        let step = self.steps.get(&id)?;
        let open = step.request.as_ref()?;
        let (_, flow) = self.flow_of(if open.details.stuck { id } else { step.parent? });
        let error = open.details.error.as_ref();
        let is_in_doubt = error.is_some_and(|error| error.is(Code::InDoubt));
        let (signal, prompt) = match &step.kind {
            StepKind::Wait { signal, prompt, .. } => (Some(signal.clone()), prompt.clone()),
            _ => (None, None),
        };
        Some(self.secrets.mask_request(Request {
            request_id: open.id(),
            kind: open.details.kind,
            workflow: flow.workflow.clone(),
            state: flow.state.clone(),
            branch: step.branch.clone().filter(|_| !open.details.stuck),
            original_input: match &step.kind {
                StepKind::Call(CallStep { input, .. }) | StepKind::Flow(Flow { input, .. }) => {
                    input.clone()
                }
                StepKind::Agent(agent) => serde_json::json!({"goal": agent.input.goal}).into(),
                _ => Json::null(),
            },
            failed_subagent: step.as_call().map(|call| call.name().clone()),
            error_code: error.map(|error| error.code),
            error_name: error.map(|error| error.name.clone()),
            message: error.map(|error| error.message.clone()),
            suggested_action: match (
                step.is_undo() && !open.details.stuck,
                &open.details.suggested_action,
            ) {
                (false, _) if is_in_doubt && self.is_being_unwound(id) => {
                    Some(STOPPING_ADVICE.to_owned())
                }
                (false, advice) => advice.clone(),
                (true, None) => Some(UNDO_ADVICE.to_owned()),
                (true, Some(advice)) => {
                    Some(format!("{}. {UNDO_ADVICE}", advice.trim_end_matches('.')))
                }
            },
            signal,
            prompt,
            group: open.turn.as_ref().and_then(|turn| turn.group.clone()),
            due_at_ms: step.due_ms(),
        }))
    }
}

impl Step {
    /// Whether the step has an escalation or an approval open.
    pub fn waits_for_person(&self) -> bool {
        self.request.as_ref().is_some_and(|open| open.details.kind != RequestKind::Signal)
    }

    /// Returns the irreversible agent that a retry would repeat. An `agent` action has none, and
    /// nor has a call with inner steps, since they resume where they were.
    pub fn retry_blocker(&self) -> Option<&String> {
        let has_record = self.as_call().is_some_and(|call| call.inner.is_some());
        self.irreversible_agent.as_ref().filter(|_| self.as_agent().is_none() && !has_record)
    }

    fn due_ms(&self) -> Option<Millis> {
        if self.waits_for_person() || self.unwinding.is_some() {
            return self.request.as_ref()?.turn.as_ref()?.due_ms;
        }
        match &self.kind {
            StepKind::Flow(flow) => (flow.phase != FlowPhase::Acting).then_some(0),
            StepKind::Call(call) => match call.progress {
                CallProgress::Failed(_) => Some(0),
                _ if call.is_idle() => None,
                CallProgress::Lost => Some(0),
                CallProgress::BackingOff { due_ms } => Some(due_ms),
                CallProgress::Queued(_)
                | CallProgress::Ready
                | CallProgress::Sent(_)
                | CallProgress::Suspended => None,
            },
            StepKind::Sleep { due_ms } => Some(*due_ms),
            StepKind::Wait { due_ms, .. } => *due_ms,
            StepKind::Agent(agent) => agent.clock.due_ms(),
            StepKind::Group(_) | StepKind::Blocked { .. } => None,
        }
    }
}
