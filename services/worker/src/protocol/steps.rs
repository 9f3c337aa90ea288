//! The lines about inner steps, and those that carry an agent's own telemetry.

use belay_protocol::inner::{DEFAULT_RETRIES, InnerStep, LocalStep, StepOutcome};
use belay_protocol::{BudgetLeft, Code, Json, ModelUsage, StepError};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Line, metadata};

/// What an agent says of one of its call's steps.
#[derive(Debug, PartialEq)]
pub enum StepLine {
    /// It asks for a step, and with `is_started` has begun it already.
    Ask { asked: InnerStep, is_started: bool },
    /// Its attempt at a step has ended.
    End {
        step: String,
        outcome: StepOutcome,
        usage: Option<ModelUsage>,
        retry_after_ms: Option<i64>,
    },
    /// The code that asked for the step has stopped waiting for it.
    Cancel { step: String },
    /// The call fails with this step's error.
    Fail { step: String },
}

/// A log line, a measurement or a span of the agent's own.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TelemetryLine {
    Log {
        text: String,
    },
    Metric {
        name: String,
        value: f64,
        #[serde(default)]
        kind: MetricKind,
    },
    Span(SpanLine),
}

/// What a measurement does to its metric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricKind {
    #[default]
    Counter,
    Histogram,
}

/// A span that has just ended.
#[derive(Debug, PartialEq, Deserialize)]
pub struct SpanLine {
    pub name: String,
    pub span_id: Option<String>,
    pub parent_id: Option<String>,
    pub duration_ms: f64,
    #[serde(default)]
    pub attributes: Map<String, Value>,
    pub error: Option<String>,
}

/// What Belay says of a step, or of the call as a whole.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum StepMessage<'a> {
    StepStart {
        id: u64,
        step: &'a str,
        key: String,
        attempt: u32,
        traceparent: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        budget: Option<BudgetLeft>,
    },
    StepDone {
        id: u64,
        step: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        output: Option<&'a Json>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a StepError>,
    },
    Abandon {
        id: u64,
    },
}

impl StepMessage<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a message always serialises");
        out.push(b'\n');
    }
}

/// Reads a line that names a step. `check` refuses a value that the log cannot carry.
pub(super) fn read(
    line: Line,
    message: String,
    check: impl Fn(&str, Json) -> Result<Json, StepError>,
) -> Result<StepLine, StepError> {
    let step = match &line.step {
        Value::String(text) => text.clone(),
        _ => return Err(malformed("step", "text")),
    };
    let name = line.name.as_str().map(str::to_owned);
    let outcome = match line.r#type.as_str() {
        "error" => return Ok(StepLine::Fail { step }),
        "step_cancel" => return Ok(StepLine::Cancel { step }),
        "step" | "invoke" => {
            let name = name.ok_or_else(|| malformed("name", "text"))?;
            let local = (line.r#type == "step").then(|| options(&line)).transpose()?;
            let is_started = flag(&line.started, "started")?;
            let input = check(&format!("the input of `{name}`"), line.input)?;
            let asked = InnerStep { id: step, name, input, local, traceparent: None };
            return Ok(StepLine::Ask { asked, is_started });
        }
        "step_result" => {
            check("the output", line.output).map_or_else(StepOutcome::Fault, StepOutcome::Result)
        }
        _ => match (name, line.code.as_i64()) {
            (Some(name), code) => {
                let code = code.unwrap_or(Code::Unknown as i64);
                StepOutcome::Named(StepError::new(code, &name, message))
            }
            (None, Some(code)) => StepOutcome::Declared { code, message },
            (None, None) => StepOutcome::Fault(Code::Crashed.error(message)),
        },
    };
    let usage = metadata(line.usage, Json::null(), None, usize::MAX)?.and_then(|it| it.usage);
    let retry_after_ms = line.retry_after_ms.as_f64().map(|ms| ms.ceil() as i64);
    Ok(StepLine::End { step, outcome, usage, retry_after_ms })
}

/// An option that cannot be read is refused, since its default could repeat a side effect.
fn options(line: &Line) -> Result<LocalStep, StepError> {
    let irreversible = match &line.effect {
        Value::Null => false,
        effect if effect == "repeatable" || effect == "irreversible" => effect == "irreversible",
        _ => return Err(malformed("effect", "`repeatable` or `irreversible`")),
    };
    let retries = Option::<u32>::deserialize(&line.max_retries);
    Ok(LocalStep {
        irreversible,
        approval: flag(&line.approval, "approval")?,
        uses_model: flag(&line.uses_model, "uses_model")?,
        max_retries: (retries.map_err(|_| malformed("max_retries", "a whole number"))?)
            .unwrap_or(DEFAULT_RETRIES),
    })
}

fn flag(value: &Value, field: &str) -> Result<bool, StepError> {
    let flag = Option::<bool>::deserialize(value).map_err(|_| malformed(field, "true or false"))?;
    Ok(flag.unwrap_or(false))
}

fn malformed(field: &str, expected: &str) -> StepError {
    Code::InvalidInput.error(format!("in a line about an inner step, `{field}` must be {expected}"))
}
