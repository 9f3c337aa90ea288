//! Checks the depth and the numbers of JSON text without parsing it.

use belay_numbers::{TOO_LONG, rounded_number};

use crate::text::shorten;

/// A number that parsing would round to a different number.
#[derive(Debug, thiserror::Error)]
#[error("the number {0} {TOO_LONG}; put it in quotes, as text")]
pub struct LongNumber(String);

/// Refuses JSON with a number that neither 64 bits nor a double can hold.
pub fn check_numbers(json: &[u8]) -> Result<(), LongNumber> {
    let text = str::from_utf8(json).unwrap_or_default();
    let Some(start) = rounded_number(text) else { return Ok(()) };
    let number = text[start..].split([',', ']', '}', ' ', '\n']).next().unwrap_or_default();
    Err(LongNumber(shorten(number.to_owned(), 60)))
}

pub(super) fn is_deeper_than(json: &str, levels: usize) -> bool {
    // Most values have too few brackets to be deep, and counting them is much quicker than this.
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(levels).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    outside_strings(json.as_bytes()).flatten().any(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > levels
    })
}

/// Returns the stretches of JSON text between its strings.
fn outside_strings(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_escaped = |at: usize| {
        let backslashes = json[..at].iter().rev().take_while(|byte| **byte == b'\\');
        backslashes.count() % 2 == 1
    };
    let mut quotes = memchr::memchr_iter(b'"', json).filter(move |at| !is_escaped(*at));
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let stretch = &json[start?..quotes.next().unwrap_or(json.len())];
        start = quotes.next().map(|closing| closing + 1);
        Some(stretch)
    })
}
