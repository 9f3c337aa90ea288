//! Compares what a replay decides with what was recorded.

use belay_protocol::Json;
use belay_spec::chat::MODEL_AGENT;
use serde_json::{Value, json};

use super::{Compared, Divergence, DivergenceKind as Kind, Replay};
use crate::history::changes;
use crate::history::entry::{Entry, StepOutcome};
use crate::history::timeline::EventPlace;
use crate::{Event, Fact, Refusal, RequestKind, Work};

impl Replay<'_> {
    /// Whether the replay has decided anything, equal or not, in the place of this recorded event.
    pub(super) fn has_come_to(&self, event: &Event, mark: EventPlace) -> bool {
        let Some(counterpart) = self.decided.counterpart(&self.recorded.entries[mark.entry]) else {
            return false;
        };
        match &event.fact {
            Fact::StepOpened { .. } => counterpart.step.is_some(),
            Fact::AttemptStarted { .. } => counterpart.attempts.len() >= mark.attempts,
            Fact::RequestOpened { .. } => counterpart.requests.len() >= mark.requests,
            Fact::GroupAsked { turn, .. } => group_asked(counterpart, mark, *turn).is_some(),
            Fact::RequestExpired { .. } => has_closed(counterpart, mark),
            Fact::StepSucceeded { .. } | Fact::StepFailed { .. } | Fact::StepStopped { .. } => {
                counterpart.outcome.is_some()
            }
            Fact::DeadlinePassed { .. } => self.run.next_due_ms().is_none_or(|it| it > event.at_ms),
            Fact::RunEnded { .. } => self.run.has_ended(),
            _ => true,
        }
    }

    pub(super) fn compare(&self, event: &Event, mark: EventPlace) -> Compared {
        let entry = &self.recorded.entries[mark.entry];
        let counterpart = self.decided.counterpart(entry);
        let outcome = counterpart.and_then(|counterpart| counterpart.outcome.as_ref());
        let was = match &event.fact {
            Fact::StateEntered { .. } => return self.compare_transition(entry, counterpart),
            Fact::RunEnded { .. } => return self.compare_ending(entry),
            Fact::StepOpened { .. } => match counterpart
                .filter(|counterpart| counterpart.step.is_some())
            {
                Some(counterpart) => return self.compare_opening(entry, counterpart),
                None => {
                    return Err(self.divergence(entry, Kind::Action, action(entry), json!(null)));
                }
            },
            Fact::AttemptStarted { attempt, .. } => {
                let agent = &entry.attempts[mark.attempts - 1].agent;
                match counterpart
                    .and_then(|counterpart| counterpart.attempts.get(mark.attempts - 1))
                {
                    Some(made) if made.agent == *agent => return self.compare_agent(entry, agent),
                    _ => format!("makes attempt {attempt} of `{agent}`"),
                }
            }
            Fact::RequestOpened { details, .. } => {
                let gist = |details: &crate::event::RequestDetails| {
                    (details.kind, details.error.as_ref().map(|it| it.code))
                };
                let asked =
                    counterpart.and_then(|counterpart| counterpart.requests.get(mark.requests - 1));
                match (details.kind, &details.error) {
                    _ if asked.is_some_and(|asked| gist(&asked.details) == gist(details)) => {
                        return Ok(());
                    }
                    (RequestKind::Signal, _) => "waits for a signal".to_owned(),
                    (_, Some(error)) => format!("waits for a person over {error}"),
                    (_, None) => "waits for approval".to_owned(),
                }
            }
            Fact::GroupAsked { turn, group, .. } => {
                match counterpart.and_then(|counterpart| group_asked(counterpart, mark, *turn)) {
                    Some(asked) if asked == group => return Ok(()),
                    _ => format!("asks {} for approval", group.as_deref().unwrap_or("anyone")),
                }
            }
            Fact::RequestExpired { .. } if !counterpart.is_some_and(|it| has_closed(it, mark)) => {
                "gets no approval in time".to_owned()
            }
            Fact::StepSucceeded { output, .. } => match outcome {
                Some(StepOutcome::Succeeded { output: now, .. }) => {
                    return self.compare_value(entry, Kind::Output, output, now);
                }
                _ => "succeeds".to_owned(),
            },
            Fact::StepFailed { error, .. } => match outcome {
                Some(StepOutcome::Failed(now)) if now.code == error.code => return Ok(()),
                _ => format!("fails with {error}"),
            },
            Fact::StepStopped { .. } if !matches!(outcome, Some(StepOutcome::Stopped)) => {
                "is stopped".to_owned()
            }
            _ => return Ok(()),
        };
        Err(self.other_course(entry, was))
    }

    /// Compares how a state was entered. A difference is reported at the state that was left.
    fn compare_transition(&self, entry: &Entry, counterpart: Option<&Entry>) -> Compared {
        let left = entry.previous.map(|index| &self.recorded.entries[index]);
        let counterpart_left = counterpart
            .and_then(|counterpart| Some(&self.decided.entries[counterpart.previous?].address));
        if counterpart.is_some() && counterpart_left == left.map(|left| &left.address) {
            return Ok(());
        }
        let Some(left) = left else {
            let initial = self.plan.workflows.get(&entry.workflow).map(|it| &it.initial);
            return Err(match entry.parent.filter(|_| initial == Some(&entry.state)) {
                Some(around) => self.other_course(&self.recorded.entries[around], "begins".into()),
                None => {
                    self.divergence(entry, Kind::Transition, json!(entry.state), json!(initial))
                }
            });
        };
        Err(
            match self.decided.counterpart(left).and_then(|counterpart| counterpart.next.as_ref()) {
                Some(next) => {
                    self.divergence(left, Kind::Transition, json!(entry.state), json!(next))
                }
                None => self.other_course(left, format!("goes on to `{}`", entry.state)),
            },
        )
    }

    fn compare_opening(&self, entry: &Entry, counterpart: &Entry) -> Compared {
        match (entry.work(), counterpart.work()) {
            (Some(Work::Blocked { .. }), Some(Work::Blocked { .. })) => Ok(()),
            _ if entry.kind() != counterpart.kind() || target(entry) != target(counterpart) => {
                Err(self.divergence(entry, Kind::Action, action(entry), action(counterpart)))
            }
            // A child's input or a list matters only through the steps inside, which are compared
            // later.
            (Some(Work::Child { .. } | Work::Group { .. }), _) => Ok(()),
            _ => {
                let kind = if entry.first_agent() == Some(MODEL_AGENT) {
                    Kind::Prompt
                } else {
                    Kind::Input
                };
                self.compare_value(
                    entry,
                    kind,
                    &entry.proposed_input(),
                    &counterpart.proposed_input(),
                )?;
                entry.first_agent().map_or(Ok(()), |agent| self.compare_agent(entry, agent))
            }
        }
    }

    /// Reports a changed version or prompt, since what the agent would now answer is unknown.
    fn compare_agent(&self, entry: &Entry, agent: &str) -> Compared {
        let Some(then) = self.history.plan.filter(|then| then.hash() != self.plan.hash()) else {
            return Ok(());
        };
        let [was, now] = [then, self.plan].map(|plan| plan.version_of(agent));
        if was != now {
            return Err(self.divergence(entry, Kind::Version, json!(was), json!(now)));
        }
        match [then, self.plan].map(|plan| plan.prompt_of(agent)) {
            [was, now] if was == now => Ok(()),
            [was, now] => self.compare_value(entry, Kind::Prompt, &Json::of(&was), &Json::of(&now)),
        }
    }

    /// Checks that today's contract accepts and refuses the same outputs as the recorded one.
    pub(super) fn compare_report(&self, entry: &Entry, recorded: &Fact) -> Compared {
        let landed = self.decided.counterpart(entry).and_then(|counterpart| {
            counterpart.attempts.iter().rfind(|attempt| attempt.outcome.is_some())
        });
        let (was, now) = match (recorded, landed.and_then(|attempt| attempt.error.as_ref())) {
            (Fact::StepSucceeded { .. }, Some(error)) => ("is accepted", error.message.as_str()),
            (Fact::AttemptFailed { error, .. }, None) => (error.message.as_str(), "is accepted"),
            _ => return Ok(()),
        };
        Err(self.in_words(entry, Kind::Output, was, now))
    }

    fn compare_ending(&self, entry: &Entry) -> Compared {
        let Some((status, output, _)) = &self.recorded.ending else { return Ok(()) };
        let has_gone_on =
            self.decided.counterpart(entry).is_some_and(|counterpart| counterpart.next.is_some());
        let was = || format!("ends the run as {}", status.name());
        match self.decided.ending.as_ref().filter(|_| !has_gone_on) {
            Some((now, new_output, _)) if now == status => {
                let [was, now] = [output, new_output].map(|it| self.secrets.mask_json(it.clone()));
                self.compare_value(entry, Kind::Output, &was, &now)
            }
            Some((now, ..)) => {
                let now = format!("ends the run as {}", now.name());
                Err(self.in_words(entry, Kind::Course, &was(), &now))
            }
            None => Err(self.other_course(entry, was())),
        }
    }

    /// Reports anything that the replay has decided and the history does not have.
    pub(super) fn find_extra_decisions(&self) -> Compared {
        let progress = |it: &Entry| {
            let has = [it.step.is_some(), it.outcome.is_some(), it.next.is_some()];
            (has, it.attempts.len(), it.requests.len())
        };
        for decided in &self.decided.entries {
            let Some(entry) = self.recorded.counterpart(decided) else {
                return Err(self.divergence(decided, Kind::Action, json!(null), action(decided)));
            };
            if progress(entry) != progress(decided) {
                return Err(self.other_course(entry, entry.describe()));
            }
        }
        match self.recorded.current().filter(|_| self.recorded.ending.is_none()) {
            Some(entry) if self.run.has_ended() => Err(self.other_course(entry, entry.describe())),
            _ => Ok(()),
        }
    }

    fn compare_value(&self, entry: &Entry, kind: Kind, was: &Json, now: &Json) -> Compared {
        let mut first = None;
        if was.text() != now.text() {
            changes((was.value(), now.value()), &self.secrets, &mut |path, was, now| {
                first = Some((path, was, now));
                false
            });
        }
        let Some((path, was, now)) = first else { return Ok(()) };
        Err(Box::new(Divergence { path: Some(path), ..*self.divergence(entry, kind, was, now) }))
    }

    pub(super) fn other_course(&self, entry: &Entry, was: String) -> Box<Divergence> {
        let Some(counterpart) = self.decided.counterpart(entry) else {
            return self.in_words(entry, Kind::Course, &was, "is not reached");
        };
        // The cause may be a new step inside this one, which the history does not have.
        let is_new = |it: &&Entry| {
            it.address.starts_with(&format!("{}/", counterpart.address))
                && self.recorded.counterpart(it).is_none()
        };
        match self.decided.entries.iter().find(is_new) {
            Some(new) => self.divergence(new, Kind::Action, json!(null), action(new)),
            None => self.in_words(entry, Kind::Course, &was, &counterpart.describe()),
        }
    }

    pub(super) fn refused(
        &self,
        entry: Option<&Entry>,
        was: &str,
        refusal: &Refusal,
    ) -> Box<Divergence> {
        let nowhere = Entry { workflow: self.run.workflow.clone(), ..Entry::default() };
        let entry = entry.or(self.decided.current()).unwrap_or(&nowhere);
        self.in_words(entry, Kind::Course, was, &format!("refuses that: {refusal}"))
    }

    fn in_words(&self, entry: &Entry, kind: Kind, was: &str, now: &str) -> Box<Divergence> {
        self.divergence(entry, kind, was.into(), now.into())
    }

    fn divergence(&self, entry: &Entry, kind: Kind, was: Value, now: Value) -> Box<Divergence> {
        let [recorded, now] = [was, now].map(|mut side| {
            self.secrets.mask_value("", &mut side);
            side
        });
        Box::new(Divergence {
            state: entry.state.clone(),
            workflow: entry.workflow.clone(),
            visit: entry.visit,
            branch: entry.branch.clone(),
            seq: self.seq,
            kind,
            path: None,
            recorded,
            now,
        })
    }
}

/// Returns who was asked at this turn of the marked request, if it has come that far.
fn group_asked(entry: &Entry, mark: EventPlace, turn: u32) -> Option<&Option<String>> {
    entry.requests.get(mark.requests - 1)?.turns.get(&turn)
}

fn has_closed(entry: &Entry, mark: EventPlace) -> bool {
    entry.requests.get(mark.requests - 1).is_some_and(|asked| !asked.is_open)
}

/// Returns the agent or the workflow that an action names.
fn target(entry: &Entry) -> Option<&str> {
    match entry.work()? {
        Work::Child { workflow, .. } => Some(workflow),
        _ => entry.first_agent(),
    }
}

fn action(entry: &Entry) -> Value {
    match (entry.work(), target(entry)) {
        (Some(Work::Blocked { error }), _) => format!("fails with {error}").into(),
        (_, Some(target)) => format!("{}: {target}", entry.kind()).into(),
        (_, None) => entry.kind().to_string().into(),
    }
}
