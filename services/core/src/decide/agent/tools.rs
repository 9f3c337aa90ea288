//! Decides which calls of a reply may run, and what the model is told of each.

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_protocol::text::shorten;
use belay_spec::chat::{End, ToolCall};
use serde_json::{Value, json};

use super::observation::{cut, observation};
use super::{planning, recall};
use crate::decide::open::nesting_fault;
use crate::decide::place::Place;
use crate::decide::{Decider, within_limits};
use crate::run::{CallState, ROOT, call_label};
use crate::{Fact, StepId, Work};

const RECALLS_PER_TURN: usize = 3;
const CHANGED_CALL: &str = "A person changed this call before approving it. Its input was:";

/// What comes of a call that the model has asked for.
enum Dispatch {
    Step(Work),
    /// One of the loop's own tools has answered.
    Answer(String),
}

impl Decider<'_> {
    /// Advances one call. Calls run concurrently, except for those that share the workspace.
    pub(super) fn advance_calls(&mut self, step: StepId) {
        let turn = self.turn(step);
        let mut is_workspace_busy = false;
        for (index, (call, state)) in turn.reply.calls.iter().zip(&turn.calls).enumerate() {
            let uses_workspace = match state {
                CallState::Finished(outcome) => {
                    let failed = outcome.is_err();
                    let (mut text, attachments) = observation(outcome, self.reads_attachments());
                    if let Some(input) = turn.changed_inputs.get(&(index as u32)) {
                        text = format!("{CHANGED_CALL} {}\n{text}", input.text());
                    }
                    if !attachments.is_empty() {
                        let attachments = Json::of(&attachments);
                        let index = index as u32;
                        self.record(Fact::AttachmentsObserved { step, index, attachments });
                    }
                    return self.observe(step, index, text, failed);
                }
                CallState::Observed { .. } => continue,
                _ => self.plan.uses_workspace(&call.name),
            };
            if *state == CallState::Asked && !(uses_workspace && is_workspace_busy) {
                let label = call_label(turn.number, index);
                let call = call.clone();
                return match self.dispatch(step, index, call) {
                    Ok(Dispatch::Step(work)) => self.open_work(step, Some(label), work, None),
                    Ok(Dispatch::Answer(text)) => self.observe(step, index, text, false),
                    Err(cause) => self.observe(step, index, format!("Error: {cause}"), true),
                };
            }
            is_workspace_busy |= uses_workspace;
        }
    }

    fn dispatch(&mut self, step: StepId, index: usize, call: ToolCall) -> Result<Dispatch, String> {
        let (conversation, agent) = self.conversation(step);
        let reply = &self.turn(step).reply;
        // Its arguments may be valid JSON, and still only the start of what was meant.
        if reply.end == End::Truncated && index + 1 == reply.calls.len() {
            return Err("your reply was cut off in this call, so it was not made; do less at once"
                .to_owned());
        }
        if self.run.agents_around(step).any(|(_, agent)| agent.clock.is_spent(self.now_ms)) {
            return Err("the time ran out, so this call was not made".to_owned());
        }
        let name = call.name.as_str();
        let role = conversation.input.role.as_deref();
        if !agent.tools_of(role).any(|(tool, _)| tool == name) {
            let known: Vec<_> = agent.tools_of(role).map(|(tool, _)| tool).collect();
            return match name {
                // Each such call reads the history, while all other runs of the partition wait.
                recall::TOOL
                    if reply.calls[..index].iter().filter(|c| c.name == name).count()
                        >= RECALLS_PER_TURN =>
                {
                    Err(format!("make no more than {RECALLS_PER_TURN} of these in one reply"))
                }
                recall::TOOL => self.recall_past(step, &arguments(call.arguments)?),
                planning::TOOL if self.is_planning(step) => {
                    self.revise_plan(step, arguments(call.arguments)?)
                }
                _ => Err(format!(
                    "there is no tool `{}`; you have: {}",
                    shorten(name.to_owned(), 200),
                    if known.is_empty() { "none".to_owned() } else { known.join(", ") }
                )),
            }
            .map(Dispatch::Answer);
        }
        if self.lacks_plan(step) {
            return Err("call `plan` first".to_owned());
        }

        let input = arguments(call.arguments)?;
        let input = self.plan.tool_schema(name).map_or(input.clone(), |s| s.with_defaults(input));
        within_limits("the input", &input, self.world).map_err(|error| error.message)?;
        self.check_roles(step, name, &input)?;
        if self.plan.is_contract(name) {
            return Ok(Dispatch::Step(Work::Call { agent: call.name, input }));
        }
        match nesting_fault(Place::under(self.run, step, None)) {
            Some(error) => Err(error.message),
            None => Ok(Dispatch::Step(Work::Child { workflow: call.name, input })),
        }
    }

    /// A run in stored format 1 showed attachments as text, and a replay must find the same.
    pub(super) fn reads_attachments(&self) -> bool {
        self.run.steps[&ROOT].lineage_hash.is_some()
    }

    fn observe(&mut self, step: StepId, index: usize, whole: String, failed: bool) {
        let turn = self.turn(step);
        let label = call_label(turn.number, index);
        let short = cut(&whole, &label, self.observation_room(step));
        let digest = digest(&[&whole]);
        let cut = short.is_some();
        let text = short.unwrap_or(whole);
        self.emit(
            step,
            Fact::CallObserved { step, index: index as u32, text, failed, cut, digest },
        );
    }
}

fn arguments(given: Value) -> Result<Json, String> {
    let fault = match &given {
        Value::Object(_) => return Ok(given.into()),
        Value::Null => return Ok(json!({}).into()),
        Value::String(text) => Json::parse::<Json>(text.as_bytes()).err(),
        _ => None,
    };
    let cause = fault.map_or(String::new(), |cause| format!(" ({cause})"));
    let given = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
    Err(format!("the arguments must be one JSON object{cause}, and were: {}", shorten(given, 300)))
}
