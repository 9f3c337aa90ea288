//! Makes one function an agent of Belay's. It needs only `serde` and `serde_json`.
//!
//! Most agents need only [`serve`]. One that works on several calls at once reads [`Requests`].
//!
//! What an agent prints on standard error is its log. A panic ends the process, which Belay reports
//! as CRASHED, and retries.

use std::io::{self, BufRead, BufReader, Stdin, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const BUFFER_BYTES: usize = 64 << 10;

/// Why a call gave no result.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub code: i64,
    pub message: String,
    /// The `type` of the line that reports it.
    line_type: &'static str,
}

impl Failure {
    /// An error that the contract declares.
    pub fn new(code: impl Into<i64>, message: impl std::fmt::Display) -> Self {
        Self { code: code.into(), message: format!("{message:#}"), line_type: "error" }
    }

    /// An error with one of Belay's own codes, which is how its built-in agents report a fault.
    pub fn fault(code: i64, message: impl std::fmt::Display) -> Self {
        Self { line_type: "belay.fault", ..Self::new(code, message) }
    }

    /// A fault of a call that surely had no effect, so that even an irreversible one is not in doubt.
    pub fn not_started(code: i64, message: impl std::fmt::Display) -> Self {
        Self { line_type: "belay.not_started", ..Self::new(code, message) }
    }
}

/// One attempt at a step.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The number that this process knows the call by.
    pub id: u64,
    /// The idempotency key, which is the same on every attempt of this step, and on no other.
    pub key: String,
    /// The name of the contract that is being called.
    pub agent: String,
    pub run_id: String,
    /// It rises with each delivery of this step to this agent.
    pub attempt: u32,
    /// [`serve`] takes this out, and hands it to your function in its own type.
    pub input: Value,
    /// What an earlier attempt saved, or null.
    pub checkpoint: Value,
    /// The `code`, `name` and `message` of the last attempt's error, or null.
    pub previous_error: Value,
    /// This attempt's place in the run's trace, in the W3C format.
    pub traceparent: String,
    /// The `tokens` and the `cost` that are left, or null.
    pub budget: Value,
    /// The run's files if the contract asks for them, or null.
    pub workspace: Value,
    r#type: String,
    /// These fields go out with the answer.
    #[serde(skip)]
    extra_fields: Mutex<Map<String, Value>>,
}

impl Call {
    /// What an earlier attempt saved, if it can still be read.
    pub fn resumed<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.checkpoint).ok()
    }

    /// Stores progress for a later attempt.
    pub fn save(&self, state: &impl Serialize) {
        // It fails only once Belay has gone, which sending the answer will show.
        let _ = send(io::stdout(), &json!({"type": "checkpoint", "id": self.id, "state": state}));
    }

    /// Sends the next piece of a text that is being written, for readers of the run's stream.
    /// Deltas are not stored, so the result must still hold the whole text.
    pub fn send_delta(&self, text: &str) {
        // It fails only once Belay has gone, which sending the answer will show.
        let _ = send(io::stdout(), &json!({"type": "delta", "id": self.id, "text": text}));
    }

    /// Reports what a model call cost, which then counts towards the run's budgets.
    pub fn set_usage(&self, usage: Value) {
        self.extra_fields().insert("usage".to_owned(), usage);
    }

    /// Reports how the call has changed the run's files.
    pub fn set_workspace_changes(&self, changes: Value) {
        self.extra_fields().insert("workspace".to_owned(), changes);
    }

    /// Asks that no retry of an error comes sooner than this.
    pub fn set_retry_after_ms(&self, pause_ms: u64) {
        self.extra_fields().insert("retry_after_ms".to_owned(), pause_ms.into());
    }

    /// Ends the call. `out` is standard output, or a buffer in front of it.
    pub fn answer(&self, out: impl Write, outcome: Result<Value, Failure>) -> io::Result<()> {
        #[derive(Serialize)]
        struct Answer {
            r#type: &'static str,
            id: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            output: Option<Value>,
            #[serde(flatten)]
            fields: Map<String, Value>,
        }
        let mut fields = std::mem::take(&mut *self.extra_fields());
        let (r#type, output) = match outcome {
            Ok(output) => ("result", Some(output)),
            Err(Failure { code, message, line_type }) => {
                fields.insert("code".to_owned(), code.into());
                fields.insert("message".to_owned(), message.into());
                (line_type, None)
            }
        };
        send(out, &Answer { r#type, id: self.id, output, fields })
    }

    fn extra_fields(&self) -> MutexGuard<'_, Map<String, Value>> {
        self.extra_fields.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What Belay asks of an agent.
pub enum Request {
    Call(Box<Call>),
    /// Belay no longer wants the call with this id. Only its built-in agents are told so.
    Drop(u64),
}

/// The requests on standard input, which end when Belay stops.
pub struct Requests {
    input: BufReader<Stdin>,
    line: String,
}

impl Requests {
    /// Tells Belay that the agent is ready for calls.
    pub fn start() -> io::Result<Self> {
        send(io::stdout(), &json!({"type": "ready", "protocol": 1}))?;
        Ok(Self { input: BufReader::with_capacity(BUFFER_BYTES, io::stdin()), line: String::new() })
    }

    /// Waits for the next request. Messages of a kind that a later Belay adds are skipped.
    pub fn receive(&mut self) -> io::Result<Option<Request>> {
        loop {
            if self.input.read_line(&mut self.line)? == 0 {
                return Ok(None);
            }
            let call = serde_json::from_str::<Call>(&self.line);
            self.line.clear();
            self.line.shrink_to(BUFFER_BYTES);
            let call = call?;
            match call.r#type.as_str() {
                "call" => return Ok(Some(Request::Call(Box::new(call)))),
                "belay.drop" => return Ok(Some(Request::Drop(call.id))),
                _ => {}
            }
        }
    }

    /// Whether more input has been read already, so that a quick agent can send answers in batches.
    pub fn has_more(&self) -> bool {
        !self.input.buffer().is_empty()
    }
}

/// Answers calls, one at a time, until Belay stops. The error may be a type of your own.
pub fn serve<I: DeserializeOwned, O: Serialize, E: Into<Failure>>(
    mut handle: impl FnMut(I, &Call) -> Result<O, E>,
) -> io::Result<()> {
    let mut requests = Requests::start()?;
    while let Some(request) = requests.receive()? {
        let Request::Call(mut call) = request else { continue };
        let input = serde_json::from_value(call.input.take()).map_err(|cause| {
            io::Error::other(format!(
                "the contract allows an input that its type does not: {cause}"
            ))
        })?;
        let outcome = match handle(input, &call) {
            Ok(output) => Ok(serde_json::to_value(output)?),
            Err(failure) => Err(failure.into()),
        };
        call.answer(io::stdout(), outcome)?;
    }
    Ok(())
}

/// A message goes out in one write, so that those of several threads cannot mix.
fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}
