//! Builds the event that rewinds an amended run, or finds the irreversible step that forbids it.

use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::Json;
use belay_spec::{Plan, SideEffect};

use super::difference::RewindPoint;
use super::{approval_address, deadline_address, result_address};
use crate::decide::approval::{change_address, turn_address};
use crate::decide::place::Place;
use crate::event::{AnswerKind, Reusable};
use crate::run::{BufferedSignal, Flow};
use crate::{Encoded, Event, Fact, Run, StepId, Work};

/// Collects what an amended run can reuse from its history.
#[derive(Default)]
pub(super) struct RewindBuilder {
    /// Repeatable results, deadlines and approvals, by address. They hold wherever they come up.
    reusable: BTreeMap<String, i64>,
    /// Results with a side effect. They hold only before the first difference.
    effects: BTreeMap<StepId, Reusable>,
    /// Steps with no steps inside, and whether each would finish at once if it came up again.
    leaves: BTreeMap<StepId, bool>,
    /// The next step's number at each time that a person moved on a step other than a call.
    needed_a_person: BTreeSet<StepId>,
    irreversible: Vec<(StepId, String)>,
    taken_signals: Vec<(i64, BufferedSignal)>,
    /// Readings of the clock, each with the next step's number at the time.
    readings: Vec<(StepId, Reusable)>,
    /// The event that holds each call's changed input.
    changes: BTreeMap<StepId, i64>,
}

impl RewindBuilder {
    /// Notes `event`, which `run` is about to apply.
    pub fn observe(&mut self, plan: &Plan, run: &Run, event: &Event) -> Option<()> {
        let call =
            |step: &StepId| run.steps.get(step)?.as_call().filter(|call| call.undoes.is_none());
        match &event.fact {
            Fact::StepOpened { work: Work::Undo { of, .. }, .. } => {
                self.leaves.insert(*of, false);
            }
            Fact::StepOpened {
                work: Work::Child { .. } | Work::Group { .. } | Work::Inner { .. },
                ..
            } => {}
            Fact::StepOpened { step, parent, branch, .. } => {
                self.leaves.insert(*step, false);
                let place = Place::under(run, *parent, branch.as_deref());
                self.reusable
                    .insert(deadline_address(place, &place.action(plan)?.kind)?, event.seq);
            }
            Fact::AttemptStarted { step, effect: SideEffect::Irreversible, .. }
            | Fact::CallDoubted { step, .. }
            | Fact::EffectCarried { step, effect: SideEffect::Irreversible, .. } => {
                self.irreversible.push((*step, call(step)?.name().clone()));
            }
            Fact::StepSucceeded { step, stale: false, .. } => {
                // An agent may go another way the next time, and a workspace is built up again.
                let uses_workspace = call(step).is_some_and(|c| plan.uses_workspace(&c.agent));
                // A call is made again if its inner steps have done more than give results.
                let record = call(step).and_then(|call| call.inner.as_ref());
                let has_done_more =
                    record.is_some_and(|it| it.has_effect || !it.invoked.is_empty());
                if uses_workspace || has_done_more || run.steps[step].as_agent().is_some() {
                    return None;
                }
                if run.steps[step].link().is_none() {
                    *self.leaves.get_mut(step)? = true;
                }
                let call = call(step)?;
                let address =
                    result_address(Place::of(run, *step)?, call.first_name(), call.as_proposed());
                self.keep_change(*step, &address);
                let declared = plan.agents.get(&call.first_agent)?.contract.effect;
                match call.local_effect().unwrap_or(declared) {
                    SideEffect::Repeatable => {
                        self.reusable.insert(address, event.seq);
                    }
                    _ if call.link.is_some() => {}
                    _ => {
                        self.effects
                            .insert(*step, Reusable { address, seq: event.seq, has_effect: true });
                    }
                }
            }
            Fact::CallChanged { step, .. } => drop(self.changes.insert(*step, event.seq)),
            Fact::GroupAsked { request, .. } => {
                self.reusable.insert(turn_address_of(run, *request)?, event.seq);
            }
            Fact::RequestExpired { request } => {
                self.reusable.remove(&turn_address_of(run, *request)?);
            }
            Fact::RequestAnswered { request, answer, .. } => {
                let step = run.step_of_request(*request)?;
                turn_address_of(run, *request).and_then(|address| self.reusable.remove(&address));
                match (call(step), answer) {
                    (Some(call), AnswerKind::Approve) => {
                        let address = approval_address(Place::of(run, *step)?, call);
                        self.keep_change(*step, &address);
                        self.reusable.insert(address, event.seq);
                    }
                    // Unlike a call's result, this answer cannot be reused, so the run would wait
                    // here again.
                    (None, _) if run.steps[step].waits_for_person() => {
                        self.needed_a_person.insert(run.next_step);
                    }
                    _ => {}
                }
            }
            Fact::SignalTaken { index, .. } => {
                self.taken_signals.push((event.seq, run.signals.get(*index as usize)?.clone()))
            }
            Fact::ClockRead { address, .. } => {
                let reusable =
                    Reusable { address: address.clone(), seq: event.seq, has_effect: false };
                self.readings.push((run.next_step, reusable));
            }
            Fact::RunRewound { to_seq, .. } => {
                self.taken_signals.retain(|(seq, _)| seq <= to_seq);
                self.readings.retain(|(_, reusable)| reusable.seq <= *to_seq);
            }
            _ => {}
        }
        Some(())
    }

