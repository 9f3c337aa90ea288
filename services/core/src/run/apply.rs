//! Records events in a run. No policy lives here, so changing a rule cannot rewrite history.

use belay_protocol::ModelUsage;

use super::*;
use crate::event::{AnswerKind, Loss};
use crate::redo::JOB_LABEL;
use crate::secrets::Provenance;
use crate::thread::Thread;
use crate::{Event, Fact};

const MAX_COMMAND_KEYS: usize = 10_000;

/// An event does not fit the run's state, which means that the log is damaged.
#[derive(Debug, thiserror::Error)]
#[error("event {seq} of run `{run_id}` does not follow from those before it")]
pub struct ImpossibleHistory {
    run_id: String,
    seq: i64,
}

impl ImpossibleHistory {
    pub(super) fn at(event: &Event) -> Self {
        Self { run_id: event.run_id.clone(), seq: event.seq }
    }
}

impl Run {
    /// Applies the next event of a run, which the first event creates.
    pub fn apply(run: &mut Option<Run>, event: &Event) -> Result<(), ImpossibleHistory> {
        let applied = match run {
            Some(run) => run.apply_next(event),
            None => Self::begin(event).map(|begun| *run = Some(begun)),
        };
        applied.ok_or_else(|| ImpossibleHistory::at(event))
    }

    pub(crate) fn begin(event: &Event) -> Option<Self> {
        let Fact::RunStarted {
            workflow,
            definition,
            input,
            digest: input_digest,
            source,
            token,
            arrival,
        } = &event.fact
        else {
            return None;
        };
        let kind = StepKind::Flow(Flow::new(workflow.clone(), input.clone()));
        let lineage_hash = token.as_ref().map(|_| keys::LineageHash::MIN);
        let root = Step { lineage_hash, ..Step::new(None, None, false, kind) };
        (event.seq == 1).then(|| Self {
            id: event.run_id.clone(),
            workflow: workflow.clone(),
            definition: definition.clone(),
            source: source.clone(),
            started_at_ms: event.at_ms,
            updated_at_ms: event.at_ms,
            seq: 1,
            usage: None,
            tier: None,
            supersedes: None,
            superseded_by: None,
            trace: None,
            arrival: *arrival,
            queueing: Default::default(),
            labels: BTreeMap::new(),
            subjects: BTreeMap::new(),
            threads: BTreeMap::new(),
            first_turns: BTreeMap::new(),
            is_erased: false,
            input_digest: input_digest.clone(),
            token: token.clone().unwrap_or_else(|| keys::token_by_time(&event.run_id, event.at_ms)),
            ending: None,
            steps: [(ROOT, Box::new(root))].into(),
            next_step: ROOT + 1,
            next_request: 1,
            undoable: vec![],
            signals: vec![],
            reusable: BTreeMap::new(),
            fork: None,
            secrets: Secrets::default(),
            has_secrets: false,
            closed_signals: BTreeSet::new(),
            command_keys: VecDeque::new(),
            is_restored: false,
        })
    }

    /// Applies a fact that has just been decided, and gives its event.
    pub(crate) fn record_next(&mut self, fact: Fact, at_ms: Millis) -> Event {
        let event = Event { run_id: self.id.clone(), seq: self.seq + 1, at_ms, fact };
        self.apply_next(&event).expect("a decision follows from the state");
        event
    }

    pub(crate) fn apply_next(&mut self, event: &Event) -> Option<()> {
        if event.seq != self.seq + 1 || self.ending.is_some() {
            return None;
        }
        self.record(&event.fact, event.at_ms)?;
        self.seq = event.seq;
        self.updated_at_ms = event.at_ms;
        Some(())
    }

