//! Reads the commands stream, which programs outside Belay write to as well.
//!
//! Invariant: no record stops the partition, since every owner would meet it again.

use belay_core::Command;
use belay_core::order::{KeyCommand, OrderCommand, Pause, RateCommand};
use belay_protocol::{Code, Json, Outcome, Report, check_numbers};
use serde::Deserialize;

use super::records::{VERSION, is_newer};
use super::{ReplicaConfig, SharedLog, Stream, oversize};
use crate::{Envelope, Message};

/// The longest id, key or source in a command. These are repeated in records with smaller limits.
const MAX_NAME_BYTES: usize = 8192;
/// A shared row may be as long as this many names, and still fits in one record.
const NAMES_PER_ROW: usize = 32;
const MAX_TOKEN_BYTES: usize = 128;

#[derive(Deserialize)]
struct Fields {
    define: Option<Json>,
    run: Option<Box<Envelope>>,
}

/// Turns a record of the commands stream into a message, which is `Unreadable` if it is invalid.
pub(super) fn admit(
    log: &dyn SharedLog,
    offset: i64,
    bytes: Vec<u8>,
    config: &ReplicaConfig,
) -> Message {
    let read = oversize::replacement_for(&bytes, config.max_value_bytes)
        .unwrap_or_else(|| read(&bytes, config.max_record_bytes));
    let read = read.and_then(|message| match &message {
        Message::Run(envelope) if !has_short_names(envelope) => {
            Err(format!("it has an id, a key or a source of over {MAX_NAME_BYTES} bytes"))
        }
        // Two owners deciding for one run would fork its history.
        Message::Run(envelope) if !log.contains_run(&envelope.run_id) => {
            Err("it is in the wrong partition; partition by murmur2 of the run id".to_owned())
        }
        _ => Ok(message),
    });
    read.unwrap_or_else(|cause| {
        let source = log.location(Stream::Commands, offset);
        Message::Unreadable { source, cause, original: bytes }
    })
}

/// Parses a record of the commands stream that is at most `max_bytes` long.
pub fn read(bytes: &[u8], max_bytes: usize) -> Result<Message, String> {
    if bytes.len() > max_bytes {
        return Err(format!("it is {} bytes, and the limit is {max_bytes}", bytes.len()));
    }
    if is_newer(bytes) {
        return Err(format!("this Belay reads up to `version` {VERSION}"));
    }
    match serde_json::from_slice(bytes).map_err(|cause| format!("{:.300}", cause.to_string()))? {
        Fields { define: Some(definition), run: None } => Ok(Message::Define(definition)),
        Fields { define: None, run: Some(envelope) } => {
            with_exact_numbers(envelope, bytes).map(Message::Run)
        }
        _ => Err("it needs one `run`".to_owned()),
    }
}

/// Refuses a command with a number that parsing has rounded. A report with such a number fails its
/// attempt instead, since the attempt would otherwise hang.
fn with_exact_numbers(mut envelope: Box<Envelope>, bytes: &[u8]) -> Result<Box<Envelope>, String> {
    let Err(cause) = check_numbers(bytes) else { return Ok(envelope) };
    let Command::Report(report) = &mut envelope.command else { return Err(cause.to_string()) };
    report.outcome = Outcome::Fault(Code::InvalidOutput.error(format!("in the report, {cause}")));
    Ok(envelope)
}

fn has_short_names(Envelope { run_id, command, reply_to, source, .. }: &Envelope) -> bool {
    let named = match command {
        Command::Start(start) => start.source.len() + start.definition.len(),
        Command::Erasure(command) => command.longest_name(),
        Command::Order(command) => names_in(command),
        Command::Supersede { by } => by.len(),
        Command::Report(Report { attempt, .. }) => {
            attempt.run_id.len() + attempt.key.len() + attempt.agent.len()
        }
        _ => 0,
    };
    run_id.len().max(named).max(source.as_ref().map_or(0, String::len)) <= MAX_NAME_BYTES
        && reply_to.as_ref().is_none_or(|token| token.len() <= MAX_TOKEN_BYTES)
}

fn names_in(command: &OrderCommand) -> usize {
    match command {
        OrderCommand::Key { run_id, command: KeyCommand::Arrive(start) } => {
            run_id.len().max(start.source.len() + start.definition.len())
        }
        OrderCommand::Key { run_id, .. } => run_id.len(),
        OrderCommand::Rate { name, command: RateCommand::Request(it) } => {
            name.len() + it.address.len()
        }
        OrderCommand::Rate { name, .. } => name.len(),
        OrderCommand::Row(change) => change.value.text().len() / NAMES_PER_ROW,
        OrderCommand::Pause(Pause { name, by, reason, .. }) => {
            name.len() + by.len() + reason.as_ref().map_or(0, String::len)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outside_workers_long_number_fails_its_attempt() {
        let record = r#"{"version": 1, "run": {"run_id": "w:1", "command": {"report": {
            "attempt": {"run_id": "w:1", "key": "k", "agent": "a", "number": 1},
            "outcome": {"result": {"output": 89490200001234567891}}}}}}"#;
        let message = format!("{:?}", read(record.as_bytes(), usize::MAX));
        assert!(message.contains("INVALID_OUTPUT") && message.contains("89490200001234567891"));
    }
}
