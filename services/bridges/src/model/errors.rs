//! Tells why a server gave no reply. No code is common to all servers, so their words are read too.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::dialect::matches;
use crate::web::{Response, retry_after};

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// This applies when a server is overloaded and does not say for how long.
pub(super) const USUAL_PAUSE: Duration = Duration::from_secs(2);
/// A smaller number in an error is taken for something other than a limit on tokens.
pub(super) const SHORTEST_REPLY: u32 = 256;

const OVERFLOW: &str = "context[ _](length|size|window|limit)|(prompt|input) (is )?too long\
    |too long (and exceeds|to fit)|maximum (model|prompt) length|max_model_len|input length\
    |exceeds the maximum number of tokens|exceeded model token limit|max_tokens must be at least 1";
const REPLY_LIMIT: &str =
    "max_?(completion_|output_?|new_)?tokens|in the (completion|output)|output tokens";
const TOO_LARGE: &str = r"too (large|high|big)|(not be|is) greater than|range|at most|less than|exceed|maximum|<=|\d > \d";
/// These come with 429, which otherwise means a limit that passes.
const SPENT_ACCOUNT: &str = "insufficient[ _](quota|balance)|exceeded_current_quota|credit balance";
const UNUSABLE_ACCOUNT: &str = "(invalid|incorrect|valid|expired)[ _](x-)?api[ _-]key\
    |api[ _]key[ _](is )?(not valid|invalid|expired)|usage limits|spend limit|billing|arrearage\
    |good standing|organization.{1,20}(disabled|restricted)|location is not supported\
    |model_not_found|model_decommissioned|invalid[ _]model|not a valid model|model not exist";
const MALFORMED_CALL: &str = "tool_use_failed|output_parse_failed|failed_generation\
    |failed to parse tool call|error parsing tool call";
/// llama.cpp and OpenRouter report these faults of a request with 500 or 404.
const UNSUPPORTED_REQUEST: &str = "must alternate|image input";

/// What a response without a reply means.
#[derive(Debug, PartialEq)]
pub(super) enum ServerError {
    /// The prompt does not fit the context window.
    Overflow,
    /// The limit for the reply is too high. With `is_overflow`, a shorter prompt would help too.
    ReplyLimit {
        lower: u32,
        is_overflow: bool,
    },
    /// The server could not read what the model wrote, which it may quote.
    MalformedReply {
        written: String,
    },
    /// The fault may pass, and no request is to go out for this long.
    Busy(Duration),
    /// The address, the key, the account or the model's name is wrong.
    Unusable,
    BadRequest,
}

/// A server's error, in the forms that are needed to act on it and to report it.
pub(super) struct Report {
    pub kind: ServerError,
    /// This is the whole error in lower case, for matching.
    pub text: String,
    /// This is the error's own message, for a person.
    pub message: String,
}

/// Reads the response to a request whose reply was limited to `max_tokens`.
pub(super) fn classify(response: &Response, body: &Value, max_tokens: u32) -> Report {
    // Gemini wraps its error in a list.
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
    let is_error = !response.status.is_success() || error != body || body["message"].is_string();
    let text = match error {
        _ if !is_error => String::new(),
        Value::Null => response.quoted().to_lowercase(),
        error => error.to_string().to_lowercase(),
    };
    let own_message = [&error["message"], error].into_iter().find_map(Value::as_str);
    let message = own_message.map_or_else(|| response.quoted(), str::to_owned);
    let status = match response.status.as_u16() {
        200..300 => status_within(error, &text),
        status => status,
    };
    let says = |pattern| matches(pattern, &text);
    let pause = asked_pause(&response.headers, Timestamp::now());
    let kind = match status {
        400 | 422 | 500 if says(MALFORMED_CALL) => {
            let written = error["failed_generation"].as_str().unwrap_or("").to_owned();
            ServerError::MalformedReply { written }
        }
        400 | 422 | 429 if says(SPENT_ACCOUNT) => ServerError::Unusable,
        400 | 422 | 500 if says(OVERFLOW) || says(REPLY_LIMIT) && says(TOO_LARGE) => {
            let limit = says(REPLY_LIMIT).then(|| reply_limit(&message, &text, max_tokens));
            limit.flatten().unwrap_or(ServerError::Overflow)
        }
        413 => ServerError::Overflow,
        400 | 422 if says(UNUSABLE_ACCOUNT) => ServerError::Unusable,
        400 | 422 => ServerError::BadRequest,
        404 | 500 if says(UNSUPPORTED_REQUEST) => ServerError::BadRequest,
        429 | 503 | 529 => ServerError::Busy(pause.unwrap_or(USUAL_PAUSE)),
        408 | 409 | 500.. => ServerError::Busy(pause.unwrap_or_default()),
        _ => ServerError::Unusable,
    };
    Report { kind, text, message: format!("HTTP {}: {message}", response.status.as_u16()) }
}