    fn record(&mut self, fact: &Fact, at_ms: Millis) -> Option<()> {
        match fact {
            Fact::RunStarted { .. } => return None,
            Fact::StateEntered { step, state, error } => {
                let flow = self.flow_mut(*step)?;
                *flow.visits.entry(state.into()).or_default() += 1;
                flow.entered += 1;
                flow.state.clone_from(state);
                flow.phase = FlowPhase::Entered;
                flow.error = error.clone().or(flow.error.take());
                self.queueing.hold = None;
                if let Some(fork) = self.fork.as_mut().filter(|_| *step == ROOT) {
                    fork.has_reached_from |= fork.from.as_ref() == Some(state);
                }
            }
            Fact::StepOpened { step, parent, branch, optional, work } => {
                let kind = StepKind::opened(work, self.seq + 1, at_ms);
                self.open(*step, Step::new(Some(*parent), branch.clone(), *optional, kind))?;
                self.set_clocks(*parent, at_ms);
                self.reopen_signal(*step);
            }
            Fact::AttemptStarted { step, attempt, effect, compensator } => {
                let is_restored = self.is_restored;
                let call = self.call_mut(*step)?;
                call.has_started_since_restore = is_restored;
                call.attempts.insert(call.agent.as_str().into(), *attempt);
                call.is_reset = false;
                // A local step is told to start as soon as this is committed.
                let claimed = call.local().is_some();
                call.progress = CallProgress::Sent(InFlight { claimed, ..InFlight::default() });
                call.effect = *effect;
                self.fork.iter_mut().for_each(|fork| fork.note_attempt(*step, *effect));
                if self.queueing.has_queued_calls {
                    self.set_clocks(*step, at_ms);
                }
                if let Some(compensator) = compensator {
                    self.remember_undo(*step, compensator)?;
                }
            }
            Fact::AttemptLeased { step, worker, claim } => {
                let flight = self.flight_mut(*step)?;
                flight.worker = Some(worker.clone());
                flight.claimed = *claim;
            }
            Fact::CheckpointSaved { step, state } => {
                self.call_mut(*step)?.checkpoint = state.clone()
            }
            Fact::AttemptFailed { step, error, .. } => {
                let call = self.call_mut(*step)?;
                call.progress = CallProgress::Failed(error.clone());
                call.previous_error = Some(error.clone());
                self.release_inner_steps(*step);
            }
            Fact::AttemptLost { step, alone, how, .. } => {
                let call = self.call_mut(*step)?;
                call.progress = CallProgress::Lost;
                call.alone |= alone;
                if *how == Loss::Hasty {
                    call.inner.iter_mut().for_each(|record| record.keep_pace());
                }
                self.release_inner_step(*step);
                self.release_inner_steps(*step);
            }
            Fact::CallSuspended { step } => {
                self.call_mut(*step)?.progress = CallProgress::Suspended
            }
            Fact::InnerStepResumed { step } => self.resume_inner_step(*step, at_ms)?,
            Fact::AllowanceRenewed { step } if self.steps.get(step)?.as_call().is_some() => {
                self.call_mut(*step)?.inner.as_mut()?.usage = Usage::default()
            }
            Fact::RetryScheduled { step, due_ms } => {
                let call = self.call_mut(*step)?;
                call.progress = CallProgress::BackingOff { due_ms: *due_ms };
                call.retries += 1;
            }
            Fact::FallbackTaken { step, agent } => {
                self.call_mut(*step)?.switch_agent(agent.clone())
            }
            Fact::StepSucceeded { step, output, stale, .. } => {
                self.note_success(*step, output, *stale)?;
                self.finish(*step, Ok(output.clone()), at_ms)?;
            }
            Fact::StepFailed { step, error } => self.finish(*step, Err(error.clone()), at_ms)?,
            Fact::StopRequested { step } => self.flight_mut(*step)?.stopping = true,
            Fact::StepStopped { step } => drop(self.remove(*step, at_ms)?),
            Fact::StepReset { step, due_ms } => {
                let reset = self.steps.get_mut(step)?;
                reset.kind.reset(*due_ms);
                if matches!(reset.kind, StepKind::Flow(_) | StepKind::Group(_)) {
                    reset.renew_keys();
                }
                self.reopen_signal(*step);
            }
            Fact::UnwindStarted { step, then } => {
                self.set_request(*step, None, at_ms)?;
                self.steps.get_mut(step)?.unwinding = Some(Box::new(then.clone()));
            }
            Fact::UnwindFinished { step } => self.steps.get_mut(step)?.unwinding = None,
            Fact::RequestOpened { request, step, details } => {
                let open = OpenRequest { number: *request, details: details.clone(), turn: None };
                self.next_request = request + 1;
                self.set_request(*step, Some(open), at_ms)?;
            }
            Fact::RequestAnswered { request, answer, .. } => {
                self.answer(*request, *answer, at_ms)?
            }
            Fact::GroupAsked { request, turn, group, due_ms } => {
                let step = *self.step_of_request(*request)?;
                let turn = ApprovalTurn { index: *turn, group: group.clone(), due_ms: *due_ms };
                self.steps.get_mut(&step)?.request.as_mut()?.turn = Some(turn);
            }
            Fact::RequestExpired { request } => {
                self.set_request(*self.step_of_request(*request)?, None, at_ms)?
            }
            Fact::CallChanged { step, input } => self.change_call(*step, input)?,
            Fact::SignalReceived { name, value, .. } => {
                self.signals.push(BufferedSignal {
                    name: name.clone(),
                    value: value.clone(),
                    at_ms,
                });
            }
            Fact::SignalTaken { step, index } => {
                self.signals.get(*index as usize)?;
                let signal = self.signals.remove(*index as usize);
                self.agent_mut(*step).into_iter().for_each(|agent| agent.steer(&signal.value));
            }
            Fact::CancelRequested { .. } => {}
            Fact::InputAmended { input, .. } => {
                self.flow_mut(ROOT)?.input = input.clone();
                self.steps.get_mut(&ROOT)?.request = None;
            }
            Fact::RunRewound { position, signals, reusable, .. } => {
                let flow = self.flow_mut(ROOT)?;
                *flow = Flow { input: flow.input.clone(), ..position.decode()? };
                self.steps.get_mut(&ROOT)?.renew_keys();
                self.signals.splice(..0, signals.decode()?);
                self.reusable = reusable
                    .iter()
                    .map(|reusable| (reusable.address.clone(), reusable.clone()))
                    .collect();
            }
            Fact::EffectCarried { step, from, address, effect } => {
                self.reusable.remove(address).or_else(|| self.fork.as_mut()?.take_over(address))?;
                let lineage: Vec<_> = self.lineage(*step).collect();
                let entries = self.undoable.iter_mut().filter(|entry| entry.lineage[0] == *from);
                entries.for_each(|entry| entry.lineage.clone_from(&lineage));
                if self.steps.get(step)?.link().is_some() {
                    self.call_mut(*lineage.get(1)?)?.inner.as_mut()?.has_effect = true;
                }
                if *effect == SideEffect::Irreversible {
                    self.note_irreversible(*step)?;
                }
            }
            Fact::RunEnded { status, output, error } => {
                let state = self.flow_mut(ROOT)?.state.clone();
                let output = output.clone();
                self.ending = Some(Ending { status: *status, state, output, error: error.clone() });
                self.steps = BTreeMap::new();
                self.undoable = Vec::new();
                self.signals = Vec::new();
                self.reusable = BTreeMap::new();
                self.fork = None;
                self.threads = BTreeMap::new();
                self.first_turns = BTreeMap::new();
                self.secrets = Secrets::default();
                self.closed_signals = BTreeSet::new();
                self.queueing = Default::default();
            }
            Fact::SecretsNoted { values } => {
                self.secrets.add(values);
                self.has_secrets = true;
            }
            Fact::SecretsTraced { holders, coincidences } => {
                self.secrets
                    .add_provenance(&Provenance::of(holders.as_slice(), coincidences.as_slice()));
            }
            Fact::ClockRead { step, address, time_ms } => {
                self.flow_mut(*step)?.now_ms = Some(*time_ms);
                self.reusable.remove(address);
                self.fork.iter_mut().for_each(|fork| drop(fork.reusable.remove(address)));
            }
            Fact::CommandKeyed { key, digest } => {
                if self.command_keys.len() == MAX_COMMAND_KEYS {
                    self.command_keys.pop_front();
                }
                self.command_keys.push_back((key.clone(), digest.clone()));
            }
            Fact::SignalClosed { name } => drop(self.closed_signals.insert(name.clone())),
            Fact::RunRestored {} => {
                self.is_restored = true;
                for step in self.steps.values_mut() {
                    if let StepKind::Call(call) = &mut step.kind {
                        call.has_started_since_restore = false;
                    }
                }
            }
            Fact::CallDoubted { step, error } => {
                let call = self.call_mut(*step)?;
                call.effect = SideEffect::Irreversible;
                call.progress = CallProgress::Failed(error.clone());
                call.previous_error = Some(error.clone());
            }
            Fact::ReportArrivedLate { step } => {
                let flight = InFlight { claimed: true, ..InFlight::default() };
                self.call_mut(*step)?.progress = CallProgress::Sent(flight);
                self.set_request(*step, None, at_ms)?;
            }
            Fact::WorkerLost { step, had_started } => {
                let call = self.call_mut(*step)?;
                call.worker_losses += 1;
                call.worker_crashes += u32::from(*had_started);
            }
            Fact::PrioritySet { .. }
            | Fact::KeyRequested { .. }
            | Fact::KeyGranted {}
            | Fact::RunQueued { .. }
            | Fact::CallQueued { .. } => self.record_queueing(fact, at_ms)?,
            Fact::SubjectAdded { hash, since_ms } => {
                self.subjects.insert(hash.clone(), *since_ms);
            }
            Fact::LabelSet { name, value: Some(value) } => {
                self.labels.insert(name.clone(), value.clone());
            }
            Fact::LabelSet { name, value: None } => drop(self.labels.remove(name)),
            Fact::AttemptLogged { .. } => {}
            Fact::TraceJoined { traceparent } => self.trace = Some(*traceparent),
            Fact::RunForked { source, from, signals, irreversible, redo, .. } => {
                self.signals = signals.decode()?;
                let from = from.clone();
                let irreversible = irreversible.decode()?;
                let is_redo = redo.is_some();
                self.fork = Some(Box::new(ForkState {
                    from,
                    irreversible,
                    is_redo,
                    ..ForkState::default()
                }));
                if let Some(redo) = redo {
                    let first_started_at_ms = redo.first_started_at_ms;
                    self.supersedes =
                        Some(Box::new(Predecessor { run_id: source.clone(), first_started_at_ms }));
                    self.labels.insert(JOB_LABEL.to_owned(), redo.job.clone());
                }
            }
            Fact::Inherited { address, has_effect, .. } => {
                let reusable = Reusable {
                    address: address.clone(),
                    seq: self.seq + 1,
                    has_effect: *has_effect,
                };
                self.fork.as_mut()?.reusable.insert(address.clone(), reusable);
            }
            Fact::ThreadJoined { step, is_copy, .. } => {
                let agent = self.agent_mut(*step)?;
                agent.record(fact, at_ms)?;
                let thread = agent.thread_id();
                let may_get_subjects = !self.subjects.is_empty() && self.supersedes.is_none();
                if let Some(thread) = thread.filter(|_| may_get_subjects) {
                    let of_thread =
                        self.subjects.iter().filter(|(it, _)| Thread::id_with(it) == thread);
                    let granted = of_thread.min_by_key(|(_, turn)| **turn).filter(|_| !is_copy);
                    if let Some((conversation, turn)) = granted {
                        self.first_turns.entry(conversation.clone()).or_insert(*turn);
                    }
                    let flow = self.flow_of(*step).0;
                    let outermost = self.threads.entry(thread).or_insert(flow);
                    *outermost = flow.min(*outermost);
                }
            }
            Fact::TokensSpent { step, spend } => self.note_spend(*step, spend),
            Fact::WorkspaceChanged { changes, .. } => {
                self.flow_mut(ROOT)?.workspace.apply(&changes.decode()?)
            }
            Fact::WindowNarrowed { step, .. } => {
                // A prompt that the server refused does not count against the budget of steps.
                self.change_agents_around(*step, |agent| {
                    agent.usage.steps =
                        agent.usage.steps.saturating_sub(1).max(agent.usage_before.steps)
                });
                self.agent_mut(*step)?.record(fact, at_ms)?
            }
            Fact::CallObserved { step, .. }
            | Fact::AttachmentsObserved { step, .. }
            | Fact::ThreadBlocked { step }
            | Fact::TurnEnded { step, .. }
            | Fact::TurnsSummarised { step, .. }
            | Fact::PlanRevised { step, .. }
            | Fact::DeadlinePassed { step }
            | Fact::AllowanceRenewed { step } => self.agent_mut(*step)?.record(fact, at_ms)?,
        }
        Some(())
    }

