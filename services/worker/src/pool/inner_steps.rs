//! The inner steps of one call in flight, as its worker follows them.
//!
//! The orchestrator decides about each step. The worker adds what only it can see: whether the
//! agent has asked for all that is on record, and whether the agent has anything left to do.
//!
//! Invariant: no new step starts until the attempt has asked for every recorded one inside the step
//! around it, or inside the call if there is none. An attempt that has gone another way is so stopped
//! before it can repeat a side effect.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use belay_protocol::inner::{
    AttemptEnd, InnerStep, RecordedStep, StepReport, StepState, divergence, ids_inside, is_nested,
};
use belay_protocol::{Code, Outcome, StepError, Task};
use tokio::time::Instant;

use super::hold::{Hold, Objection, is_objection, may_have_effect};
use super::open_steps::{OpenStep, OpenSteps, Phase};
use super::replay_order::ReplayOrder;

/// A step that began unasked and ends within this time takes one report and one commit, not two.
const REPORT_START_AFTER: Duration = Duration::from_millis(20);
/// Steps that are asked for side by side arrive within this time of each other.
const SUSPEND_AFTER: Duration = Duration::from_millis(50);
/// While a new step is held, other threads of the agent have this long to ask for a recorded one.
const DIVERGE_AFTER: Duration = Duration::from_secs(5);
/// A reply can be lost, so the worker asks again. The pause doubles, since a large reply is slow and
/// more copies of it would be slower still.
const FIRST_ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);
const LAST_ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// The phases in which the next word on a step is the orchestrator's.
const WITH_BELAY: &[Phase] = &[Phase::Reported, Phase::Pending, Phase::Waiting];

/// A recorded step that the attempt has yet to ask for.
struct Expected {
    /// Its position in the record.
    index: usize,
    step: RecordedStep,
    /// The step around it that is being retried within this attempt. Steps outside that need not wait.
    retry_of: Option<String>,
}

/// What is due once a call's deadline has come.
pub(super) enum Due {
    Report(Vec<StepReport>),
    /// The agent is to stop, and the attempt then ends in this way.
    Abandon(Outcome),
    Timeout,
}

/// The open steps of one attempt, and the recorded ones that it has yet to ask for.
pub(super) struct InnerSteps {
    open: OpenSteps,
    /// What was asked of each step that is held.
    held: BTreeMap<String, InnerStep>,
    /// The running step whose start has not been reported. No other is open beside it.
    unreported: Option<InnerStep>,
    expected: BTreeMap<String, Expected>,
    /// The steps that a person has said to make again. They are known to be on the first path.
    retried: HashSet<String>,
    /// The steps inside others that are open, which a retry of those must ask for again. Each has the time that it took.
    nested: BTreeMap<String, (RecordedStep, Duration)>,
    order: ReplayOrder,
    is_objection_overruled: bool,
    errors: HashMap<String, StepError>,
    may_start: bool,
    timeout: Duration,
    /// When a step last changed. The call's timeout counts from here.
    changed_at: Instant,
    asked_at: Instant,
}

impl InnerSteps {
    pub fn new(task: &Task, now: Instant) -> Self {
        let recorded = task.recorded_steps.iter().flatten().cloned().enumerate();
        let expected = recorded.map(|(index, step)| Expected { index, step, retry_of: None });
        Self {
            open: OpenSteps::default(),
            held: BTreeMap::new(),
            unreported: None,
            expected: expected.map(|it| (it.step.id.clone(), it)).collect(),
            retried: task.retried_steps.iter().cloned().collect(),
            nested: BTreeMap::new(),
            order: ReplayOrder::new(task.recorded_steps.as_deref().unwrap_or_default()),
            is_objection_overruled: task.previous_error.as_ref().is_some_and(is_objection),
            errors: HashMap::new(),
            may_start: task.may_start_steps(),
            timeout: Duration::from_millis(task.timeout_ms as u64),
            changed_at: now,
            asked_at: now,
        }
    }

