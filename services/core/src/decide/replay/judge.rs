//! Compares what a replay decides with what was recorded.

use belay_protocol::Json;
use belay_spec::chat::MODEL_AGENT;
use serde_json::{Value, json};

use super::{Divergence, Judged, Replay};
use crate::history::changes;
use crate::history::chronicle::Mark;
use crate::history::entry::{Entry, Fate};
use crate::{Event, Fact, Refusal, RequestKind, Work};

impl Replay<'_> {
    /// Whether the replay has anything, alike or not, in the place of this decided event.
    pub(super) fn has_come_to(&self, event: &Event, mark: Mark) -> bool {
        let Some(twin) = self.decided.twin(&self.recorded.entries[mark.entry]) else {
            return false;
        };
        match &event.fact {
            Fact::StepOpened { .. } => twin.step.is_some(),
            Fact::AttemptStarted { .. } => twin.attempts.len() >= mark.attempts,
            Fact::RequestOpened { .. } => twin.requests.len() >= mark.requests,
            Fact::StepSucceeded { .. } | Fact::StepFailed { .. } | Fact::StepStopped { .. } => {
                twin.outcome.is_some()
            }
            Fact::DeadlinePassed { .. } => self.run.next_due_ms().is_none_or(|it| it > event.at_ms),
            Fact::RunEnded { .. } => self.run.has_ended(),
            _ => true,
        }
    }

    pub(super) fn judge(&self, event: &Event, mark: Mark) -> Judged {
        let entry = &self.recorded.entries[mark.entry];
        let twin = self.decided.twin(entry);
        let outcome = twin.and_then(|twin| twin.outcome.as_ref());
        let was = match &event.fact {
            Fact::StateEntered { .. } => return self.judge_transition(entry, twin),
            Fact::RunEnded { .. } => return self.judge_ending(entry),
            Fact::StepOpened { .. } => match twin.filter(|twin| twin.step.is_some()) {
                Some(twin) => return self.judge_opening(entry, twin),
                None => return Err(self.divergence(entry, "action", action(entry), json!(null))),
            },
            Fact::AttemptStarted { attempt, .. } => {
                let agent = &entry.attempts[mark.attempts - 1].agent;
                match twin.and_then(|twin| twin.attempts.get(mark.attempts - 1)) {
                    Some(made) if made.agent == *agent => return self.judge_agent(entry, agent),
                    _ => format!("makes attempt {attempt} of `{agent}`"),
                }
            }
            Fact::RequestOpened { ask, .. } => {
                let gist =
                    |ask: &crate::event::Ask| (ask.kind, ask.error.as_ref().map(|it| it.code));
                let asked = twin.and_then(|twin| twin.requests.get(mark.requests - 1));
                match (ask.kind, &ask.error) {
                    _ if asked.is_some_and(|asked| gist(&asked.ask) == gist(ask)) => return Ok(()),
                    (RequestKind::Signal, _) => "waits for a signal".to_owned(),
                    (_, Some(error)) => format!("waits for a person over {error}"),
                    (_, None) => "waits for approval".to_owned(),
                }
            }
            Fact::StepSucceeded { output, .. } => match outcome {
                Some(Fate::Succeeded { output: now, .. }) => {
                    return self.judge_value(entry, "output", output, now);
                }
                _ => "succeeds".to_owned(),
            },
            Fact::StepFailed { error, .. } => match outcome {
                Some(Fate::Failed(now)) if now.code == error.code => return Ok(()),
                _ => format!("fails with {error}"),
            },
            Fact::StepStopped { .. } if !matches!(outcome, Some(Fate::Stopped)) => {
                "is stopped".to_owned()
            }
            _ => return Ok(()),
        };
        Err(self.other_course(entry, was))
    }

    /// A transition belongs to the state that it leaves.
    fn judge_transition(&self, entry: &Entry, twin: Option<&Entry>) -> Judged {
        let left = entry.previous.map(|index| &self.recorded.entries[index]);
        let twin_left = twin.and_then(|twin| Some(&self.decided.entries[twin.previous?].address));
        if twin.is_some() && twin_left == left.map(|left| &left.address) {
            return Ok(());
        }
        let Some(left) = left else {
            let initial = self.plan.workflows.get(&entry.workflow).map(|it| &it.initial);
            return Err(match entry.parent.filter(|_| initial == Some(&entry.state)) {
                Some(around) => self.other_course(&self.recorded.entries[around], "begins".into()),
                None => self.divergence(entry, "transition", json!(entry.state), json!(initial)),
            });
        };
        Err(match self.decided.twin(left).and_then(|twin| twin.next.as_ref()) {
            Some(next) => self.divergence(left, "transition", json!(entry.state), json!(next)),
            None => self.other_course(left, format!("goes on to `{}`", entry.state)),
        })
    }

    fn judge_opening(&self, entry: &Entry, twin: &Entry) -> Judged {
        match (entry.work(), twin.work()) {
            (Some(Work::Blocked { .. }), Some(Work::Blocked { .. })) => Ok(()),
            _ if entry.kind() != twin.kind() || target(entry) != target(twin) => {
                Err(self.divergence(entry, "action", action(entry), action(twin)))
            }
            // What counts is what comes of them inside.
            (Some(Work::Child { .. } | Work::Group { .. }), _) => Ok(()),
            _ => {
                let kind =
                    if entry.first_agent() == Some(MODEL_AGENT) { "prompt" } else { "input" };
                self.judge_value(entry, kind, &entry.input(), &twin.input())?;
                entry.first_agent().map_or(Ok(()), |agent| self.judge_agent(entry, agent))
            }
        }
    }

    /// What another version or another prompt would have answered is not known.
    fn judge_agent(&self, entry: &Entry, agent: &str) -> Judged {
        let Some(then) = self.history.plan.filter(|then| then.hash() != self.plan.hash()) else {
            return Ok(());
        };
        let [was, now] = [then, self.plan].map(|plan| plan.version_of(agent));
        if was != now {
            return Err(self.divergence(entry, "version", json!(was), json!(now)));
        }
        match [then, self.plan].map(|plan| plan.prompt_of(agent)) {
            [was, now] if was == now => Ok(()),
            [was, now] => self.judge_value(entry, "prompt", &Json::of(&was), &Json::of(&now)),
        }
    }

    /// Today's contract must take the outputs that were taken, and refuse those that were refused.
    pub(super) fn judge_report(&self, entry: &Entry, recorded: &Fact) -> Judged {
        let landed = self
            .decided
            .twin(entry)
            .and_then(|twin| twin.attempts.iter().rfind(|attempt| attempt.outcome.is_some()));
        let (was, now) = match (recorded, landed.and_then(|attempt| attempt.error.as_ref())) {
            (Fact::StepSucceeded { .. }, Some(error)) => ("is accepted", error.message.as_str()),
            (Fact::AttemptFailed { error, .. }, None) => (error.message.as_str(), "is accepted"),
            _ => return Ok(()),
        };
        Err(self.in_words(entry, "output", was, now))
    }

    fn judge_ending(&self, entry: &Entry) -> Judged {
        let Some((status, output, _)) = &self.recorded.ending else { return Ok(()) };
        let has_gone_on = self.decided.twin(entry).is_some_and(|twin| twin.next.is_some());
        let was = || format!("ends the run as {}", status.name());
        match self.decided.ending.as_ref().filter(|_| !has_gone_on) {
            Some((now, new_output, _)) if now == status => {
                let [was, now] = [output, new_output].map(|it| self.secrets.mask_json(it.clone()));
                self.judge_value(entry, "output", &was, &now)
            }
            Some((now, ..)) => {
                let now = format!("ends the run as {}", now.name());
                Err(self.in_words(entry, "course", &was(), &now))
            }
            None => Err(self.other_course(entry, was())),
        }
    }

    /// Whatever the replay has decided beyond the record.
    pub(super) fn find_surplus(&self) -> Judged {
        let progress = |it: &Entry| {
            let has = [it.step.is_some(), it.outcome.is_some(), it.next.is_some()];
            (has, it.attempts.len(), it.requests.len())
        };
        for decided in &self.decided.entries {
            let Some(entry) = self.recorded.twin(decided) else {
                return Err(self.divergence(decided, "action", json!(null), action(decided)));
            };
            if progress(entry) != progress(decided) {
                return Err(self.other_course(entry, entry.standing()));
            }
        }
        match self.recorded.current().filter(|_| self.recorded.ending.is_none()) {
            Some(entry) if self.run.has_ended() => Err(self.other_course(entry, entry.standing())),
            _ => Ok(()),
        }
    }

    fn judge_value(&self, entry: &Entry, kind: &str, was: &Json, now: &Json) -> Judged {
        let mut first = None;
        if was.text() != now.text() {
            changes("", (was.value(), now.value()), &self.secrets, &mut |path, was, now| {
                first = Some((path, was, now));
                false
            });
        }
        let Some((path, was, now)) = first else { return Ok(()) };
        Err(Box::new(Divergence { path: Some(path), ..*self.divergence(entry, kind, was, now) }))
    }

    pub(super) fn other_course(&self, entry: &Entry, was: String) -> Box<Divergence> {
        let Some(twin) = self.decided.twin(entry) else {
            return self.in_words(entry, "course", &was, "is not reached");
        };
        // A step is held up by something inside it that the record does not have.
        let is_new = |it: &&Entry| {
            it.address.starts_with(&format!("{}/", twin.address))
                && self.recorded.twin(it).is_none()
        };
        match self.decided.entries.iter().find(is_new) {
            Some(new) => self.divergence(new, "action", json!(null), action(new)),
            None => self.in_words(entry, "course", &was, &twin.standing()),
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
        self.in_words(entry, "course", was, &format!("refuses that: {refusal}"))
    }

    fn in_words(&self, entry: &Entry, kind: &str, was: &str, now: &str) -> Box<Divergence> {
        self.divergence(entry, kind, was.into(), now.into())
    }

    fn divergence(&self, entry: &Entry, kind: &str, was: Value, now: Value) -> Box<Divergence> {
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
            kind: kind.to_owned(),
            path: None,
            recorded,
            now,
        })
    }
}

/// The agent or the workflow that an action names.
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
        (_, None) => entry.kind().into(),
    }
}