    fn reopen_signal(&mut self, step: StepId) {
        if let Some(StepKind::Wait { signal, .. }) = self.steps.get(&step).map(|step| &step.kind) {
            self.closed_signals.remove(signal);
        }
    }

    fn note_spend(&mut self, step: StepId, spend: &ModelUsage) {
        let usage = self.usage.get_or_insert_default();
        usage.steps += 1;
        usage.add_tokens(spend);
        self.charge_calls_around(step, spend);
        let is_a_turn = self.steps.get(&step).is_some_and(|step| step.is_turn());
        self.change_agents_around(step, |agent| {
            agent.usage.steps += u32::from(!is_a_turn);
            agent.usage.add_tokens(spend);
        });
    }

    fn set_request(&mut self, id: StepId, new: Option<OpenRequest>, at_ms: Millis) -> Option<()> {
        self.steps.get_mut(&id)?.request = new.map(Box::new);
        self.set_clocks(id, at_ms);
        Some(())
    }

    fn remove(&mut self, id: StepId, at_ms: Millis) -> Option<Box<Step>> {
        let step = self.steps.remove(&id)?;
        step.parent.into_iter().for_each(|parent| self.set_clocks(parent, at_ms));
        Some(step)
    }

    fn open(&mut self, id: StepId, step: Step) -> Option<()> {
        let parent = step.parent?;
        let mut step = Box::new(step);
        step.lineage_hash = self.lineage_hash_of(&step);
        if step.link().is_some() {
            self.open_inner(&mut step)?;
        } else if !step.is_undo() {
            match &mut self.steps.get_mut(&parent)?.kind {
                StepKind::Flow(flow) => flow.phase = FlowPhase::Acting,
                StepKind::Group(group) => group.opened += 1,
                StepKind::Agent(agent) => {
                    agent.child_opened(step.branch.as_ref()?)?;
                    if agent.stage == Stage::Thinking {
                        self.change_agents_around(parent, |agent| agent.usage.steps += 1);
                    }
                }
                _ => return None,
            }
            let flow = self.flow_mut(self.flow_of(parent).0)?;
            flow.stale.remove(step.branch.as_ref().unwrap_or(&flow.state));
            step.branch.as_ref().and_then(|branch| flow.branch_errors.remove(branch));
        }
        self.steps.get(&parent)?;
        self.steps.insert(id, step);
        self.next_step = id + 1;
        Some(())
    }

