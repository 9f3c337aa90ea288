//! Which calls need a person's approval, who is asked, and for how long.
//!
//! Invariant: an approval covers one agent and one input. A call that differs in either is asked
//! about again.

mod change;

use belay_protocol::json::digest;
use belay_protocol::{Code, Json};
use belay_spec::Approvers;
use belay_spec::expr::Scope;

use super::Decider;
use super::amend::approval_address;
use super::place::Place;
use crate::event::RequestDetails;
use crate::run::{ApprovalTurn, OpenRequest};
use crate::{Fact, Refusal, RequestKind, StepId};

pub(super) use change::change_address;

/// What a call needs before an attempt may start.
#[derive(PartialEq)]
pub(super) enum ApprovalState {
    Cleared,
    Needed,
    /// It was approved before an amendment or a fork, but with this input.
    GivenFor(Json),
}

/// Returns the address under which an amendment keeps the turn that an open approval has reached.
pub(super) fn turn_address(approval_address: &str) -> String {
    digest(&["turn", approval_address])
}

impl<'a> Decider<'a> {
    pub(super) fn approval_state(&mut self, step: StepId, input: &Json) -> ApprovalState {
        let call = self.call(step);
        let agent = self.agent(&call.agent);
        // A condition that fails has not shown that the call is harmless.
        let is_declared = call.local().map_or(agent.contract.approval.is_some(), |it| it.approval);
        let is_required = is_declared && self.condition_holds(step, input) != Some(false);
        if !(is_required || self.may_repeat(step))
            || call.approved_agent.as_ref() == Some(&call.agent)
        {
            return ApprovalState::Cleared;
        }
        let is_changed = call.proposed_input.is_some();
        let present = call.input.clone();
        match self.input_approved_before(step) {
            Some(approved) if approved == present => ApprovalState::Cleared,
            Some(approved) if !is_changed => ApprovalState::GivenFor(approved),
            _ => ApprovalState::Needed,
        }
    }

    /// Returns `None` if the condition cannot be evaluated for this input.
    fn condition_holds(&self, step: StepId, input: &Json) -> Option<bool> {
        let call = self.call(step);
        let condition = self.agent(&call.agent).approval_condition.as_ref();
        let condition = condition.filter(|_| call.local().is_none());
        let values = [("input", input.clone())];
        condition.map_or(Some(true), |it| it.holds(&Scope::of(&self.run.id, &values)).ok())
    }

    fn input_approved_before(&mut self, step: StepId) -> Option<Json> {
        let call = self.call(step);
        let address = approval_address(Place::of(self.run, step)?, call);
        let proposed = call.as_proposed().clone();
        self.input_kept_with(&address, proposed)
    }

    /// A local step has no contract of its own, and so is open to anyone.
    fn approvers(&self, step: StepId) -> &'a [Approvers] {
        let call = self.call(step);
        if call.local().is_some() { &[] } else { self.agent(&call.agent).approvers() }
    }

    pub(super) fn request_approval(&mut self, step: StepId, input: &Json) {
        let mut advice = format!("Approve or reject this call to `{}`", self.call(step).name());
        if self.repeats_source(step) {
            advice += ". It is irreversible, and the run that this one is a fork of has started it";
        } else if self.may_repeat(step) {
            advice +=
                ". It is irreversible, and an earlier run or a fork of one may have done the same";
        }
        if self.condition_holds(step, input).is_none() {
            advice += ". The contract's `when` cannot be evaluated for this input";
        }
        let kind = RequestKind::Approval;
        let details =
            RequestDetails { kind, error: None, suggested_action: Some(advice), stuck: false };
        let request = self.run.next_request;
        self.open_request(step, details);
        if let Some(turn) = self.turn_before_amendment(step).or_else(|| self.new_turn(step, 0)) {
            self.ask(step, request, turn);
        }
    }

    /// An amendment that leaves the call as it was gives nobody more time.
    fn turn_before_amendment(&mut self, step: StepId) -> Option<ApprovalTurn> {
        let call = Some(self.call(step)).filter(|call| !call.is_reset)?;
        let address = turn_address(&approval_address(Place::of(self.run, step)?, call));
        match self.fact_at(self.run.reusable.get(&address)?.seq)? {
            Fact::GroupAsked { turn, group, due_ms, .. } => {
                Some(ApprovalTurn { index: turn, group, due_ms })
            }
            _ => None,
        }
    }

    /// A group's time counts from now, so that an outage uses up none of it.
    fn new_turn(&self, step: StepId, index: u32) -> Option<ApprovalTurn> {
        let Approvers { group, within } = self.approvers(step).get(index as usize)?;
        let due_ms = within.map(|within| self.now_ms + within.ms);
        Some(ApprovalTurn { index, group: group.clone(), due_ms })
    }

    fn ask(&mut self, step: StepId, request: u32, turn: ApprovalTurn) {
        let ApprovalTurn { index, group, due_ms } = turn;
        self.emit(step, Fact::GroupAsked { request, turn: index, group, due_ms });
        self.announce(step);
    }

    /// Passes an approval whose time is up to the next group, or fails its call after the last.
    pub(super) fn drive_approval(&mut self, step: StepId) {
        let Some(OpenRequest { number, turn: Some(turn), .. }) =
            self.run.steps[&step].request.as_deref()
        else {
            return;
        };
        if turn.due_ms.is_none_or(|due_ms| due_ms > self.now_ms) {
            return;
        }
        let request = *number;
        if let Some(next) = self.new_turn(step, turn.index + 1) {
            return self.ask(step, request, next);
        }
        let cause = format!("nobody approved the call to `{}` in time", self.call(step).agent);
        self.emit(step, Fact::RequestExpired { request });
        self.fail(step, Code::Timeout.error(cause));
    }

    /// Whether the last group's time is up. Its timer may not have fired, as when Belay was down.
    pub(super) fn has_expired(&self, step: StepId, open: &OpenRequest) -> bool {
        open.turn.as_ref().is_some_and(|turn| {
            turn.due_ms.is_some_and(|due_ms| due_ms < self.now_ms)
                && self.new_turn(step, turn.index + 1).is_none()
        })
    }

    /// Refuses an answer from someone who is in none of the groups that have been asked so far.
    pub(super) fn check_groups(
        &self,
        step: StepId,
        open: &OpenRequest,
        groups: Option<&[String]>,
    ) -> Result<(), Refusal> {
        let Some((turn, groups)) = open.turn.as_ref().zip(groups) else { return Ok(()) };
        let so_far = self.approvers(step).iter().take(turn.index as usize + 1);
        // A turn without a group has opened the request to everyone.
        let asked: Option<Vec<_>> = so_far.map(|it| it.group.as_deref()).collect();
        match asked.filter(|asked| !groups.iter().any(|group| asked.contains(&group.as_str()))) {
            None => Ok(()),
            Some(asked) => Err(Refusal::Forbidden(format!(
                "only `{}` may answer request {} now; use a token that lists that under `groups`",
                asked.join("` or `"),
                open.id()
            ))),
        }
    }
}
