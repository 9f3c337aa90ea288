//! The lines that Belay and an agent exchange.

mod steps;

use belay_protocol::{
    BudgetLeft, Code, Json, ModelCall, ModelUsage, Outcome, ReportMetadata, StepError, Task,
    check_numbers,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use steps::StepMessage;
pub use steps::{MetricKind, SpanLine, StepLine, TelemetryLine};

const VERSION: u64 = 1;
const STEP_TYPES: [&str; 5] = ["step", "invoke", "step_result", "step_error", "step_cancel"];
const MAX_MESSAGE_CHARS: usize = 4096;
/// The type and the id of a broken line are looked for within this many bytes of its ends.
const SALVAGE_BYTES: usize = 128;

/// What one line of an agent's standard output means.
#[derive(Debug, PartialEq)]
pub enum AgentMessage {
    /// The agent takes calls from now on.
    Ready(Box<Introduction>),
    /// The agent is ready, but for a version of the protocol that this Belay does not speak.
    Incompatible(String),
    /// A result, an error or a checkpoint of a call. `id` is None if it could not be read.
    Answer { id: Option<u64>, outcome: Outcome, metadata: Option<Box<ReportMetadata>> },
    /// The call failed before it could have any effect.
    NotStarted { id: u64, fault: StepError, metadata: Option<Box<ReportMetadata>> },
    /// A piece of the text that a call is writing. A field is None if it could not be read.
    Delta { id: Option<u64>, text: Option<String> },
    /// A line about one of a call's inner steps.
    Step { id: u64, line: StepLine },
    /// A line about an inner step that cannot be followed, which fails its call.
    BadStep { id: Option<u64>, error: StepError },
    /// A log line, a measurement or a span of a call.
    Telemetry { id: u64, line: TelemetryLine },
    /// The shim reports why the agent has ended.
    Exited(StepError),
    /// The line is no message, and so belongs to the agent's log.
    Log,
    /// The line was surely meant as an answer, but cannot be matched to a call.
    Stray,
}

impl AgentMessage {
    /// Whether this asks for an inner step or ends one, after which its call goes on.
    pub(crate) fn is_within_a_call(&self) -> bool {
        matches!(self, Self::Step { line, .. } if !matches!(line, StepLine::Fail { .. }))
    }
}

/// What an agent may say of itself as it gets ready.
#[derive(Debug, Default, PartialEq)]
pub struct Introduction {
    /// The schemas that its code's types give, by contract.
    pub contracts: Json,
    /// Its source files.
    pub files: Vec<String>,
}

pub(crate) fn write_call(out: &mut Vec<u8>, id: u64, task: &Task, concurrency: u16) {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "call")]
    struct Call<'a> {
        id: u64,
        key: &'a str,
        agent: &'a str,
        run_id: &'a str,
        attempt: u32,
        input: &'a Json,
        checkpoint: &'a Json,
        previous_error: &'a Option<StepError>,
        traceparent: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        workspace: Option<&'a Json>,
        #[serde(skip_serializing_if = "Option::is_none")]
        budget: Option<&'a BudgetLeft>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        may_start_steps: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        concurrency: Option<u16>,
    }
    let Task { attempt, caller, input, checkpoint, previous_error, traceparent, .. } = task;
    let key = &attempt.key;
    let attempt = attempt.number;
    let call = Call {
        id,
        key,
        agent: &task.attempt.agent,
        run_id: caller,
        attempt,
        input,
        checkpoint,
        previous_error,
        traceparent,
        workspace: task.workspace.as_ref(),
        budget: task.budget.as_deref(),
        may_start_steps: task.may_start_steps(),
        concurrency: Some(concurrency).filter(|count| *count > 1),
    };
    serde_json::to_writer(&mut *out, &call).expect("a call always serialises");
    out.push(b'\n');
}

/// Tells a built-in agent to abandon one call and go on with the others.
pub(crate) fn write_drop(out: &mut Vec<u8>, id: u64) {
    out.extend(format!("{}\n", serde_json::json!({"type": "belay.drop", "id": id})).bytes());
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    r#type: String,
    id: Value,
    protocol: Value,
    output: Json,
    state: Json,
    text: Value,
    code: Value,
    message: Value,
    usage: Value,
    workspace: Json,
    retry_after_ms: Value,
    contracts: Json,
    files: Value,
    step: Value,
    name: Value,
    input: Json,
    effect: Value,
    approval: Value,
    uses_model: Value,
    max_retries: Value,
    started: Value,
}