/// An error inside a stream comes under a 200, and so may a gateway's own page.
fn status_within(error: &Value, text: &str) -> u16 {
    let given = [&error["status_code"], &error["code"]].into_iter().find_map(Value::as_u64);
    match given {
        Some(status @ 400..600) => status as u16,
        _ if matches("overloaded|rate_limit|insufficient_quota", text) => 429,
        _ if matches("invalid_|context_length_exceeded|policy", text) => 400,
        _ => 500,
    }
}

/// It gives None for an overflow in which the reply's limit plays no part.
fn reply_limit(message: &str, text: &str, max_tokens: u32) -> Option<ServerError> {
    let numbers = message.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    let numbers: Vec<u32> = numbers.collect();
    let is_overflow = matches(OVERFLOW, text);
    if is_overflow && !numbers.contains(&max_tokens) {
        return None;
    }
    // DashScope repeats the status in its message.
    let is_limit = |it: &u32| (SHORTEST_REPLY..max_tokens).contains(it) && *it != 400;
    let named = numbers.into_iter().filter(is_limit).max().filter(|_| !is_overflow);
    Some(ServerError::ReplyLimit { lower: named.unwrap_or(max_tokens / 2), is_overflow })
}

fn asked_pause(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    retry_after(headers, now).map(|pause| pause.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ServerError::*;
    use super::*;

    #[test]
    fn each_servers_errors_are_told_apart() {
        let limit = |lower, is_overflow| ReplyLimit { lower, is_overflow };
        for (status, error, expected) in [
            (400, json!({"code": "context_length_exceeded"}), Overflow),
            (400, json!("prompt is too long: 9 tokens > 8 maximum"), Overflow),
            (400, json!({"type": "exceed_context_size_error"}), Overflow),
            (400, json!("Range of input length should be [1, 30720]"), Overflow),
            (400, json!("The prompt is longer than the maximum model length of 4096"), Overflow),
            (400, json!("<400> Range of max_tokens should be [1, 2000]"), limit(2000, false)),
            (400, json!("max_tokens: 8192 > 4096, which is the maximum"), limit(4096, false)),
            (
                400,
                json!(
                    "maximum context length is 9000. You have 900 input tokens plus 8192 'max_tokens'"
                ),
                limit(4096, true),
            ),
            (400, json!("`max_tokens` must be greater than `thinking.budget_tokens`"), BadRequest),
            (400, json!("'max_tokens' is not supported. Use 'max_completion_tokens'"), BadRequest),
            (400, json!("messages: field required"), BadRequest),
            (429, json!({"type": "insufficient_quota"}), Unusable),
            (429, json!("Check your plan and billing details"), Busy(USUAL_PAUSE)),
            (400, json!("API key not valid. Please pass a valid API key."), Unusable),
            (400, json!("You have reached your specified API usage limits"), Unusable),
            (400, json!({"code": "Arrearage"}), Unusable),
            (529, json!({"type": "overloaded_error"}), Busy(USUAL_PAUSE)),
            (200, json!({"type": "overloaded_error"}), Busy(USUAL_PAUSE)),
            (200, json!({"code": 402}), Unusable),
            (200, json!(null), Busy(Duration::ZERO)),
            (502, json!(null), Busy(Duration::ZERO)),
            (401, json!({"type": "authentication_error"}), Unusable),
            (308, json!(null), Unusable),
        ] {
            let status = status.try_into().unwrap();
            let response = Response { status, headers: HeaderMap::new(), body: Vec::new() };
            let report = classify(&response, &json!({"error": error}), 8192);
            assert_eq!(report.kind, expected, "{status} {error}");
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