    /// Keeps the step's changed input, or the lack of one, beside what is kept at this address.
    fn keep_change(&mut self, step: StepId, address: &str) {
        match self.changes.get(&step) {
            _ if self.changes.is_empty() => None,
            Some(seq) => self.reusable.insert(change_address(address), *seq),
            None => self.reusable.remove(&change_address(address)),
        };
    }

    /// Returns the event that rewinds the run, and the first step to undo.
    pub fn build(
        self,
        RewindPoint { after_seq, flow, first_step, cut }: RewindPoint,
    ) -> Result<(Fact, StepId), String> {
        // A side effect is kept only if deciding again is sure to reach it without waiting.
        let unsure = self.leaves.range(first_step..cut).find(|(_, is_instant)| !**is_instant);
        let cut = unsure.map_or(cut, |(step, _)| *step);
        let mut pauses = self.needed_a_person.range(first_step + 1..);
        let cut = pauses.next().map_or(cut, |step| cut.min(*step));
        if let Some((_, agent)) = self.irreversible.iter().find(|(step, _)| *step >= cut) {
            return Err(format!(
                "the change reaches back to state `{}`, and the irreversible `{agent}` has started since; nothing was changed",
                flow.state
            ));
        }
        let signals = self.taken_signals.iter().filter(|(seq, _)| *seq > after_seq);
        let reusable = self.reusable.into_iter().map(|(address, seq)| Reusable {
            address,
            seq,
            has_effect: false,
        });
        // The unchanged steps are reached again only if the clock reads as it did.
        let readings = self.readings.into_iter();
        let standing = readings.filter(|(next_step, _)| (first_step..cut).contains(next_step));
        let reusable = reusable.chain(standing.map(|(_, reusable)| reusable));
        let rewound = Fact::RunRewound {
            to_seq: after_seq,
            position: Encoded::new(&Flow { input: Json::null(), ..flow }),
            signals: Encoded::new(&signals.map(|(_, signal)| signal.clone()).collect()),
            reusable: reusable
                .chain(self.effects.range(first_step..cut).map(|(_, reusable)| reusable.clone()))
                .collect(),
        };
        Ok((rewound, cut))
    }
}

fn turn_address_of(run: &Run, request: u32) -> Option<String> {
    let step = run.step_of_request(request)?;
    Some(turn_address(&approval_address(Place::of(run, *step)?, run.steps[step].as_call()?)))
}