/// Parses one line of an agent's output. `is_cut` says that the line was too long, and that this is only its start.
pub fn read(line: &[u8], is_cut: bool, max_value_bytes: usize) -> AgentMessage {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if !line.starts_with(b"{") {
        let start =
            String::from_utf8_lossy(&line[..line.len().min(4 * SALVAGE_BYTES)]).replace(' ', "");
        return if start.contains(r#"{"type":"result""#) {
            AgentMessage::Stray
        } else {
            AgentMessage::Log
        };
    }
    let long_number = check_numbers(line).err();
    let bytes = line;
    let line: Line = match serde_json::from_slice(line) {
        Ok(line) => line,
        Err(_) if is_cut => {
            let cause = format!("the output is over the limit of {max_value_bytes} bytes");
            return salvage(line, Code::TooLarge.error(cause));
        }
        Err(cause) if cause.to_string().starts_with("recursion limit") => {
            return salvage(line, Code::TooLarge.error("the output nests too deeply; flatten it"));
        }
        Err(cause) => {
            let is_of_text =
                ["escape", "surrogate"].iter().any(|it| cause.to_string().contains(it));
            let hint =
                if is_of_text { "half a character is not" } else { "NaN and Infinity are not" };
            let cause = format!("the result is not valid JSON ({hint}): {cause}");
            return salvage(line, Code::InvalidOutput.error(cause));
        }
    };
    let message = || match &line.message {
        Value::Null => String::new(),
        Value::String(text) => text.chars().take(MAX_MESSAGE_CHARS).collect(),
        other => other.to_string().chars().take(MAX_MESSAGE_CHARS).collect(),
    };
    let fault = || {
        let known = Code::FAULTS.into_iter().find(|code| line.code == *code as i64);
        known.unwrap_or(Code::Crashed).error(message())
    };
    let check = |what: &str, value: Json| {
        if let Some(cause) = &long_number {
            return Err(Code::InvalidOutput.error(format!("in {what}, {cause}")));
        }
        let fits = value.within(max_value_bytes);
        fits.map(|()| value).map_err(|cause| Code::TooLarge.error(format!("{what} {cause}")))
    };
    let sized = |what: &str, value: Json, outcome: fn(Json) -> Outcome| {
        check(what, value).map_or_else(Outcome::Fault, outcome)
    };
    let is_of_a_step = STEP_TYPES.contains(&line.r#type.as_str()) && !line.step.is_null()
        || line.r#type == "error" && line.step.is_string() && line.code.is_null();
    if let Some(id) = line.id.as_u64().filter(|_| is_of_a_step) {
        let message = message();
        return match steps::read(line, message, check) {
            Ok(line) => AgentMessage::Step { id, line },
            Err(error) => AgentMessage::BadStep { id: Some(id), error },
        };
    }
    let outcome = match line.r#type.as_str() {
        "ready" if line.protocol.is_null() || line.protocol == VERSION => {
            let files = Deserialize::deserialize(line.files).unwrap_or_default();
            return AgentMessage::Ready(Box::new(Introduction {
                contracts: line.contracts,
                files,
            }));
        }
        "ready" => {
            let wanted = &line.protocol;
            return AgentMessage::Incompatible(format!(
                "the agent speaks protocol {wanted}, and Belay {VERSION}"
            ));
        }
        "delta" if !line.id.is_null() => {
            return AgentMessage::Delta {
                id: line.id.as_u64(),
                text: line.text.as_str().map(str::to_owned),
            };
        }
        "log" | "metric" | "span" => {
            let read = line.id.as_u64().zip(serde_json::from_slice(bytes).ok());
            return read
                .map_or(AgentMessage::Log, |(id, line)| AgentMessage::Telemetry { id, line });
        }
        "abandoned" => Outcome::Fault(Code::Crashed.error("the agent gave the call up unasked")),
        "belay.exited" => return AgentMessage::Exited(fault()),
        "belay.fault" | "belay.not_started" => Outcome::Fault(fault()),
        "error" if !line.id.is_null() => {
            let as_number = line.code.to_string().trim_matches('"').trim_end_matches(".0").parse();
            let code = as_number.unwrap_or(Code::Unknown as i64);
            Outcome::Error { code, message: message() }
        }
        "result" => sized("the output", line.output, |output| Outcome::Result { output }),
        "checkpoint" => sized("a checkpoint", line.state, |state| Outcome::Checkpoint { state }),
        _ => return AgentMessage::Log,
    };
    let retry_after_ms = line.retry_after_ms.as_f64().map(|ms| ms.ceil() as i64);
    let (outcome, metadata) =
        match metadata(line.usage, line.workspace, retry_after_ms, max_value_bytes) {
            Ok(metadata) => (outcome, metadata),
            Err(error) => (Outcome::Fault(error), None),
        };
    match (line.id.as_u64(), outcome) {
        (None, _) => AgentMessage::Stray,
        (Some(id), Outcome::Fault(fault)) if line.r#type == "belay.not_started" => {
            AgentMessage::NotStarted { id, fault, metadata }
        }
        (id, outcome) => AgentMessage::Answer { id, outcome, metadata },
    }
}

