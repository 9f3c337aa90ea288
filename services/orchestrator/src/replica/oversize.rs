//! Finds a value that exceeds the size limit in a command's text, before the command is parsed.

use belay_protocol::{Attempt, Code, JsonSize, Outcome, Report};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Message;

/// Any object in a command, with only the fields that lead to a user's value.
#[derive(Deserialize)]
struct Outline<'a> {
    run: Option<Box<Self>>,
    command: Option<Box<Self>>,
    start: Option<Box<Self>>,
    signal: Option<Box<Self>>,
    amend: Option<Box<Self>>,
    resolve: Option<Box<Self>>,
    report: Option<Box<Self>>,
    outcome: Option<Box<Self>>,
    result: Option<Box<Self>>,
    checkpoint: Option<Box<Self>>,
    attempt: Option<Attempt>,
    #[serde(borrow)]
    define: Option<&'a RawValue>,
    #[serde(borrow, alias = "output", alias = "state", alias = "patch", alias = "answer")]
    #[serde(alias = "input")]
    value: Option<&'a RawValue>,
}

/// Returns a replacement for a command that holds an oversized value. A worker's report becomes a
/// failure of its attempt, which would otherwise hang. For any other command, the error is the
/// reason to reject it.
pub(super) fn replacement_for(
    bytes: &[u8],
    max_value_bytes: usize,
) -> Option<Result<Message, String>> {
    if bytes.len() <= max_value_bytes {
        return None;
    }
    let outline: Outline = serde_json::from_slice(bytes).ok()?;
    if !outline.exceeds(max_value_bytes) {
        return None;
    }
    let cause = format!(
        "it holds a value of over {max_value_bytes} bytes of JSON; \
         pass a path or a URL in place of the content"
    );
    let attempt = outline.run.and_then(|run| run.command?.report?.attempt);
    let fault = Code::TooLarge.error(format!("the agent's answer cannot be used, as {cause}"));
    Some(attempt.map(|attempt| Report::new(attempt, Outcome::Fault(fault)).into()).ok_or(cause))
}

impl Outline<'_> {
    fn exceeds(&self, max_bytes: usize) -> bool {
        let mut values = self.define.iter().chain(&self.value);
        let inner = [
            &self.run,
            &self.command,
            &self.start,
            &self.signal,
            &self.amend,
            &self.resolve,
            &self.report,
            &self.outcome,
            &self.result,
            &self.checkpoint,
        ];
        values.any(|value| JsonSize::exceeds(value.get().as_bytes(), max_bytes))
            || inner.into_iter().flatten().any(|inner| inner.exceeds(max_bytes))
    }
}

#[cfg(test)]
mod tests {
    use belay_core::Command;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_answer_fails_its_attempt_and_any_other_large_value_is_rejected() {
        let attempt = json!({"run_id": "w:1", "key": "k", "agent": "a", "number": 1});
        let report = |outcome| json!({"report": {"attempt": attempt, "outcome": outcome}});
        for (items, is_large) in [(49, false), (50, true)] {
            let value = json!(vec![0; items]);
            for (command, is_report) in [
                (report(json!({"result": {"output": value}})), true),
                (report(json!({"checkpoint": {"state": value}})), true),
                (json!({"start": {"input": value}}), false),
                (json!({"signal": {"value": value}}), false),
                (json!({"amend": {"patch": value}}), false),
            ] {
                let text = format!("{:#}", json!({"run": {"run_id": "w:1", "command": command}}));
                match replacement_for(text.as_bytes(), 100) {
                    None => assert!(!is_large, "{command}"),
                    Some(Err(_)) => assert!(is_large && !is_report, "{command}"),
                    Some(Ok(Message::Run(envelope))) => assert!(matches!(
                        envelope.command,
                        Command::Report(Report { outcome: Outcome::Fault(fault), .. })
                            if is_large && fault.is(Code::TooLarge)
                    )),
                    Some(Ok(other)) => panic!("{other:?}"),
                }
            }
        }
    }
}
