//! Why a server gave no reply. Both providers, and the servers that copy them, are read alike.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::web::{Response, retry_after};

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// For a server that is overloaded and does not say for how long.
const USUAL_PAUSE: Duration = Duration::from_secs(2);

/// No code is common to all servers. These are OpenAI's, Anthropic's, llama.cpp's, vLLM's and others'.
const OVERFLOW_SIGNS: [&str; 9] = [
    "context_length_exceeded",
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "exceed_context_size",
    "exceeds the maximum number of tokens",
    "context size",
    "context length",
    "context window",
];

#[derive(Debug, PartialEq)]
pub(super) enum Refusal {
    Overflow,
    /// It may pass, and no request is to go out for this long.
    Busy(Duration),
    /// The address, the key, the account or the model's name is wrong.
    Unusable,
    BadRequest,
}

pub(super) fn classify(response: &Response, body: &Value) -> Refusal {
    let said = body.get("error").map_or_else(|| response.quoted(), Value::to_string).to_lowercase();
    let asked = asked_pause(&response.headers, Timestamp::now());
    match response.status.as_u16() {
        413 => Refusal::Overflow,
        400 | 422 | 500 if OVERFLOW_SIGNS.iter().any(|sign| said.contains(sign)) => {
            Refusal::Overflow
        }
        // An empty account is a rate limit to OpenAI, and a bad request to Anthropic.
        400 | 429 if said.contains("insufficient_quota") || said.contains("credit balance") => {
            Refusal::Unusable
        }
        429 | 503 | 529 => Refusal::Busy(asked.unwrap_or(USUAL_PAUSE)),
        400 | 422 => Refusal::BadRequest,
        // A gateway may put its own page, or an error from further on, under a 200.
        200..300 | 409 => Refusal::Busy(asked.unwrap_or_default()),
        _ if response.may_pass() => Refusal::Busy(asked.unwrap_or_default()),
        _ => Refusal::Unusable,
    }
}

pub(super) fn message(response: &Response, body: &Value) -> String {
    let places = [&body["error"]["message"], &body["error"], &body["message"]];
    let said = places.into_iter().find_map(Value::as_str).map(str::to_owned);
    format!("HTTP {}: {}", response.status.as_u16(), said.unwrap_or_else(|| response.quoted()))
}

fn asked_pause(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    retry_after(headers, now).map(|pause| pause.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_servers_errors_are_told_apart() {
        for (status, error, expected) in [
            (400, json!({"code": "context_length_exceeded"}), Refusal::Overflow),
            (
                400,
                json!({"message": "prompt is too long: 9 tokens > 8 maximum"}),
                Refusal::Overflow,
            ),
            (400, json!({"type": "exceed_context_size_error"}), Refusal::Overflow),
            (400, json!({"message": "messages: field required"}), Refusal::BadRequest),
            (429, json!({"type": "insufficient_quota"}), Refusal::Unusable),
            (529, json!({"type": "overloaded_error"}), Refusal::Busy(USUAL_PAUSE)),
            (502, json!(null), Refusal::Busy(Duration::ZERO)),
            (401, json!({"type": "authentication_error"}), Refusal::Unusable),
            (308, json!(null), Refusal::Unusable),
        ] {
            let (headers, body) = Default::default();
            let response = Response { status: status.try_into().unwrap(), headers, body };
            assert_eq!(classify(&response, &json!({"error": error})), expected, "{status} {error}");
        }
    }

    #[test]
    fn a_pause_is_seconds_or_a_date_and_is_bounded() {
        let now = "2026-01-05T10:00:00Z".parse().unwrap();
        for (written, seconds) in [
            ("7", Some(7)),
            ("Mon, 05 Jan 2026 10:00:30 GMT", Some(30)),
            ("Mon, 05 Jan 2026 09:00:00 GMT", Some(0)),
            ("99999999", Some(600)),
            ("NaN", None),
            ("soon", None),
        ] {
            let headers = [(reqwest::header::RETRY_AFTER, written.try_into().unwrap())];
            let pause = asked_pause(&headers.into_iter().collect(), now);
            assert_eq!(pause.map(|pause| pause.as_secs()), seconds, "{written}");
        }
    }
}