    /// Removes a step, and hands its outcome to its parent.
    fn finish(
        &mut self,
        id: StepId,
        outcome: Result<Json, StepError>,
        at_ms: Millis,
    ) -> Option<()> {
        let step = self.remove(id, at_ms)?;
        if let Some((of, agent)) = step.as_call().and_then(|call| call.undoes.as_ref()) {
            self.undoable.retain(|entry| !(entry.lineage[0] == *of && entry.agent == *agent));
            return Some(());
        }
        if step.link().is_some() {
            return self.finish_inner(&step, &outcome, at_ms);
        }
        let parent = step.parent?;
        if self.lineage(parent).any(|id| self.steps.get(&id).is_some_and(|s| s.unwinding.is_some()))
        {
            return Some(());
        }
        match (&mut self.steps.get_mut(&parent)?.kind, outcome) {
            (StepKind::Flow(flow), Ok(output)) => {
                flow.results.insert(flow.state.as_str().into(), output);
                flow.phase = FlowPhase::Acted;
            }
            (StepKind::Flow(flow), Err(error)) => flow.phase = FlowPhase::Failed(error),
            (StepKind::Agent(agent), outcome) => {
                agent.child_finished(&step.branch?, outcome, self.next_step)?
            }
            (StepKind::Group(group), outcome) => {
                let branch = step.branch?;
                let error = outcome.as_ref().err().cloned();
                group.finished.push(FinishedBranch { step: id, branch: branch.clone(), outcome });
                if let Some(error) = error {
                    if !step.optional {
                        group.failure.get_or_insert((id, error.clone()));
                    }
                    self.flow_mut(self.flow_of(parent).0)?.branch_errors.insert(branch, error);
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn note_success(&mut self, id: StepId, output: &Json, stale: bool) -> Option<()> {
        let Some(call) = self.steps.get(&id)?.as_call().filter(|call| call.undoes.is_none()) else {
            return Some(());
        };
        match call.effect {
            SideEffect::Repeatable => {}
            SideEffect::Reversible => {
                let mut entries = self.undoable.iter_mut().rev();
                if let Some(entry) = entries.find(|e| e.lineage[0] == id && e.agent == call.agent) {
                    entry.output = output.clone();
                }
            }
            // The steps before an irreversible one can no longer be undone. Those beside it still
            // can.
            SideEffect::Irreversible => {
                let lineage: Vec<_> = self.lineage(id).collect();
                self.undoable.retain(|entry| {
                    let shared = entry.lineage.iter().find(|step| lineage.contains(step));
                    match shared.and_then(|step| self.steps.get(step)).map(|step| &step.kind) {
                        Some(StepKind::Flow(_)) => false,
                        Some(StepKind::Agent(agent)) => agent.is_of_this_turn(entry.lineage[0]),
                        Some(StepKind::Call(_)) => {
                            entry.lineage[0] > id || self.steps.contains_key(&entry.lineage[0])
                        }
                        _ => true,
                    }
                });
                self.note_irreversible(id)?;
            }
        }
        if stale {
            let flow_step = self.flow_of(id).0;
            let inside = self.lineage(id).take_while(|step| *step != flow_step);
            let branches: Vec<_> =
                inside.filter_map(|step| self.steps[&step].branch.clone()).collect();
            let flow = self.flow_mut(flow_step)?;
            flow.stale.extend(branches.into_iter().chain([flow.state.clone()]));
        }
        Some(())
    }

    fn note_irreversible(&mut self, id: StepId) -> Option<()> {
        let agent = self.steps.get(&id)?.as_call()?.name().clone();
        for around in self.lineage(id).collect::<Vec<_>>() {
            self.steps.get_mut(&around)?.irreversible_agent = Some(agent.clone());
        }
        Some(())
    }

    fn remember_undo(&mut self, id: StepId, compensator: &str) -> Option<()> {
        let call = self.steps.get(&id)?.as_call()?;
        if call.attempt() == 1 {
            self.undoable.push(Undoable {
                lineage: self.lineage(id).collect(),
                key: self.key(id),
                agent: call.agent.clone(),
                compensator: compensator.to_owned(),
                input: call.input.clone(),
                output: Json::null(),
            });
        }
        Some(())
    }

    fn answer(&mut self, number: u32, verdict: AnswerKind, at_ms: Millis) -> Option<()> {
        let id = *self.step_of_request(number)?;
        self.set_request(id, None, at_ms)?;
        let step = self.steps.get_mut(&id)?;
        match (&mut step.kind, verdict) {
            (StepKind::Call(call), AnswerKind::Approve) => {
                call.approved_agent = Some(call.agent.clone())
            }
            (StepKind::Flow(flow), AnswerKind::Retry) => flow.entered = 0,
            _ => {}
        }
        Some(())
    }

    fn change_call(&mut self, id: StepId, input: &Json) -> Option<()> {
        let call = self.call_mut(id)?;
        let before = std::mem::replace(&mut call.input, input.clone());
        call.proposed_input.get_or_insert(before);
        let Step { parent, branch, .. } = &*self.steps[&id];
        let label = branch.clone().unwrap_or_default();
        self.agent_mut((*parent)?).into_iter().for_each(|agent| agent.child_changed(&label, input));
        Some(())
    }

    fn flow_mut(&mut self, step: StepId) -> Option<&mut Flow> {
        match &mut self.steps.get_mut(&step)?.kind {
            StepKind::Flow(flow) => Some(flow),
            _ => None,
        }
    }

    pub(super) fn agent_mut(&mut self, step: StepId) -> Option<&mut Conversation> {
        match &mut self.steps.get_mut(&step)?.kind {
            StepKind::Agent(conversation) => Some(conversation),
            _ => None,
        }
    }

    fn change_agents_around(&mut self, step: StepId, mut change: impl FnMut(&mut Conversation)) {
        for id in self.agents_around(step).map(|(id, _)| id).collect::<Vec<_>>() {
            self.agent_mut(id).into_iter().for_each(&mut change);
        }
    }

    pub(super) fn call_mut(&mut self, step: StepId) -> Option<&mut CallStep> {
        match &mut self.steps.get_mut(&step)?.kind {
            StepKind::Call(call) => Some(call),
            _ => None,
        }
    }

    fn flight_mut(&mut self, step: StepId) -> Option<&mut InFlight> {
        match &mut self.call_mut(step)?.progress {
            CallProgress::Sent(flight) => Some(flight),
            _ => None,
        }
    }
}
