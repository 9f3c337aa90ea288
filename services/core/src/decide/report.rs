//! Handles workers' reports. Delivery repeats, so a report counts only while its attempt is in
//! flight.

use belay_protocol::text::shorten;
use belay_protocol::workspace::Changes;
use belay_protocol::{
    Attempt, Code, Control, Directive, Json, ModelUsage, Outcome, Report, ReportMetadata, StepError,
};
use belay_spec::SideEffect;

use super::doubt::{doubt_if, in_doubt};
use super::{Decider, Effect, within_limits};
use crate::event::Loss;
use crate::run::InFlight;
use crate::{Encoded, Fact, StepId};

pub(super) const BELAY_STOPPED: &str = "Belay stopped";
const MAX_LABEL_BYTES: usize = 512;
/// The most that is kept of one attempt's log. Belay's own workers stay well within it.
const MAX_LOG_BYTES: usize = 64 << 10;
/// The most that one call can cost, so that no sum of costs overflows.
const MAX_COST: f64 = 1e12;

impl Decider<'_> {
    pub(super) fn handle_report(&mut self, Report { attempt, outcome, metadata }: Report) {
        if self.run.is_suspended() {
            return;
        }
        let step = self.in_flight(&attempt).or_else(|| self.reopen_for(&attempt, &outcome));
        let Some((step, flight)) =
            step.and_then(|id| Some((id, self.run.steps[&id].flight()?.clone())))
        else {
            if let Outcome::Steps { reports, .. } = &outcome {
                let ends = reports.iter().filter_map(|it| Some((&it.id, it.end.as_ref()?)));
                ends.for_each(|(id, end)| self.take_late_step(&attempt, id, end));
            }
            // An attempt in doubt is left to finish, since its result would settle the doubt.
            if !outcome.is_final() && self.doubted(&attempt).is_none() {
                self.send_control(attempt, Directive::Stop);
            }
            return;
        };
        let may_have_happened = self.call(step).may_have_happened();
        if flight.stopping && !outcome.is_final() {
            self.send_control(attempt.clone(), Directive::Stop);
        }
        let ReportMetadata { usage, workspace, log, retry_after_ms, code_hash, .. } =
            metadata.map_or_else(ReportMetadata::default, |boxed| *boxed);
        self.retry_after = retry_after_ms.map(|pause_ms| (step, pause_ms));
        if outcome.is_final() {
            self.keep_log(step, log);
        }
        if let Some(spend) = usage.filter(|_| outcome.is_final()) {
            self.note_spend(step, spend);
        } else if matches!(outcome, Outcome::Result { .. } | Outcome::Fault(_)) {
            self.count_silent_call(step);
        }
        match outcome {
            Outcome::Result { output } => self.take_result(step, output, workspace, code_hash),
            Outcome::Error { code, message } => {
                let error = self.agent(&attempt.agent).error(code, &message);
                self.attempt_failed(step, error, Json::null());
            }
            Outcome::Fault(fault) => self.attempt_failed(
                step,
                doubt_if(may_have_happened, fault.bounded()),
                Json::null(),
            ),
            Outcome::Checkpoint { state } => {
                match within_limits("a checkpoint", &state, self.world) {
                    Ok(()) => self.emit(step, Fact::CheckpointSaved { step, state }),
                    Err(error) => {
                        self.send_control(attempt, Directive::Stop);
                        self.attempt_failed(step, doubt_if(may_have_happened, error), Json::null());
                    }
                }
            }
            Outcome::Steps { worker, reports } => self.hear_of_steps(step, &worker, reports),
            Outcome::Suspended { running, is_hasty } => {
                self.take_suspension(step, &running, is_hasty)
            }
            Outcome::Heartbeat { worker } => self.lease(step, attempt, flight, worker, false),
            Outcome::Claim { worker } => self.lease(step, attempt, flight, worker, true),
            Outcome::Lost { reason, alone } => self.lose(step, &reason, alone),
            Outcome::Withdrawn { worker, .. }
                if flight.claimed && flight.worker.as_ref() != Some(&worker) => {}
            Outcome::Withdrawn { fault: Some(fault), .. } => {
                self.attempt_failed(step, fault.bounded(), Json::null())
            }
            Outcome::Withdrawn { fault: None, .. } => self.lose_unstarted(step),
            // The worker that holds the lease is still working, even if another has read its task
            // again.
            Outcome::Inherited if flight.worker.is_some() => {}
            Outcome::Inherited => self.lose_with_worker(step, "its worker went away"),
            Outcome::LeaseExpired => self.lose_with_worker(step, "its worker stopped answering"),
        }
    }

    pub(super) fn note_spend(&mut self, step: StepId, spend: ModelUsage) {
        let cost = if spend.cost.is_finite() { spend.cost.clamp(0.0, MAX_COST) } else { 0.0 };
        let spend = ModelUsage { model: shorten(spend.model, MAX_LABEL_BYTES), cost, ..spend };
        self.emit(step, Fact::TokensSpent { step, spend });
    }

    /// Gives the lease on an attempt in flight to a worker.
    pub(super) fn lease_to(&mut self, step: StepId, worker: &str) {
        let attempt = self.run.attempt(step, self.call(step));
        self.lease(step, attempt, InFlight::default(), worker.to_owned(), false);
    }

    fn keep_log(&mut self, step: StepId, mut lines: Vec<String>) {
        let mut bytes = 0;
        lines.retain(|line| {
            bytes += line.len() + 1;
            bytes <= MAX_LOG_BYTES
        });
        if !lines.is_empty() {
            self.record(Fact::AttemptLogged { step, lines });
        }
    }

    pub(super) fn abandon_attempts(&mut self) {
        let steps = self.run.steps.iter().filter(|(_, it)| it.flight().is_some() && !it.is_local());
        for step in steps.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.lose_with_worker(step, BELAY_STOPPED);
        }
    }

    pub(super) fn send_control(&mut self, attempt: Attempt, directive: Directive) {
        self.decision.effects.push(Effect::Tell(Control { attempt, directive }));
    }

    pub(super) fn in_flight(&self, attempt: &Attempt) -> Option<StepId> {
        let (step, call) = self.call_of(attempt)?;
        self.run.steps[&step].flight().filter(|_| call.attempt() == attempt.number).map(|_| step)
    }

    fn lease(
        &mut self,
        step: StepId,
        attempt: Attempt,
        flight: InFlight,
        worker: String,
        claim: bool,
    ) {
        let worker = shorten(worker, MAX_LABEL_BYTES);
        let takes_it = if claim { !flight.claimed } else { flight.worker.is_none() };
        if takes_it {
            self.emit(step, Fact::AttemptLeased { step, worker: worker.clone(), claim });
        }
        let holder = flight.worker.filter(|_| !takes_it).unwrap_or_else(|| worker.clone());
        if holder == worker {
            self.decision.effects.push(Effect::RenewLease(attempt.clone()));
        }
        if claim {
            self.send_control(attempt, Directive::Grant { worker: holder });
        }
    }

    pub(super) fn lose(&mut self, step: StepId, reason: &str, alone: bool) {
        self.lose_as(step, Loss::CutOff, reason, alone);
    }

    pub(super) fn lose_unstarted(&mut self, step: StepId) {
        let reason = "it was never started".to_owned();
        self.emit(step, Fact::AttemptLost { step, reason, alone: false, how: Loss::CutOff });
    }

    pub(super) fn lose_as(&mut self, step: StepId, how: Loss, reason: &str, alone: bool) {
        let reason = shorten(reason.to_owned(), MAX_LABEL_BYTES);
        if self.call(step).may_have_happened() {
            self.attempt_failed(step, in_doubt(&reason), Json::null());
        } else {
            self.emit(step, Fact::AttemptLost { step, reason, alone, how });
        }
    }

    pub(super) fn take_result(
        &mut self,
        step: StepId,
        output: Json,
        changes: Option<Changes>,
        code_hash: Option<u32>,
    ) {
        if self.call(step).local().is_some() {
            return self.succeed(step, output);
        }
        let is_irreversible = self.call(step).effect == SideEffect::Irreversible;
        let may_change = self.plan.uses_workspace(&self.call(step).agent);
        let changes = changes.filter(|c| may_change && !c.is_empty()).map(|c| Encoded::new(&c));
        let changes_fit = (changes.iter()).try_for_each(|changes| {
            within_limits("the change of files", &changes.json, self.world)
        });
        let may_end = changes_fit.and_then(|()| self.check_steps_are_done(step));
        if let Err(error) = may_end.and_then(|()| self.check_result(step, &output)) {
            let shown = if error.is(Code::InvalidOutput) { output } else { Json::null() };
            return self.attempt_failed(step, doubt_if(is_irreversible, error), shown);
        }
        self.note_health(step, false);
        if let Some(changes) = changes {
            self.emit(step, Fact::WorkspaceChanged { step, changes });
        }
        let reuse_key = self.reuse_key(step);
        self.emit(step, Fact::StepSucceeded { step, output, stale: false, reuse_key, code_hash });
    }

    /// Checks an output. A fallback answers in the first agent's place, so both contracts apply to
    /// it.
    pub(super) fn check_result(&self, step: StepId, output: &Json) -> Result<(), StepError> {
        within_limits("the output", output, self.world)?;
        let call = self.call(step);
        let stand_in_for = (call.agent != call.first_agent).then_some(&call.first_agent);
        [&call.agent].into_iter().chain(stand_in_for).try_for_each(|name| {
            self.agent(name).output.validate(output).map_err(|cause| {
                Code::InvalidOutput
                    .error(format!("the output breaks the contract of `{name}`: {cause}"))
            })
        })
    }

    fn attempt_failed(&mut self, step: StepId, error: StepError, output: Json) {
        self.note_health(step, self.agent(&self.call(step).agent).is_transient(&error));
        self.emit(step, Fact::AttemptFailed { step, error, output });
    }

    fn note_health(&mut self, step: StepId, failed: bool) {
        let contract = &self.agent(&self.call(step).agent).contract;
        let agent = contract.name.clone();
        let breaker = contract.circuit_breaker.clone();
        self.decision.effects.push(Effect::NoteHealth { agent, failed, breaker });
    }
}
