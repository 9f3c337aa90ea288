//! The `recall` tool. It reads the agent's own turns from the run's history, and nothing of the
//! run's other steps, which the agent was never given.

use std::collections::HashMap;

use belay_protocol::Json;
use belay_spec::chat::{Reply, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

use super::observation::{boundary, observation};
use crate::decide::Decider;
use crate::run::call_label;
use crate::{Fact, StepId};

pub(super) const TOOL: &str = belay_spec::plan::RECALL_TOOL;
const MAX_TERMS: usize = 12;
const MAX_MATCHES: usize = 8;
const BYTES_AROUND_A_MATCH: usize = 200;

#[derive(Deserialize)]
struct Arguments {
    /// Models write "3.1" as a number too.
    call: Option<Value>,
    query: Option<String>,
    offset: Option<usize>,
}

pub(super) fn tool() -> Tool {
    let properties = json!({
        "query": {"type": "string", "description": "Words to look for in all that you did and saw"},
        "call": {"type": "string", "description": "A result to read, such as \"3.1\", or a turn, such as \"3\""},
        "offset": {"type": "integer", "description": "The byte of it to start at"},
    });
    Tool {
        name: TOOL.to_owned(),
        description: "Finds or reads what was cut short or summarised earlier".to_owned(),
        parameters: json!({"type": "object", "properties": properties}),
    }
}

impl Decider<'_> {
    pub(super) fn recall_past(&mut self, step: StepId, arguments: &Json) -> Result<String, String> {
        let Arguments { call, query, offset } =
            Arguments::deserialize(arguments.value()).map_err(|cause| cause.to_string())?;
        if !self.world.has_history() {
            return Err("the history is still being restored; try again later".to_owned());
        }
        let past = self.past(step);
        let room = self.observation_room(step) * 3 / 4;
        match (call, query.filter(|query| !query.trim().is_empty())) {
            (Some(call), _) => {
                let label = call.as_str().map_or_else(|| call.to_string(), str::to_owned);
                let found = past.iter().find(|(known, _)| *known == label);
                let (_, text) = found.ok_or(format!("nothing is recorded as \"{label}\""))?;
                Ok(page(text, offset.unwrap_or(0), room))
            }
            (None, Some(query)) => Ok(search(&past, &query, room)),
            (None, None) => Err("give `query` or `call`".to_owned()),
        }
    }

    /// Lists each reply and each result in full, with its label, oldest first.
    fn past(&mut self, agent: StepId) -> Vec<(String, String)> {
        let from_seq = self.conversation(agent).0.opened_seq;
        let mut events = self.world.history(&self.run.id, from_seq, usize::MAX);
        events.extend(self.decision.events.iter().cloned());
        let mut labels = HashMap::new();
        let mut past = Vec::new();
        for event in events {
            let (step, outcome) = match event.fact {
                Fact::StepOpened { step, parent, branch: Some(label), .. } if parent == agent => {
                    labels.insert(step, label);
                    continue;
                }
                Fact::StepSucceeded { step, output, .. } => (step, Ok(output)),
                Fact::StepFailed { step, error } => (step, Err(error)),
                _ => continue,
            };
            let Some(label) = labels.remove(&step) else { continue };
            let text = match (label.parse(), &outcome) {
                (Ok(turn), Ok(reply)) => reply_text(turn, reply),
                _ => observation(&outcome, self.reads_attachments()).0,
            };
            past.push((label, text));
        }
        past
    }
}

/// Writes out a reply, without its calls of `recall`, which every search would find.
fn reply_text(turn: u32, reply: &Json) -> String {
    let reply = Reply::deserialize(reply.value()).unwrap_or_default();
    let calls = reply.calls.iter().enumerate().filter(|(_, call)| call.name != TOOL);
    let calls = calls.map(|(index, call)| {
        format!("\ncall {} {}({})", call_label(turn, index), call.name, call.arguments)
    });
    reply.text.clone() + &calls.collect::<String>()
}

fn page(text: &str, offset: usize, room: usize) -> String {
    let start = boundary(text, offset);
    match boundary(text, start + room) {
        end if end == text.len() => format!("{}\n[This is the end.]", &text[start..]),
        end => format!("{}\n[It goes on at offset {end} of {}.]", &text[start..end], text.len()),
    }
}

/// Matches are ranked by the whole phrase, then by how many of its words they have, then by age.
fn search(past: &[(String, String)], query: &str, room: usize) -> String {
    let phrase = query.trim().to_ascii_lowercase();
    let terms: Vec<_> =
        [phrase.as_str()].into_iter().chain(phrase.split_whitespace().take(MAX_TERMS)).collect();
    let matches = past.iter().rev().filter_map(|(label, text)| {
        let lower = text.to_ascii_lowercase();
        let places: Vec<_> = terms.iter().filter_map(|term| lower.find(term)).collect();
        let start = boundary(text, places.first()?.saturating_sub(BYTES_AROUND_A_MATCH));
        let end = boundary(text, start + 2 * BYTES_AROUND_A_MATCH + phrase.len().min(room / 4));
        Some((places.len(), format!("In \"{label}\" at offset {start}: {}\n", &text[start..end])))
    });
    let mut matches: Vec<_> = matches.collect();
    matches.sort_by_key(|(terms, _)| std::cmp::Reverse(*terms));
    let mut found = String::new();
    for (_, excerpt) in matches.iter().take(MAX_MATCHES) {
        if found.is_empty() || found.len() + excerpt.len() <= room {
            found += excerpt;
        }
    }
    if found.is_empty() { "Nothing was found.".to_owned() } else { found }
}
