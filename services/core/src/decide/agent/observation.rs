//! What a model is shown of a tool's outcome.

use belay_protocol::{Json, StepError};
use belay_spec::chat::Attachment;

/// Gives a tool's outcome as the text and the files that a model is shown.
pub(super) fn observation(
    outcome: &Result<Json, StepError>,
    reads_attachments: bool,
) -> (String, Vec<Attachment>) {
    let output = match outcome {
        Ok(output) => output,
        Err(error) => return (format!("Error {error}"), Vec::new()),
    };
    if reads_attachments && Attachment::may_be_in(output) {
        let mut rest = output.value().clone();
        let attachments = Attachment::take_from_result(&mut rest);
        if !attachments.is_empty() {
            return (rest.to_string(), attachments);
        }
    }
    (output.value().as_str().unwrap_or(output.text()).to_owned(), Vec::new())
}

/// Cuts a long result to its start and its end, and says how to read the rest. It gives None for
/// a result that fits.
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

/// Finds the start of the character at this byte, or the end of the text.
pub(super) fn boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
}
