//! Reads a reply that comes as server-sent events, and hands on its text as it arrives.

use futures_util::{StreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use sse_stream::SseStream;

use super::api::Assembler;
use super::text::{THINK_END, THINK_START};
use crate::web::{self, Response};

/// Chat completions end their stream with this in place of JSON.
const END_MARKER: &str = "[DONE]";

/// Passes an answer on piece by piece, without the `<think>` blocks that it starts with.
pub(super) struct Deltas<'a> {
    send: &'a (dyn Fn(&str) + Sync),
    /// This text may yet turn out to be reasoning.
    held: String,
    has_sent: bool,
}

impl<'a> Deltas<'a> {
    pub fn new(send: &'a (dyn Fn(&str) + Sync)) -> Self {
        Self { send, held: String::new(), has_sent: false }
    }

    /// Once a reader has seen text, no other reply may follow it within the same attempt.
    pub fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// Sends the text of a reply that did not come in pieces.
    pub fn finish(&mut self, whole: &str) {
        let answer = belay_spec::chat::without_thinking(whole);
        if !self.has_sent && !answer.is_empty() {
            self.has_sent = true;
            (self.send)(answer);
        }
    }

    fn push(&mut self, piece: &str) {
        if self.has_sent {
            if !piece.is_empty() {
                (self.send)(piece);
            }
            return;
        }
        self.held.push_str(piece);
        let mut rest = self.held.trim_start();
        while let Some(thinking) = rest.strip_prefix(THINK_START) {
            let Some((_, after)) = thinking.split_once(THINK_END) else {
                // Only the end can be the start of the closing tag.
                let tail =
                    thinking.floor_char_boundary(thinking.len().saturating_sub(THINK_END.len()));
                self.held = format!("{THINK_START}{}", &thinking[tail..]);
                return;
            };
            rest = after.trim_start();
        }
        if !THINK_START.starts_with(rest) {
            self.has_sent = true;
            (self.send)(rest);
        }
    }
}

/// Reads a response whole. A stream gives the body that a plain request would have had, or the
/// error that interrupted it.
pub(super) async fn read(
    response: reqwest::Response,
    mut assembler: Box<dyn Assembler>,
    deltas: &mut Deltas<'_>,
) -> Result<Response, String> {
    let content_type = response.headers().get(CONTENT_TYPE).map(|it| it.as_bytes());
    let is_stream = content_type.is_some_and(|it| it.starts_with(b"text/event-stream"));
    if !is_stream || !response.status().is_success() {
        return web::read(response).await;
    }
    let status = response.status();
    let headers = response.headers().clone();
    let chunks = stream::try_unfold((response, 0), |(mut response, mut bytes)| async move {
        let chunk = response.chunk().await.map_err(web::root_cause);
        let chunk = chunk.map_err(std::io::Error::other)?;
        bytes += chunk.as_ref().map_or(0, |chunk| chunk.len());
        web::check_length(bytes).map_err(std::io::Error::other)?;
        Ok::<_, std::io::Error>(chunk.map(|chunk| (chunk, (response, bytes))))
    });
    let mut events = Box::pin(SseStream::from_bytes_stream(chunks));
    let mut has_end_marker = false;
    deltas.held.clear();
    while !assembler.is_done()
        && let Some(event) = events.next().await
    {
        let event = event.map_err(|cause| format!("its stream was cut: {cause}"))?;
        let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
        has_end_marker = data.trim() == END_MARKER;
        if has_end_marker {
            break;
        }
        let value = web::lenient_json(data.as_bytes());
        // To pass over an event would lose a piece of the reply.
        if !value.is_object() && event.event.as_deref() != Some("ping") {
            return Err("its stream has an event that is not JSON".to_owned());
        }
        if is_error(&value) || event.event.as_deref() == Some("error") {
            return Ok(Response { status, headers, body: data.into_bytes() });
        }
        deltas.push(&assembler.add(value));
    }
    let whole = assembler.finish(has_end_marker).ok_or("its stream ended before its reply did")?;
    Ok(Response { status, headers, body: whole.to_string().into_bytes() })
}

fn is_error(event: &Value) -> bool {
    !event["error"].is_null() || event["type"] == "error" || event["object"] == "error"
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn reasoning_is_held_back_wherever_the_pieces_are_cut() {
        for (reply, answer) in [
            ("\n<think>Zähle < sie</think>\n<think></think> Drei <think>", "Drei <think>"),
            ("<thin air", "<thin air"),
            ("<", "<"),
            ("<think>never closed", ""),
        ] {
            let chars: Vec<_> = reply.chars().collect();
            for size in 1..=chars.len() {
                let sent = Mutex::new(String::new());
                let send = |text: &str| sent.lock().unwrap().push_str(text);
                let mut deltas = Deltas::new(&send);
                chars.chunks(size).for_each(|piece| deltas.push(&String::from_iter(piece)));
                deltas.finish(reply);
                assert_eq!(*sent.lock().unwrap(), answer, "in pieces of {size}");
            }
        }
    }
}