    /// Takes the agent's request for a step, and returns what the orchestrator must be told.
    pub fn ask(
        &mut self,
        asked: InnerStep,
        is_started: bool,
        now: Instant,
    ) -> Result<Vec<StepReport>, StepError> {
        let name = &asked.name;
        let is_plain = asked.local.is_some_and(|local| !local.needs_permission());
        if self.open.get(&asked.id).is_some() {
            let cause = format!("`{name}` has the id of a step that is open; give each its own");
            return Err(Code::InvalidInput.error(cause));
        } else if is_started && !(self.may_start && is_plain && self.open.is_empty()) {
            let cause = format!("`{name}` was started, and had to wait for `step_start`");
            return Err(Code::InvalidInput.error(cause));
        }
        self.changed_at = now;
        self.asked_at = now;
        let mut reports = self.take_unreported();
        let id = asked.id.clone();
        let recorded = self.expected.remove(&id).map(|it| it.step);
        // A step that was stopped is not on record, but those that had finished inside it are.
        let is_known = recorded.is_some()
            || self.retried.remove(&id)
            || self.expected.range(ids_inside(&id)).next().is_some();
        self.order.note_asked(&id, now);
        if self.expected.is_empty() {
            self.order.stop_pacing();
        }
        if may_have_effect(&asked) || !is_known || recorded.is_some_and(|it| it.has_had_effect()) {
            for held in self.held.keys() {
                self.open.get_mut(held).into_iter().for_each(|it| it.hold.note_other(name, now));
            }
        }
        let is_ahead = !is_known && self.is_ahead_of_record(&id);
        let around = self.open.around(&id).map(|(_, outer)| &outer.hold);
        let step = OpenStep {
            name: name.clone(),
            uses_model: asked.local.is_some_and(|local| local.uses_model),
            attempt: u32::from(is_started),
            began: now,
            span_id: 0,
            is_irreversible: asked.local.is_some_and(|local| local.irreversible),
            hold: Hold::new(now, is_ahead && self.order.is_hasty(), around),
        };
        let phase = if is_started {
            self.unreported = Some(asked);
            Phase::Running
        } else if is_known {
            reports.push(report_of(asked, false));
            Phase::Reported
        } else {
            self.held.insert(id.clone(), asked);
            Phase::Held
        };
        if is_ahead {
            self.order.give_up();
        }
        self.open.insert(&id, phase, step);
        reports.extend(self.release_held());
        Ok(reports)
    }

    /// Whether a step's start depends on another. Steps outside the one around it say nothing of
    /// it, since that one is known to be on the first path.
    fn depends_on(&self, id: &str, other: &str) -> bool {
        self.open.around(id).is_none_or(|(outer, _)| is_nested(other, outer))
    }

    fn is_ahead_of_record(&self, id: &str) -> bool {
        let mut bearing = match self.open.around(id) {
            Some((outer, _)) => self.expected.range(ids_inside(outer)),
            None => self.expected.range::<String, _>(..),
        };
        bearing.any(|(_, it)| it.retry_of.as_ref().is_none_or(|outer| is_nested(id, outer)))
    }

    /// Drops a held step that its caller no longer waits for. It returns the error that the step ends
    /// in, and the steps that had waited only for it. Any other step may have begun, and so goes on.
    pub fn withdraw(&mut self, id: &str, now: Instant) -> Option<(StepError, Vec<StepReport>)> {
        self.held.remove(id)?;
        self.open.remove(id);
        self.changed_at = now;
        let error = Code::Diverged.error("the step was cancelled before it could start");
        Some((error, self.release_held()))
    }

    /// Returns a step that the agent is at work on.
    pub fn running(&self, id: &str) -> Option<&OpenStep> {
        self.open.get(id).filter(|(phase, _)| *phase == Phase::Running).map(|(_, step)| step)
    }

    /// Takes the end of the agent's attempt at a step.
    pub fn end(&mut self, id: String, end: AttemptEnd, now: Instant) -> Option<StepReport> {
        self.open.set_phase(&id, Phase::Reported)?;
        let asked = self.unreported.take_if(|asked| asked.id == id);
        self.changed_at = now;
        self.asked_at = now;
        Some(StepReport { id, is_started: asked.is_some(), asked, end: Some(end) })
    }

