//! Tells the sender of an answer that came too late who had answered first.

use belay_core::history::EventView;
use jiff::Timestamp;

use crate::error::Error;
use crate::views::{MAX_PAGE, Views};

/// Says who answered the request, or with None the run's last one. The result is None if the request
/// is still open, or was closed in another way.
pub(super) fn first_answer(
    views: &Views,
    run_id: &str,
    request: Option<&str>,
) -> Result<Option<String>, Error> {
    let is_meant = |id: &str| request.is_none_or(|request| request == id);
    if views.run(run_id)?.line.waiting.iter().any(|open| is_meant(&open.request_id)) {
        return Ok(None);
    }
    let mut found = None;
    let mut after_seq = Some(0);
    while let Some(seq) = after_seq {
        let page = views.events(run_id, seq, MAX_PAGE)?;
        let answers = page.lines.iter().filter(|event| event.kind == "RequestAnswered");
        let meant = answers.filter_map(describe).rfind(|(id, _)| is_meant(id));
        found = meant.map(|(_, words)| words).or(found);
        after_seq = page.next;
    }
    Ok(found)
}

/// Returns the id of the request that an event answers, and the answer in words.
fn describe(event: &EventView) -> Option<(String, String)> {
    let id = format!("r{}", event.fields.get("request")?);
    let by = event.fields.get("by")?.as_str()?;
    let answer = event.fields.get("answer")?.as_str()?;
    let at = Timestamp::from_second(event.at_ms / 1000).ok()?;
    let words = format!("{by} has already answered `{id}` with `{answer}`, at {at}");
    Some((id, words))
}
