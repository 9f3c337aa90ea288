//! Threads as people see them: the steps that use one, and the conversation that it keeps.

use belay_protocol::text::shorten;
use belay_spec::chat::ToolCall;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use super::timeline::Timeline;
use crate::run::{CallState, Saved};
use crate::thread::Thread;
use crate::{Secrets, StepId, Work};

const MAX_TEXT_BYTES: usize = 16 << 10;

/// An `agent` step that names a thread.
pub struct ThreadUse {
    pub step: StepId,
    /// The number of the step's first event, by which views know it.
    pub seq: i64,
    /// This is a hash of the name, from which a sensitive name could be guessed. Never show it.
    pub thread_id: String,
    /// The thread's name, masked.
    pub name: String,
}

/// One message of a thread's conversation.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ThreadMessage {
    pub kind: MessageKind,
    /// The tool of a call, or of its result.
    pub tool: Option<String>,
    /// A long text is cut.
    pub text: String,
}

/// What a message is. A `summary` stands for turns that no longer fit the model's window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    Summary,
    Goal,
    Steer,
    Reply,
    Call,
    Result,
    Error,
    Note,
}

impl History<'_> {
    /// Lists the run's steps that name a thread.
    pub fn thread_uses(&self) -> Vec<ThreadUse> {
        let entries = Timeline::of(self.events).entries;
        let uses = entries.into_iter().filter_map(|entry| {
            let (step, Work::Agent { input }) = entry.step? else { return None };
            let name = input.thread?;
            let thread_id = Thread::id_of(&name);
            Some(ThreadUse { step, seq: entry.first_seq, thread_id, name: self.masked(name) })
        });
        uses.collect()
    }
}

/// Gives a thread's conversation, masked with its own secrets and with those of `more`.
pub fn thread_messages(thread: &Thread, more: &Secrets) -> Vec<ThreadMessage> {
    let mut secrets = Secrets::default();
    secrets.add(thread.memory().secrets.iter().chain(more.values()));
    let Ok(saved) = Saved::deserialize(thread.memory().conversation.value()) else {
        return Vec::new();
    };
    let mut messages = Vec::new();
    let mut say = |kind, call: Option<&ToolCall>, text: &str| {
        let tool = call.map(|call| secrets.mask_text(&call.name).into_owned());
        let text = shorten(secrets.mask_text(text).into_owned(), MAX_TEXT_BYTES);
        messages.extend((!text.is_empty()).then_some(ThreadMessage { kind, tool, text }));
    };
    say(MessageKind::Summary, None, &Vec::from(saved.summary).join("\n"));
    say(MessageKind::Goal, None, &saved.goal.text);
    saved.guidance.iter().for_each(|text| say(MessageKind::Steer, None, text));
    for turn in &saved.recent {
        say(MessageKind::Reply, None, &turn.reply.text);
        for (call, state) in turn.reply.calls.iter().zip(&turn.calls) {
            let arguments = secrets.mask_json(call.arguments.clone().into());
            say(MessageKind::Call, Some(call), arguments.text());
            if let CallState::Observed { text, failed, .. } = state {
                let kind = if *failed { MessageKind::Error } else { MessageKind::Result };
                say(kind, Some(call), text);
            }
        }
        turn.note.iter().for_each(|text| say(MessageKind::Note, None, text));
        turn.steering.iter().for_each(|text| say(MessageKind::Steer, None, text));
        turn.next_goal.iter().for_each(|goal| say(MessageKind::Goal, None, &goal.text));
    }
    messages
}