/// A `usage` of another shape is some field of the agent's own, and is ignored as any other is.
fn metadata(
    usage: Value,
    files: Json,
    retry_after_ms: Option<i64>,
    max_bytes: usize,
) -> Result<Option<Box<ReportMetadata>>, StepError> {
    if usage.is_null() && files.is_null() && retry_after_ms.is_none() {
        return Ok(None);
    }
    let model_call = Option::<ModelCall>::deserialize(&usage[ModelCall::KEY]).unwrap_or_default();
    let usage = Option::<ModelUsage>::deserialize(usage).unwrap_or_default();
    let usage = usage.filter(|spend| (1..=MAX_MESSAGE_CHARS).contains(&spend.model.len()));
    files
        .within(max_bytes)
        .map_err(|cause| Code::TooLarge.error(format!("the change of files {cause}")))?;
    let workspace = match files.value() {
        changes @ Value::Object(_) => Deserialize::deserialize(changes).map_err(|cause| {
            Code::InvalidOutput.error(format!("`workspace` cannot be read: {cause}"))
        })?,
        _ => None,
    };
    Ok(Some(Box::new(ReportMetadata {
        code_hash: None,
        usage,
        model_call,
        workspace,
        log: Vec::new(),
        retry_after_ms,
    })))
}

/// A result that cannot be parsed fails its call now, which is kinder than a timeout later.
fn salvage(line: &[u8], error: StepError) -> AgentMessage {
    let ends =
        [&line[..line.len().min(SALVAGE_BYTES)], &line[line.len().saturating_sub(SALVAGE_BYTES)..]];
    let [head, tail] = ends.map(|end| String::from_utf8_lossy(end).replace(' ', ""));
    let has_type =
        |name| [&head, &tail].iter().any(|end| end.contains(&format!(r#""type":"{name}""#)));
    // The output may have an `id` of its own, so only what comes before it is searched.
    let before_values =
        head.split(r#""output":"#).next().and_then(|it| it.split(r#""input":"#).next());
    let id = (before_values.and_then(|before| before.split_once(r#""id":"#)))
        .and_then(|(_, rest)| rest.split([',', '}']).next()?.parse().ok());
    if has_type("result") {
        AgentMessage::Answer { id, outcome: Outcome::Fault(error), metadata: None }
    } else if STEP_TYPES.into_iter().any(|name| head.contains(&format!(r#""type":"{name}""#))) {
        AgentMessage::BadStep { id, error }
    } else if has_type("delta") {
        AgentMessage::Delta { id, text: None }
    } else {
        AgentMessage::Log
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(line: &str, is_cut: bool) -> String {
        match read(line.as_bytes(), is_cut, 20) {
            AgentMessage::Answer { id, outcome: Outcome::Fault(error), .. } => {
                format!("{id:?} {}", error.name)
            }
            AgentMessage::Answer { id, outcome, .. } => format!("{id:?} {outcome:?}"),
            AgentMessage::Ready(_) => "Ready".to_owned(),
            AgentMessage::BadStep { id, error } => format!("{id:?} bad step {}", error.name),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_line_is_a_message_or_a_log() {
        for (line, expected) in [
            ("\u{feff}{\"type\": \"ready\", \"new\": 1}\r", "Ready"),
            (
                r#"{"type":"result","id":3,"output":{"a":1}}"#,
                r#"Some(3) Result { output: {"a":1} }"#,
            ),
            (
                r#"{"type":"error","id":3,"code":"x"}"#,
                r#"Some(3) Error { code: 999, message: "" }"#,
            ),
            (
                r#"{"type": "result", "id": 3, "output": {"id": 9, "t": NaN}}"#,
                "Some(3) INVALID_OUTPUT",
            ),
            (
                r#"{"output": {"id": 9, "t": NaN}, "type": "result", "id": 3}"#,
                "None INVALID_OUTPUT",
            ),
            (r#"{"type":"result","id":3,"output":"more than twenty bytes"}"#, "Some(3) TOO_LARGE"),
            (r#"{"type":"error","message":"a structured log line"}"#, "Log"),
            (r#"{"type":"result","id":3,"output":89490200001234567891}"#, "Some(3) INVALID_OUTPUT"),
            (r#"{"type":"delta","id":3,"text":"a"}"#, r#"Delta { id: Some(3), text: Some("a") }"#),
            (r#"{"type":"delta","id":3,"text":"\ud83d"}"#, "Delta { id: Some(3), text: None }"),
            (
                r#"{"type":"step","id":3,"step":"a","name":"n","effect":"irreversable"}"#,
                "Some(3) bad step INVALID_INPUT",
            ),
            (
                r#"{"type":"step","id":3,"step":"a","name":"n","approval":"required"}"#,
                "Some(3) bad step INVALID_INPUT",
            ),
            (
                r#"{"type":"step_result","id":3,"step":"a","output":NaN}"#,
                "Some(3) bad step INVALID_OUTPUT",
            ),
            (r#"{"type":"log","message":"a structured log line"}"#, "Log"),
            (r#"{"type":7}"#, "Log"),
            ("{'a python': 'dict'}", "Log"),
            ("[1]", "Log"),
            (r#"50%{"type": "result", "id": 3}"#, "Stray"),
            (r#"{"type": "result", "id": "3"}"#, "Stray"),
        ] {
            assert_eq!(summary(line, false), expected, "{line}");
        }
        assert_eq!(summary(r#"{"type":"result","id":3,"output":"aaa"#, true), "Some(3) TOO_LARGE");
        assert!(summary(r#"{"type":"ready","protocol":2}"#, false).starts_with("Incompatible"));
    }
}
