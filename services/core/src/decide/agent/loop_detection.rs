//! Notices a model that does the same thing again with the same result, or goes back and forth.

use std::collections::VecDeque;

use belay_protocol::{Code, StepError};

const WARN_AT: usize = 3;
const STOP_AT: usize = 5;
const LONGEST_CYCLE: usize = 4;

/// Gives the warning for a turn that is about to end, if it continues a loop.
pub(super) fn warning(earlier: &VecDeque<String>, latest: &str) -> Option<String> {
    let turns: Vec<_> = earlier.iter().map(String::as_str).chain([latest]).collect();
    let (times, what) = longest_repeat(&turns).filter(|(times, _)| *times >= WARN_AT)?;
    Some(format!(
        "Warning: you have repeated {what} {times} times running, with the same result. Try \
         something else, or answer with what you have."
    ))
}

/// Gives the error that stops an agent which has ignored the warnings.
pub(super) fn error(turns: &VecDeque<String>) -> Option<StepError> {
    let turns: Vec<_> = turns.iter().map(String::as_str).collect();
    let (times, what) = longest_repeat(&turns).filter(|(times, _)| *times >= STOP_AT)?;
    let cause = format!("the model repeated {what} {times} times running, with the same result");
    Some(Code::Stalled.error(cause))
}

/// Counts how often the last few turns have repeated, and describes them.
fn longest_repeat(turns: &[&str]) -> Option<(usize, String)> {
    let repeats = (1..=LONGEST_CYCLE).rev().filter_map(|length| {
        let last = turns.rchunks_exact(length).next()?;
        Some((turns.rchunks_exact(length).take_while(|cycle| *cycle == last).count(), length))
    });
    repeats.max_by_key(|(times, _)| *times).map(|(times, length)| match length {
        1 => (times, "the same action".to_owned()),
        _ => (times, format!("the same {length} actions in turn")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_of_any_short_length_is_warned_of_and_then_stopped() {
        for (turns, is_warned, is_stopped) in [
            ("xaa", false, false),
            ("xaaa", true, false),
            ("aaaaa", true, true),
            ("aaaaxa", false, false),
            ("babab", false, false),
            ("ababab", true, false),
            ("ababababab", true, true),
            ("abcabcabcabcabc", true, true),
            ("axayazaw", false, false),
        ] {
            let mut all: VecDeque<_> = turns.chars().map(String::from).collect();
            assert_eq!(error(&all).is_some(), is_stopped, "{turns}");
            let latest = all.pop_back().unwrap();
            assert_eq!(warning(&all, &latest).is_some(), is_warned, "{turns}");
        }
    }
}
