//! Exports what models were shown and what they said, in the chat format that fine-tuning takes.
//!
//! No prompt is in the log. Each is built again from the run as it stood, under the run's own plan.

use std::collections::BTreeMap;

use belay_spec::Plan;
use belay_spec::chat::{End, MODEL_AGENT, Message, Prompt, Reply};
use serde::Deserialize;
use serde_json::{Value, json};

use super::History;
use super::timeline::Timeline;
use crate::decide::prompt_of;
use crate::{Fact, Run, StepId, Work};

impl History<'_> {
    /// Gives one line for each conversation that came to an answer. One that outgrew the model's window
    /// has a line for each stretch between two summaries, so that every reply follows what the
    /// model had before it. `agent` chooses one `llm` contract.
    pub fn chats(&self, agent: Option<&str>) -> Vec<Value> {
        let timeline = Timeline::of(self.events);
        let wanted = self.conversations(&timeline).into_iter().filter(|(index, _)| {
            let entry = &timeline.entries[*index];
            entry.output().is_some()
                && !entry.is_superseded
                && agent.is_none_or(|agent| agent == entry.agent)
        });
        wanted.flat_map(|(_, parts)| parts).collect()
    }

    /// Gives the masked conversations of each entry that has any.
    pub(super) fn conversations(&self, timeline: &Timeline) -> BTreeMap<usize, Vec<Value>> {
        let Some(plan) = self.plan else { return BTreeMap::new() };
        let has_loops = plan.is_contract(MODEL_AGENT);
        let mut loops = if has_loops { self.loops(plan) } else { BTreeMap::new() };
        let conversations = timeline.entries.iter().enumerate().filter_map(|(index, entry)| {
            let parts = match entry.step.as_ref()? {
                (step, Work::Agent { .. }) => loops.remove(step)?,
                (_, Work::Call { .. })
                    if entry.attempts.last()?.outcome == Some(super::AttemptOutcome::Succeeded) =>
                {
                    let llm = plan.prompt_of(&entry.agent)?;
                    let output = entry.output()?;
                    let schema = plan.agents.get(&entry.agent)?.output.source();
                    let text = output.value().as_str().unwrap_or(output.text()).to_owned();
                    let prompt = llm.prompt_for(entry.input().value(), schema).ok()?;
                    vec![(prompt, Reply { text, ..Reply::default() })]
                }
                _ => return None,
            };
            Some((
                index,
                parts.into_iter().map(|(prompt, reply)| self.chat(prompt, reply)).collect(),
            ))
        });
        conversations.collect()
    }

    /// Gives each agent's prompts that no later prompt continues, each with its reply.
    fn loops(&self, plan: &Plan) -> BTreeMap<StepId, Vec<(Prompt, Reply)>> {
        let mut loops = BTreeMap::<_, Vec<(Prompt, _)>>::new();
        let mut run = None::<Run>;
        for event in self.events {
            if let (Fact::StepSucceeded { step, output, .. }, Some(run)) = (&event.fact, &mut run)
                && let Some(agent) = run.owning_agent(*step)
                && let Ok(reply) = Reply::deserialize(output.value())
                && reply.end != End::Overflow
                && let Ok(prompt) = Prompt::deserialize(prompt_of(run, plan, agent).value())
            {
                let parts = loops.entry(agent).or_default();
                parts.pop_if(|(last, _)| prompt.messages.starts_with(&last.messages));
                parts.push((prompt, reply));
            }
            if Run::apply(&mut run, event).is_err() {
                break;
            }
        }
        loops
    }

    fn chat(&self, prompt: Prompt, reply: Reply) -> Value {
        let said =
            |role, text: &str| json!({"role": role, "content": self.secrets.mask_text(text)});
        let turns = prompt.messages.into_iter().chain([Message::Assistant(reply)]);
        let turns = turns.map(|turn| match turn {
            Message::User { text, .. } => said("user", &text),
            Message::Tool { call_id, text, .. } => {
                let mut message = said("tool", &text);
                message["tool_call_id"] = call_id.into();
                message
            }
            Message::Assistant(Reply { text, calls, .. }) => {
                let mut message = said("assistant", &text);
                let calls = calls.into_iter().map(|mut call| {
                    self.secrets.mask_value("", &mut call.arguments);
                    let function =
                        json!({"name": call.name, "arguments": call.arguments.to_string()});
                    json!({"id": call.id, "type": "function", "function": function})
                });
                if calls.len() > 0 {
                    message["tool_calls"] = calls.collect();
                }
                message
            }
        });
        let messages: Value =
            [said("system", &prompt.instructions)].into_iter().chain(turns).collect();
        let mut chat = json!({"messages": messages});
        if !prompt.tools.is_empty() {
            let tools =
                prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
            chat["tools"] = tools.collect();
        }
        chat
    }
}
