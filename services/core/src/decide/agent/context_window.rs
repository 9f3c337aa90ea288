//! Keeps a conversation inside the context window.
//!
//! Old turns are summarised by rule and not by a model: that costs nothing, cannot invent a fact,
//! and comes out the same when a run is decided again. `recall` has whatever was left out.

use belay_protocol::text::shorten;
use belay_protocol::{Code, Json, StepError};
use belay_spec::chat::{self, BYTES_PER_TOKEN, Message, Prompt};

use super::prompt::{self, LONGEST_PROMPT, attachment_bytes};
use super::recall;
use crate::decide::{Decider, within_limits};
use crate::run::{CallState, Conversation, Turn, call_label};
use crate::{Fact, StepId};

/// This is assumed until the model has said how much room it has.
const USUAL_PROMPT_TOKENS: u32 = 24_576;
const SHORTEST_PART: usize = 100;
const LONGEST_OBSERVATION: usize = 32 << 10;
const SHORTEST_OBSERVATION: usize = 400;
const CALLS_IN_A_SUMMARY: usize = 4;

/// A prompt, with how much of the context window it takes.
struct Measured {
    prompt: Prompt,
    json: Json,
    bytes: usize,
}

impl Decider<'_> {
    /// Gives the room for the whole prompt, in bytes of JSON.
    pub(super) fn room(&self, step: StepId) -> usize {
        let conversation = self.conversation(step).0;
        let tokens = conversation.prompt_tokens_max.unwrap_or(USUAL_PROMPT_TOKENS) as usize;
        let proved = conversation.refused_bytes.map_or(usize::MAX, |bytes| bytes as usize * 3 / 5);
        (tokens * BYTES_PER_TOKEN).min(proved).min(LONGEST_PROMPT)
    }

    /// Gives the room for one result of the present turn.
    pub(super) fn observation_room(&self, step: StepId) -> usize {
        let shares = (2 * self.turn(step).calls.len()).max(6);
        (self.room(step) / shares).clamp(SHORTEST_OBSERVATION, LONGEST_OBSERVATION)
    }

    /// Summarises old turns if the prompt does not fit. It frees more than is needed, because each
    /// summary starts a new prefix, which costs the provider's cache and the model's reasoning.
    pub(super) fn fitting_prompt(&mut self, step: StepId) -> Result<Json, StepError> {
        let whole = self.measure(step, usize::MAX);
        let room = self.room(step);
        let fitted = if whole.bytes <= room {
            whole
        } else {
            self.summarise(step, whole.bytes - room * 2 / 3);
            self.cut_to_fit(step)
        };
        let (conversation, agent) = self.conversation(step);
        if conversation.refused_bytes.is_some_and(|bytes| fitted.bytes >= bytes as usize) {
            return Err(Code::TooLarge.error(format!(
                "cut as far as it can be, the prompt does not fit the context window of model `{}`; \
                 shorten the goal, the instructions or the list of tools, or use a larger model",
                agent.model
            )));
        }
        within_limits("the prompt", &fitted.json, self.world).map(|()| fitted.json)
    }

    /// Gives the prompt as it is sent. An agent with tools is offered `recall` from its first turn,
    /// so that the list of tools never changes. The logged hash has that tool only once something
    /// was omitted, as the hashes in stored format 1 do.
    pub(in crate::decide) fn prompt(&self, step: StepId) -> Json {
        let Measured { mut prompt, json, .. } = self.cut_to_fit(step);
        if prompt.tools.last().is_none_or(|tool| tool.name == recall::TOOL) {
            return json;
        }
        prompt.tools.push(recall::tool());
        Json::of(&prompt)
    }

    /// The latest turn is never summarised, as the model has yet to see its results. If that turn
    /// is too long by itself, each of its texts is cut, by no more than it must be.
    fn cut_to_fit(&self, step: StepId) -> Measured {
        let room = self.room(step);
        let mut shortest = self.measure(step, usize::MAX);
        let mut part = room / 2;
        while shortest.bytes > room && part >= SHORTEST_PART {
            shortest = std::cmp::min_by_key(shortest, self.measure(step, part), |it| it.bytes);
            part = part * 2 / 3;
        }
        shortest
    }

    fn measure(&self, step: StepId, part: usize) -> Measured {
        let prompt = self.prompt_within(step, part);
        let json = Json::of(&prompt);
        Measured { bytes: window_bytes(&json, &prompt.messages, self.room(step)), prompt, json }
    }

    fn summarise(&mut self, step: StepId, mut bytes_to_free: usize) {
        let conversation = self.conversation(step).0;
        let room = self.room(step);
        let mut lines = Vec::new();
        let older_turns = conversation.recent.len().saturating_sub(1);
        for (turn, line) in
            conversation.recent.iter().zip(summaries(conversation)).take(older_turns)
        {
            let messages = prompt::messages_of(turn, usize::MAX, room, &mut Default::default());
            let bytes = window_bytes(&Json::of(&messages), &messages, room);
            bytes_to_free = bytes_to_free.saturating_sub(bytes.saturating_sub(line.len()));
            lines.push(line);
            if bytes_to_free == 0 {
                break;
            }
        }
        let mut room = room / 5;
        let newest_first = conversation.summary.iter().chain(&lines).rev();
        let fitting = newest_first.map_while(|line| {
            room = room.checked_sub(line.len())?;
            Some(())
        });
        let lines_dropped = (conversation.summary.len() + lines.len() - fitting.count()) as u32;
        if !lines.is_empty() || lines_dropped > 0 {
            self.emit(step, Fact::TurnsSummarised { step, lines, lines_dropped });
        }
    }

    /// The server has refused the prompt as too long, so the next is to be well under that.
    pub(super) fn narrow_window(&mut self, step: StepId) {
        let bytes = self.cut_to_fit(step).bytes as u32;
        self.emit(step, Fact::WindowNarrowed { step, bytes });
    }
}