    /// Takes the orchestrator's word on a step, and returns the step if the agent is to start it.
    /// Unless the worker `may_start`, its lease may have ended, so it lets the call go instead.
    pub fn hear(
        &mut self,
        id: &str,
        state: StepState,
        may_start: bool,
        now: Instant,
    ) -> Option<&mut OpenStep> {
        self.open.get(id).filter(|(phase, _)| WITH_BELAY.contains(phase))?;
        let step = self.open.get_mut(id)?;
        let phase = match state {
            StepState::Started { attempt, .. } if attempt <= step.attempt => return None,
            StepState::Started { .. } if !may_start && step.is_irreversible => Phase::Waiting,
            StepState::Started { attempt, .. } => {
                step.attempt = attempt;
                step.began = now;
                Phase::Running
            }
            StepState::Pending => Phase::Pending,
            StepState::Waiting => Phase::Waiting,
            outcome => {
                if step.attempt > 0 {
                    self.order.forget_inside(id);
                }
                self.order.push(id.to_owned(), outcome);
                Phase::Ended
            }
        };
        if self.open.set_phase(id, phase)? != phase {
            self.changed_at = now;
        }
        if phase != Phase::Running {
            return None;
        }
        for (inside, (step, took)) in self.nested.extract_if(ids_inside(id), |_, _| true) {
            self.order.note_saved(took);
            let retry_of = Some(id.to_owned());
            self.expected.insert(inside, Expected { index: 0, step, retry_of });
        }
        self.open.get_mut(id)
    }

    /// Returns an outcome that the agent is to be told now.
    pub fn next_outcome(&mut self, now: Instant) -> Option<(String, StepState)> {
        self.order.next_outcome(self.may_overtake(), now)
    }

    /// Forgets a step whose outcome the agent has been told.
    pub fn close(&mut self, id: &str, error: Option<StepError>, now: Instant) -> Vec<StepReport> {
        let Some(step) = self.open.remove(id) else { return Vec::new() };
        self.changed_at = now;
        self.errors.extend(error.map(|error| (id.to_owned(), error)));
        self.nested.extract_if(ids_inside(id), |_, _| true).for_each(drop);
        if step.attempt > 0 {
            self.expected.extract_if(ids_inside(id), |_, _| true).for_each(drop);
        }
        if self.open.around(id).is_some() {
            let inside =
                RecordedStep { id: id.to_owned(), name: step.name, ..RecordedStep::default() };
            self.nested.insert(id.to_owned(), (inside, now - step.began));
        }
        self.release_held()
    }

    /// Returns the error that a step has ended in.
    pub fn error_of(&self, id: &str) -> Option<StepError> {
        self.errors.get(id).cloned()
    }

    /// Gives what takes the place of the attempt's result, if it has left out a recorded step with
    /// a side effect.
    pub fn check_result(&self) -> Result<(), Outcome> {
        let left_out = self.expected.values().filter(|it| it.step.has_effect);
        let first = left_out.min_by_key(|it| it.index);
        first.map_or(Ok(()), |it| Err(self.diverged(None, &it.step.name)))
    }

    /// A timeout that first passed may be all that is missing, so a hasty attempt is no fault.
    fn diverged(&self, asked: Option<&str>, recorded: &str) -> Outcome {
        match self.order.is_hasty() {
            true => self.hasty_suspension(),
            false => Outcome::Fault(divergence(asked, recorded)),
        }
    }

    /// Whether cutting the call off now would leave a step in doubt.
    pub fn is_irreversible_running(&self) -> bool {
        self.open.all_in(&[Phase::Running]).any(|(_, step)| step.is_irreversible)
    }

    /// The outcome of an attempt that is given up in good order.
    pub fn suspension(&self) -> Outcome {
        Outcome::Suspended { running: self.running_ids(), is_hasty: false }
    }

    fn hasty_suspension(&self) -> Outcome {
        Outcome::Suspended { running: self.running_ids(), is_hasty: true }
    }

    fn running_ids(&self) -> Vec<String> {
        self.open.all_in(&[Phase::Running]).map(|(id, _)| id.clone()).collect()
    }

