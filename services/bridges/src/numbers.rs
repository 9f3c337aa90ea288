//! Refuses a number that would not reach the run as it was sent.

use belay_numbers::{TOO_LONG, rounded_number};
use belay_protocol::Code;
use belay_spec::chat::Reply;
use serde_json::Value;

use crate::calls::Answer;

/// An integer that does not fit in 64 bits is parsed as a double of at least this size.
const SMALLEST_ROUNDED: f64 = i64::MAX as f64;
/// Such an integer has at least this many digits.
const FEWEST_DIGITS: usize = 19;

/// Checks JSON that a library has parsed already, where only a number's size shows the loss.
pub fn may_be_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|real| real.abs() >= SMALLEST_ROUNDED)
        }
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(fields) => fields.values().any(may_be_rounded),
        _ => false,
    }
}

/// Makes a result of the reply that was parsed from `text`, unless parsing has changed a number in it.
pub(crate) fn exact_result(reply: Value, text: &str) -> Answer {
    if rounded_number(text).is_some() { refusal() } else { Answer::result(reply) }
}

pub(crate) fn refusal() -> Answer {
    let cause = format!("a number in the reply {TOO_LONG}; have the service send it as text");
    Answer::fault(Code::InvalidOutput, &cause)
}

/// Puts the cause in place of arguments that parsing the body has changed, so the model is told it.
pub(crate) fn drop_rounded_arguments(reply: &mut Reply, body: &[u8]) {
    // A large number that was written with an exponent is meant as a double.
    let has_long_integer =
        || body.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= FEWEST_DIGITS);
    for call in &mut reply.calls {
        if may_be_rounded(&call.arguments) && has_long_integer() {
            call.arguments = format!("(a number {TOO_LONG}; give it as text)").into();
        }
    }
}
