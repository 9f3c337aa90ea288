//! Turns a service's response into a call's output or error.

use belay_numbers::rounded_number;
use belay_protocol::{Code, Json};
use belay_spec::expr::{Scope, Template};
use indexmap::IndexMap;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde_json::{Value, json};

use crate::calls::Answer;
use crate::numbers::{self, exact_result};
use crate::web::Response;

/// Takes the whole body for the output.
pub(super) fn whole(response: &Response) -> Answer {
    match serde_json::from_slice(&response.body) {
        Ok(reply) => exact_result(reply, &String::from_utf8_lossy(&response.body)),
        Err(_) if response.body.is_empty() => Answer::result(json!({})),
        Err(_) => not_json(response),
    }
}

/// Fills in the contract's `output`, which sees the call's own values too.
pub(super) fn mapped(
    response: &Response,
    output: &Template,
    run_id: &str,
    of_call: &[(&'static str, Json)],
) -> Answer {
    let expressions = output.expressions("");
    let mut reads = expressions.iter().flat_map(|(_, expression)| expression.reads());
    let is_body_read = reads.any(|(variable, _)| variable == "body");
    let body = match is_body_read.then(|| body_of(response)).transpose() {
        Ok(body) => body.unwrap_or_default(),
        Err(answer) => return *answer,
    };
    let status = Json::of(&response.status.as_u16());
    let of_reply = [("status", status), ("headers", by_name(&response.headers)), ("body", body)];
    match output.render(&Scope::of(run_id, &[of_call, &of_reply].concat())) {
        Ok(output) => Answer::result(output),
        Err(cause) => {
            Answer::fault(Code::InvalidOutput, &format!("the reply does not fit `output`: {cause}"))
        }
    }
}

/// Finds the error that a response with any status but 2xx stands for.
pub(super) fn error(response: &Response, declared_codes: &[i64]) -> Answer {
    let status = response.status;
    let reply: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let message = match reply["message"].as_str() {
        Some(message) => message.to_owned(),
        None if status.is_redirection() => {
            format!("HTTP {status}: Belay follows no redirect; give the final address as `url`")
        }
        None => format!("HTTP {status}: {}", response.quoted()),
    };
    let mut codes = reply["code"].as_i64().into_iter().chain([status.as_u16().into()]);
    match codes.find(|code| declared_codes.contains(code)) {
        Some(code) => Answer::error(code, &message),
        None if response.may_pass() => Answer::fault(Code::Crashed, &message),
        None => Answer::error(status.as_u16().into(), &message),
    }
}

/// Many services label JSON as text, so an object or a list is read as JSON under any label.
fn body_of(response: &Response) -> Result<Json, Box<Answer>> {
    let text = String::from_utf8_lossy(&response.body);
    let label = response.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_labelled_json = label.is_some_and(|label| label.contains("json"));
    match serde_json::from_slice::<Value>(&response.body) {
        Ok(value) if is_labelled_json || value.is_object() || value.is_array() => {
            rounded_number(&text).map_or(Ok(value.into()), |_| Err(numbers::refusal().into()))
        }
        _ if text.is_empty() => Ok(Json::null()),
        _ if is_labelled_json => Err(not_json(response).into()),
        _ => Ok(Json::of(&text)),
    }
}

fn not_json(response: &Response) -> Answer {
    Answer::fault(Code::InvalidOutput, &format!("the reply is not JSON: {}", response.quoted()))
}

fn by_name(headers: &HeaderMap) -> Json {
    let joined = headers.keys().map(|name| {
        let values = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        (name.as_str(), values.collect::<Vec<_>>().join(", "))
    });
    Json::of(&joined.collect::<IndexMap<_, _>>())
}