    /// When [`Self::due`] next has something to do.
    pub fn deadline(&self, now: Instant) -> Instant {
        let silence = self.asked_at.saturating_duration_since(self.changed_at);
        let pause = silence.clamp(FIRST_ASK_AGAIN_AFTER, LAST_ASK_AGAIN_AFTER);
        let ask_at = self.open.has(WITH_BELAY).then(|| self.asked_at.max(self.changed_at) + pause);
        let report_at = self.unreported.as_ref().map(|_| self.changed_at + REPORT_START_AFTER);
        let end_at = self.patience().map(|patience| self.changed_at + patience);
        let tell_at = self.order.deadline(self.may_overtake(), now);
        let soonest = [ask_at, report_at, end_at, tell_at].into_iter().flatten().min();
        soonest.unwrap_or(self.changed_at + self.timeout)
    }

    /// Returns what must be done now that the deadline has come.
    pub fn due(&mut self, now: Instant) -> Due {
        if self.order.deadline(self.may_overtake(), now).is_some_and(|at| at <= now) {
            return Due::Report(Vec::new());
        }
        if self.patience().is_none_or(|patience| now < self.changed_at + patience) {
            self.asked_at = now;
            let unanswered = self.open.all_in(WITH_BELAY);
            let again =
                unanswered.map(|(id, _)| StepReport { id: id.clone(), ..Default::default() });
            let mut reports: Vec<_> = again.collect();
            reports.extend(self.take_unreported());
            return Due::Report(reports);
        }
        let recorded = self.expected.values().min_by_key(|it| it.index);
        match self.held.values().next().zip(recorded) {
            _ if self.open.is_busy() => Due::Timeout,
            _ if self.open.has(&[Phase::Waiting]) => Due::Abandon(self.suspension()),
            Some((held, recorded)) => {
                Due::Abandon(self.diverged(Some(&held.name), &recorded.step.name))
            }
            None => self.objection().map_or(Due::Timeout, Due::Abandon),
        }
    }

    /// Whether an overdue outcome may leave the recorded order. It never does while Belay is late.
    fn may_overtake(&self) -> bool {
        !self.order.is_idle() && !self.open.has(&[Phase::Reported])
    }

    /// How long the steps may stay as they are. There is no limit while only Belay is at work.
    fn patience(&self) -> Option<Duration> {
        if self.open.is_busy() {
            Some(self.timeout)
        } else if self.open.has(&[Phase::Reported, Phase::Ended]) {
            None
        } else if self.open.has(&[Phase::Waiting]) {
            Some(SUSPEND_AFTER)
        } else if self.open.has(&[Phase::Pending]) {
            None
        } else if self.expected.is_empty() && !self.held.is_empty() {
            Some(SUSPEND_AFTER)
        } else {
            Some(if self.open.is_empty() { self.timeout } else { DIVERGE_AFTER })
        }
    }

    fn take_unreported(&mut self) -> Vec<StepReport> {
        Vec::from_iter(self.unreported.take().map(|asked| report_of(asked, true)))
    }

    fn objections(&self) -> impl Iterator<Item = (&String, Objection)> {
        self.held.iter().filter_map(|(id, asked)| {
            Some((id, self.open.get(id)?.1.hold.objection(asked, self.is_objection_overruled)?))
        })
    }

    /// Gives what the attempt ends in, if a held step may not start even once the record is complete.
    fn objection(&self) -> Option<Outcome> {
        // A paced attempt may settle it without a person.
        Some(match self.objections().min_by_key(|(_, it)| !matches!(it, Objection::Stray))?.1 {
            Objection::Stray => self.hasty_suspension(),
            Objection::Fallback(error) => Outcome::Fault(error),
        })
    }

    fn release_held(&mut self) -> Vec<StepReport> {
        let doubted: Vec<_> = self.objections().map(|(id, _)| id).collect();
        let is_free = |id: &&String| {
            !self.is_ahead_of_record(id) && !doubted.iter().any(|other| self.depends_on(id, other))
        };
        let free: Vec<_> = self.held.keys().filter(is_free).cloned().collect();
        let released = free.iter().filter_map(|id| {
            self.open.set_phase(id, Phase::Reported);
            self.held.remove(id).map(|asked| report_of(asked, false))
        });
        released.collect()
    }
}

fn report_of(asked: InnerStep, is_started: bool) -> StepReport {
    StepReport { id: asked.id.clone(), asked: Some(asked), is_started, end: None }
}
