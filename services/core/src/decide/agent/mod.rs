//! The `agent` action: think, act, observe.
//!
//! Each model call and each tool call is an ordinary step inside the agent's, so retries, approval,
//! undo and recovery need nothing of their own here.

mod budget;
mod context_window;
mod deadline;
mod loop_detection;
mod observation;
mod planning;
mod prompt;
mod recall;
mod repositories;
mod roles;
mod thread;
mod tools;

use belay_protocol::json::digest;
use belay_protocol::{Json, Millis, TraceParent, Usage};
use belay_spec::chat::{self, End, MODEL_AGENT};
use belay_spec::plan::{ActionKind, Loop};
use serde_json::{Value, json};

use super::place::Place;
use super::{Decider, Effect};
use crate::run::{CallState, Conversation, Stage, Turn};
use crate::{Fact, StepId, Work};

pub(super) use thread::thread_address;

/// What a trace says of an `agent` action that has ended.
#[derive(Debug)]
pub struct AgentSummary {
    /// The workflow and the state that have the action, joined by a dot.
    pub name: String,
    pub span: TraceParent,
    /// The span of the agent that called this one, if there is one.
    pub parent_span: Option<u64>,
    pub began_ms: Millis,
    pub thread_id: Option<String>,
    pub usage: Usage,
    pub error_code: Option<i64>,
}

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
            Stage::Ready if !conversation.clock.has_run_out && conversation.awaits_thread() => {
                self.join_thread(step)
            }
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

    /// Does what must be done while an agent's step is still open, if this fact closes it.
    pub(super) fn before_agent_ends(&mut self, fact: &Fact) {
        let (step, output, error_code) = match fact {
            Fact::StepSucceeded { step, output, .. } => (*step, Some(output), None),
            Fact::StepFailed { step, error } => (*step, None, Some(error.code)),
            Fact::StepStopped { step } => (*step, None, None),
            _ => return,
        };
        let Some(agent) = self.run.steps.get(&step).and_then(|step| step.as_agent()) else {
            return;
        };
        let has_history = self.world.has_history();
        let opened =
            has_history.then(|| self.world.history(&self.run.id, agent.opened_seq, 1).pop());
        let (workflow, state) = self.run.workflow_and_state(step);
        let summary = AgentSummary {
            name: format!("{workflow}.{state}"),
            span: self.run.span_at(agent.opened_seq),
            parent_span: self.enclosing_agent_span(step),
            began_ms: opened.flatten().map_or(self.now_ms, |event| event.at_ms),
            thread_id: agent.thread_id(),
            usage: agent.usage,
            error_code,
        };
        self.decision.effects.push(Effect::AgentEnded(Box::new(summary)));
        self.leave_thread(step, output);
    }

    /// Gives the span of the innermost agent around a step.
    pub(super) fn enclosing_agent_span(&self, step: StepId) -> Option<u64> {
        let (_, agent) = self.run.agents_around(step).find(|(id, _)| *id != step)?;
        Some(self.run.span_at(agent.opened_seq).span_id)
    }

    fn think(&mut self, step: StepId) {
        if let Some(index) = self.steering(step) {
            return self.emit(step, Fact::SignalTaken { step, index });
        }
        let stalled = loop_detection::error(&self.conversation(step).0.turn_hashes);
        if let Some(error) = stalled.or_else(|| self.spent_budget(step, true)) {
            return self.fail(step, error);
        }
        let prompt = match self.fitting_prompt(step) {
            Ok(prompt) => prompt,
            Err(error) => return self.fail(step, error),
        };
        // To log each prompt would make the history grow quadratically. The hash is enough to tell
        // whether a reply still applies in a replay, in a fork or after an amendment.
        let turn = self.conversation(step).0.turn + 1;
        let input = json!({"model": self.conversation(step).1.model, "prompt": prompt.digest()});
        self.bytes_left = self.bytes_left.saturating_sub(prompt.text().len());
        let work = Work::Call { agent: MODEL_AGENT.to_owned(), input: input.into() };
        self.open_work(step, Some(turn.to_string()), work, None);
    }

    /// Finds the oldest signal that is meant for this agent.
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
                let note = self.reminder_to_reflect(step);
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
            _ if let Some(cause) =
                reply.raw.reply().and_then(|raw| raw.malformed_call.as_ref()) =>
            {
                Err(format!(
                    "Your reply could not be used, and no tool was called: {cause}. Call a tool \
                     in the usual way, or give your answer."
                ))
            }
            _ if text.is_empty() => {
                Err("Your reply was empty. Call a tool, or give your answer.".to_owned())
            }
            Err(cause) => Err(format!("Your answer was not accepted: {cause}. Correct it.")),
            Ok(answer) => self.unfinished_plan(step).map_or(Ok(answer), Err),
        };
        match answer {
            Ok(answer) if self.steering(step).is_none() => self.succeed_with_answer(step, answer),
            // A person has spoken since the model was asked, and is heard first.
            answer => self.end_turn(step, digest(&[text]), answer.err()),
        }
    }

    fn end_turn(&mut self, step: StepId, signature: String, note: Option<String>) {
        let warning = loop_detection::warning(&self.conversation(step).0.turn_hashes, &signature);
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
