//! An agent's side of a thread: it waits for its turn, continues the conversation, and hands it on.

use belay_protocol::Json;
use belay_protocol::text::shorten;

use super::context_window::summaries;
use super::observation::observation;
use crate::decide::amend::result_address;
use crate::decide::place::Place;
use crate::decide::{Decider, Effect, within_limits};
use crate::run::{CallState, Conversation, Run, Stage, ThreadState};
use crate::thread::{ThreadCommand, ThreadMember, ThreadMemory, ThreadNotice};
use crate::{Command, Delivery, Fact, Secrets, StepId};

const NO_RESULT: &str = "Error: the work was stopped before this call gave a result";
const STOPPED: &str =
    "The work on that goal was stopped before its end, and its calls may have been undone since.";
/// This limits a person's answer, and a result that came too late for the model to see it.
const MAX_QUOTED_BYTES: usize = 8 << 10;

/// Gives the address under which a fork finds the conversation that its source began with.
pub(in crate::decide) fn thread_address(run: &Run, step: StepId) -> Option<String> {
    let name = run.steps.get(&step)?.as_agent()?.input.thread.as_ref()?;
    Some(result_address(Place::of(run, step)?, "thread", &Json::of(name)))
}

impl Decider<'_> {
    /// A fork continues a copy of what its source began with, and leaves the thread alone.
    pub(super) fn join_thread(&mut self, step: StepId) {
        let inherited = (self.run.fork.as_ref())
            .zip(thread_address(self.run, step))
            .and_then(|(fork, address)| Some(fork.reusable.get(&address)?.seq));
        match inherited.and_then(|seq| self.fact_at(seq)) {
            Some(Fact::Inherited { value, .. }) => {
                self.emit(step, Fact::ThreadJoined { step, value, is_copy: true })
            }
            _ => self.tell_thread(step, ThreadCommand::Join),
        }
    }

    pub(in crate::decide) fn hear_thread(
        &mut self,
        thread: String,
        step: StepId,
        notice: ThreadNotice,
    ) {
        let agent = self.run.steps.get(&step).and_then(|step| step.as_agent());
        let is_member = |agent: &&Conversation| agent.thread_id().as_ref() == Some(&thread);
        let Some(state) = agent.filter(is_member).map(|agent| agent.thread_state) else {
            let leaving = Delivery::leaving(thread, &self.run.id, step);
            return self.decision.effects.push(Effect::Deliver(leaving));
        };
        match (notice, state) {
            (ThreadNotice::Granted(memory), ThreadState::Queued | ThreadState::Blocked) => {
                let mut secrets = Secrets::default();
                secrets.add(&memory.secrets);
                self.note_secrets(&secrets);
                self.inherit_subjects(&memory.subjects);
                self.emit(
                    step,
                    Fact::ThreadJoined { step, value: memory.conversation, is_copy: false },
                );
            }
            (ThreadNotice::Blocked, ThreadState::Queued) => {
                self.record(Fact::ThreadBlocked { step })
            }
            (ThreadNotice::Awaited, ThreadState::Queued | ThreadState::Blocked) => {
                self.tell_thread(step, ThreadCommand::Join)
            }
            // After a crash, an engine may move only the runs that a command names.
            (ThreadNotice::Awaited, _) => self.touched.extend(self.run.inside(step, |_| true)),
            (ThreadNotice::Granted(_) | ThreadNotice::Blocked, _) => {}
        }
    }

    /// A run that has come to rest tells its threads, so that the runs behind it come to rest too.
    pub(in crate::decide) fn block_threads(&mut self) {
        // A run that has never asked for anything and has queued no call cannot be at rest.
        if self.run.next_request == 1 && !self.run.queueing.has_queued_calls {
            return;
        }
        let is_held = |agent: &Conversation| agent.thread_state == ThreadState::Held;
        let holders =
            self.run.steps.iter().filter(|(_, step)| step.as_agent().is_some_and(is_held));
        let holders: Vec<_> = holders.map(|(id, _)| *id).collect();
        if !holders.is_empty() && self.run.is_at_rest() {
            holders.into_iter().for_each(|step| self.tell_thread(step, ThreadCommand::Block));
        }
    }

    /// Hands the conversation on as the step ends. `output` is None unless the step has succeeded.
    pub(super) fn leave_thread(&mut self, step: StepId, output: Option<&Json>) {
        let Some(conversation) = self.run.steps[&step].as_agent() else { return };
        let memory = match conversation.thread_state {
            // A redo that has no copy reads the thread, but its goal must not appear there twice.
            ThreadState::Held if self.run.supersedes.is_none() => {
                self.memory_of(conversation, output)
            }
            _ => None,
        };
        self.tell_thread(step, |member| ThreadCommand::Leave { member, memory });
    }

    /// A goal that failed before any tool was called leaves no trace, so that a goal which the
    /// model refuses does not spoil the thread.
    fn memory_of(
        &self,
        conversation: &Conversation,
        output: Option<&Json>,
    ) -> Option<ThreadMemory> {
        let own_turns =
            conversation.recent.iter().rev().take_while(|turn| turn.next_goal.is_none());
        let has_acted = own_turns.clone().any(|turn| !turn.calls.is_empty());
        if own_turns.count() == 0 || output.is_none() && !has_acted {
            return None;
        }
        let mut closed = conversation.clone();
        let has_answered = matches!(closed.stage, Stage::Acting { .. });
        let last = closed.recent.back_mut()?;
        for state in &mut last.calls {
            let (text, failed) = match &*state {
                CallState::Observed { .. } => continue,
                CallState::Finished(outcome) => {
                    let (text, _) = observation(outcome, true);
                    (shorten(text, MAX_QUOTED_BYTES), outcome.is_err())
                }
                CallState::Asked | CallState::Running => (NO_RESULT.to_owned(), true),
            };
            *state = CallState::Observed { text, failed, digest: String::new() };
        }
        let ending = match output.and_then(|output| output.field("answer")) {
            None => Some(STOPPED.to_owned()),
            Some(_) if has_answered && last.calls.is_empty() => None,
            Some(answer) => {
                let answer = shorten(answer.text().to_owned(), MAX_QUOTED_BYTES);
                Some(format!("A person ended the work on that goal, with the answer {answer}"))
            }
        };
        last.steering.extend(ending);
        loop {
            let conversation = closed.to_thread();
            let secrets = self.run.secrets.among(&[conversation.text()]);
            let subjects = self.run.subjects.clone();
            let memory = ThreadMemory { conversation, secrets, subjects };
            if within_limits("a thread", &Json::of(&memory), self.world).is_ok() {
                return Some(memory);
            }
            let line = summaries(&closed).next()?;
            closed.summarise_oldest(line)?;
        }
    }

    fn tell_thread(&mut self, step: StepId, command: impl FnOnce(ThreadMember) -> ThreadCommand) {
        let Some(to) = self.run.steps[&step].as_agent().and_then(Conversation::thread_id) else {
            return;
        };
        let command = Command::Thread(command(ThreadMember { run_id: self.run.id.clone(), step }));
        self.decision.effects.push(Effect::Deliver(Delivery { to, command }));
    }
}
