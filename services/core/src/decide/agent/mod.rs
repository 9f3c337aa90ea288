//! The `agent` action: think, act, observe.
//!
//! Each model call and each tool call is an ordinary step inside the agent's, so retries, approval,
//! undo and recovery need nothing of their own here.

mod budget;
mod circles;
mod deadline;
mod memory;
mod planning;
mod prompt;
mod recall;
mod repositories;
mod roles;
mod tools;

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_spec::chat::{self, End, MODEL_AGENT};
use belay_spec::plan::{ActionKind, Loop};
use serde_json::{Value, json};

use super::Decider;
use super::place::Place;
use crate::run::{CallState, Conversation, Stage, Turn};
use crate::{Fact, StepId, Work};

impl<'a> Decider<'a> {
    pub(super) fn conversation(&self, step: StepId) -> (&Conversation, &'a Loop) {
        let action = Place::of(self.run, step).and_then(|place| place.action(self.plan));
        match (self.run.steps[&step].as_agent(), action.map(|action| &action.kind)) {
            (Some(conversation), Some(ActionKind::Agent(agent))) => (conversation, agent),
            _ => unreachable!("the step is an agent"),
        }
    }

    fn turn(&self, step: StepId) -> &Turn {
        self.conversation(step).0.recent.back().expect("the model has replied")
    }

    pub(super) fn drive_agent(&mut self, step: StepId) {
        if self.conversation(step).0.clock.due_ms().is_some_and(|due_ms| due_ms <= self.now_ms) {
            return self.run_out_of_time(step);
        }
        let conversation = self.conversation(step).0;
        match &conversation.stage {
            Stage::Ready if !conversation.clock.has_run_out && self.must_queue(step) => {}
            Stage::Ready => self.think(step),
            Stage::Thinking => {}
            Stage::Acting { .. } => {
                self.serve_queue(step);
                self.act(step)
            }
            Stage::Overflowed => self.narrow_window(step),
            Stage::Failed(error) => self.fail(step, error.clone()),
        }
    }

    fn think(&mut self, step: StepId) {
        if let Some(index) = self.steering(step) {
            return self.emit(step, Fact::SignalTaken { step, index });
        }
        let stalled = circles::stall(&self.conversation(step).0.signatures);
        if let Some(error) = stalled.or_else(|| self.spent_budget(step, true)) {
            return self.fail(step, error);
        }
        let prompt = match self.fitting_prompt(step) {
            Ok(prompt) => prompt,
            Err(error) => return self.fail(step, error),
        };
        // The prompt follows from the history, and would make that grow with its square. Its hash
        // tells whether a reply still applies after an amendment.
        let turn = self.conversation(step).0.turn + 1;
        let input = json!({"model": self.conversation(step).1.model, "prompt": prompt.digest()});
        self.bytes_left = self.bytes_left.saturating_sub(prompt.text().len());
        let work = Work::Call { agent: MODEL_AGENT.to_owned(), input: input.into() };
        self.open_work(step, Some(turn.to_string()), work, None);
    }

    /// The oldest signal that is meant for this agent.
    fn steering(&self, step: StepId) -> Option<u32> {
        let name = &self.conversation(step).1.steer;
        self.run.signals.iter().position(|signal| signal.name == *name).map(|index| index as u32)
    }

    fn act(&mut self, step: StepId) {
        let Turn { reply, calls, .. } = self.turn(step);
        if calls.is_empty() {
            return self.consider_answer(step);
        }
        let observed = reply.calls.iter().zip(calls).map(|(call, state)| match state {
            CallState::Observed { digest: result, .. } => {
                Some(digest(&[&call.name, &Json::from(call.arguments.clone()).digest(), result]))
            }
            _ => None,
        });
        match observed.collect::<Option<Vec<_>>>() {
            Some(mut calls) => {
                calls.sort_unstable();
                calls.dedup();
                let note = self.call_to_reflect(step);
                self.end_turn(step, digest(&[&calls.concat()]), note);
            }
            None => self.advance_calls(step),
        }
    }

    fn consider_answer(&mut self, step: StepId) {
        let reply = &self.turn(step).reply;
        let schema = self.conversation(step).1.output.as_ref();
        let text = chat::bare_text(&reply.text);
        let answer = match chat::answer_in(&reply.text, schema) {
            _ if reply.end == End::Truncated => {
                Err("Your reply was cut off for its length. Give a shorter one.".to_owned())
            }
            _ if text.is_empty() => {
                Err("Your reply was empty. Call a tool, or give your answer.".to_owned())
            }
            Err(cause) => Err(format!("Your answer was not accepted: {cause}. Correct it.")),
            Ok(answer) => self.objection_of_plan(step).map_or(Ok(answer), Err),
        };
        match answer {
            Ok(answer) if self.steering(step).is_none() => self.succeed_with_answer(step, answer),
            // A person has spoken since the model was asked, and is heard first.
            answer => self.end_turn(step, digest(&[text]), answer.err()),
        }
    }

    fn end_turn(&mut self, step: StepId, signature: String, note: Option<String>) {
        let warning = circles::warning(&self.conversation(step).0.signatures, &signature);
        let note = [note, warning].into_iter().flatten().reduce(|one, other| one + " " + &other);
        self.emit(step, Fact::TurnEnded { step, signature, note });
    }

    pub(super) fn succeed_with_answer(&mut self, step: StepId, answer: Value) {
        let usage = self.conversation(step).0.usage;
        self.succeed(step, json!({"answer": answer, "usage": usage}).into());
    }

    /// A person may give the agent's whole result, or just its answer.
    pub(super) fn answer_given(&self, step: StepId, output: &Json) -> Result<Value, String> {
        let schema = self.conversation(step).1.output.as_ref();
        let fitting = |answer: &Value| {
            let fits = schema.map_or(Ok(()), |schema| schema.validate(&answer.clone().into()));
            fits.map(|()| answer.clone())
                .map_err(|cause| format!("the answer breaks the agent's output_schema: {cause}"))
        };
        let is_whole = (output.value().as_object())
            .is_some_and(|fields| fields.keys().all(|key| key == "answer" || key == "usage"));
        match output.value().get("answer").filter(|_| is_whole) {
            Some(answer) => fitting(answer).or_else(|cause| fitting(output.value()).or(Err(cause))),
            None => fitting(output.value()),
        }
    }
}
