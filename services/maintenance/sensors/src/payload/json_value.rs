//! What the readers of all the JSON formats share.

use serde_json::{Map, Value};

use super::Outcome;

pub(super) type Object = Map<String, Value>;

/// A longer list of numbers is a waveform or a spectrum.
const MAX_LISTED_NUMBERS: usize = 16;

pub(super) fn check_list_length(name: &str, length: usize) -> Outcome {
    if length > MAX_LISTED_NUMBERS {
        return Err(format!(
            "`{name:.40}` lists over {MAX_LISTED_NUMBERS} numbers; send a waveform as its RMS or peak"
        ));
    }
    Ok(())
}
