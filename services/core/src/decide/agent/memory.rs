//! Keeps a conversation inside the context window.
//!
//! Old turns are summarised by rule and not by a model: that costs nothing, cannot invent a fact,
//! and comes out the same when a run is decided again. `recall` has whatever was left out.

use belay_protocol::text::shorten;
use belay_protocol::{Code, Json, StepError};
use belay_spec::chat::{self, BYTES_PER_TOKEN};

use crate::decide::{Decider, within_limits};
use crate::run::{CallState, Turn, call_label};
use crate::{Fact, StepId};

/// Until the model has said how much room it has.
const USUAL_PROMPT_TOKENS: u32 = 24_576;
const LONGEST_PROMPT: usize = 8 << 20;
const SHORTEST_PART: usize = 100;
const LONGEST_OBSERVATION: usize = 32 << 10;
const SHORTEST_OBSERVATION: usize = 400;
const CALLS_IN_A_SUMMARY: usize = 4;

impl Decider<'_> {
    /// For the whole prompt, in bytes of JSON.
    fn room(&self, step: StepId) -> usize {
        let conversation = self.conversation(step).0;
        let tokens = conversation.prompt_tokens_max.unwrap_or(USUAL_PROMPT_TOKENS) as usize;
        let proved = conversation.refused_bytes.map_or(usize::MAX, |bytes| bytes as usize * 3 / 5);
        (tokens * BYTES_PER_TOKEN).min(proved).min(LONGEST_PROMPT)
    }

    /// For one result of the present turn.
    pub(super) fn observation_room(&self, step: StepId) -> usize {
        let shares = (2 * self.turn(step).calls.len()).max(6);
        (self.room(step) / shares).clamp(SHORTEST_OBSERVATION, LONGEST_OBSERVATION)
    }

    /// Makes room if need be. It makes more than is needed, so that most prompts start as the last
    /// one did, which is what providers' caches go by.
    pub(super) fn fitting_prompt(&mut self, step: StepId) -> Result<Json, StepError> {
        let whole = Json::of(&self.prompt_within(step, usize::MAX));
        let room = self.room(step);
        if whole.text().len() <= room {
            return Ok(whole);
        }
        self.fold(step, whole.text().len() - room * 2 / 3);
        let prompt = self.prompt(step);
        let (conversation, agent) = self.conversation(step);
        if conversation.refused_bytes.is_some_and(|bytes| prompt.text().len() >= bytes as usize) {
            return Err(Code::TooLarge.error(format!(
                "cut as far as it can be, the prompt does not fit the context window of model `{}`; \
                 shorten the goal, the instructions or the list of tools, or use a larger model",
                agent.model
            )));
        }
        within_limits("the prompt", &prompt, self.world).map(|()| prompt)
    }

    /// The latest turn is never summarised, as the model has yet to see its results. If that turn
    /// is too long by itself, each of its texts is cut, by no more than it must be.
    pub(in crate::decide) fn prompt(&self, step: StepId) -> Json {
        let room = self.room(step);
        let mut prompt = Json::of(&self.prompt_within(step, usize::MAX));
        let mut part = room / 2;
        while prompt.text().len() > room && part >= SHORTEST_PART {
            let shorter = Json::of(&self.prompt_within(step, part));
            prompt = std::cmp::min_by_key(prompt, shorter, |prompt| prompt.text().len());
            part = part * 2 / 3;
        }
        prompt
    }

    fn fold(&mut self, step: StepId, mut bytes_to_free: usize) {
        let conversation = self.conversation(step).0;
        let mut lines = Vec::new();
        let foldable = conversation.recent.len().saturating_sub(1);
        for turn in conversation.recent.iter().take(foldable) {
            let line = summary(turn);
            let bytes =
                Json::of(&super::prompt::messages_of(turn, usize::MAX, &mut Default::default()))
                    .text()
                    .len();
            bytes_to_free = bytes_to_free.saturating_sub(bytes.saturating_sub(line.len()));
            lines.push(line);
            if bytes_to_free == 0 {
                break;
            }
        }
        let mut room = self.room(step) / 5;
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
        let bytes = self.prompt(step).text().len() as u32;
        self.emit(step, Fact::WindowNarrowed { step, bytes });
    }
}

fn summary(turn: &Turn) -> String {
    let brief = |text: &str, bytes: usize| {
        let start = shorten(text.to_owned(), bytes);
        start.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let said = brief(chat::without_thinking(&turn.reply.text), 240);
    let mut parts = Vec::from_iter((!said.is_empty()).then(|| format!("you said: {said}")));
    let calls = turn.reply.calls.iter().zip(&turn.calls).enumerate();
    for (index, (call, state)) in calls.take(CALLS_IN_A_SUMMARY) {
        let CallState::Observed { text, .. } = state else { continue };
        let label = call_label(turn.number, index);
        let name = brief(&call.name, 64);
        let arguments = brief(&call.arguments.to_string(), 120);
        let result = brief(text, 160);
        parts.push(format!("call {label} {name}({arguments}) gave {result}"));
    }
    if let more @ 1.. = turn.calls.len().saturating_sub(CALLS_IN_A_SUMMARY) {
        parts.push(format!("and {more} more calls"));
    }
    format!("Turn {}: {}", turn.number, parts.join("; "))
}

/// The start and the end of a long result, and how to read what lies between. None if it fits.
pub(super) fn cut(text: &str, label: &str, room: usize) -> Option<String> {
    if text.len() <= room {
        return None;
    }
    let head = boundary(text, room * 2 / 3);
    let tail = boundary(text, text.len() - room / 4);
    Some(format!(
        "{}\n[Cut here. To read on: recall(call=\"{label}\", offset={head})]\n{}",
        &text[..head],
        &text[tail..]
    ))
}

/// The start of the character at this byte, or the end of the text.
pub(super) fn boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
}