/// Estimates how much of the window the messages take, given JSON that holds them.
fn window_bytes(json: &Json, messages: &[Message], room: usize) -> usize {
    let unread: usize = messages.iter().map(Message::unread_bytes).sum();
    let attachments = messages.iter().flat_map(Message::attachments);
    json.text().len() - unread + attachments.map(|it| attachment_bytes(it, room)).sum::<usize>()
}

/// Gives a line for each recent turn. The last turn of a thread's goal also says what that goal was.
pub(super) fn summaries(conversation: &Conversation) -> impl Iterator<Item = String> {
    let mut goal = conversation.opening_goal();
    conversation.recent.iter().map(move |turn| {
        let line = summary(turn);
        let Some(next) = &turn.next_goal else { return line };
        let ended = std::mem::replace(&mut goal, next.clone());
        format!("{line}. That ended this earlier goal: {}", excerpt(&ended.text, 240))
    })
}

fn excerpt(text: &str, bytes: usize) -> String {
    let start = shorten(text.to_owned(), bytes);
    start.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn summary(turn: &Turn) -> String {
    let said = excerpt(chat::without_thinking(&turn.reply.text), 240);
    let mut parts = Vec::from_iter((!said.is_empty()).then(|| format!("you said: {said}")));
    let calls = turn.reply.calls.iter().zip(&turn.calls).enumerate();
    for (index, (call, state)) in calls.take(CALLS_IN_A_SUMMARY) {
        let CallState::Observed { text, .. } = state else { continue };
        let label = call_label(turn.number, index);
        let name = excerpt(&call.name, 64);
        let arguments = excerpt(&call.arguments.to_string(), 120);
        let result = excerpt(text, 160);
        parts.push(format!("call {label} {name}({arguments}) gave {result}"));
    }
    if let more @ 1.. = turn.calls.len().saturating_sub(CALLS_IN_A_SUMMARY) {
        parts.push(format!("and {more} more calls"));
    }
    format!("Turn {}: {}", turn.number, parts.join("; "))
}
