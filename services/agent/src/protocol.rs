//! Makes one function an agent of Belay's. It needs only `serde` and `serde_json`.
//!
//! What the function prints on standard error is the agent's log. A panic ends the process, which
//! Belay reports as CRASHED, and retries.

use std::cell::RefCell;
use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An error that the contract declares.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub code: u16,
    pub message: String,
}

impl Failure {
    pub fn new(code: u16, message: impl std::fmt::Display) -> Self {
        Self { code, message: format!("{message:#}") }
    }
}

/// One attempt at a step.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The idempotency key: the same on every attempt of this step, and on no other.
    pub key: String,
    pub run_id: String,
    pub attempt: u32,
    /// Null, or its `code`, `name` and `message`.
    pub previous_error: Value,
    pub traceparent: String,
    /// Null, or the `tokens` and the `cost` that are left.
    pub budget: Value,
    r#type: String,
    id: Value,
    input: Value,
    checkpoint: Value,
    #[serde(skip)]
    usage: RefCell<Value>,
}

impl Call {
    /// What an earlier attempt saved, if it can still be read.
    pub fn resumed<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.checkpoint).ok()
    }

    /// Stores progress for a later attempt.
    pub fn save(&self, state: &impl Serialize) {
        // It fails only once Belay has gone, which sending the answer will show.
        let _ = send(&json!({"type": "checkpoint", "id": self.id, "state": state}));
    }

    /// What a model call cost, which then counts towards the run's budgets.
    pub fn set_usage(&self, usage: Value) {
        self.usage.replace(usage);
    }
}

/// Answers calls, one at a time, until Belay stops. The error may be a type of your own.
pub fn serve<I: DeserializeOwned, O: Serialize, E: Into<Failure>>(
    mut handle: impl FnMut(I, &Call) -> Result<O, E>,
) -> io::Result<()> {
    send(&json!({"type": "ready", "protocol": 1}))?;
    for line in io::stdin().lines() {
        let mut call: Call = serde_json::from_str(&line?)?;
        if call.r#type != "call" {
            continue;
        }
        let input = serde_json::from_value(call.input.take()).map_err(|cause| {
            io::Error::other(format!(
                "the contract allows an input that its type does not: {cause}"
            ))
        })?;
        let mut answer = match handle(input, &call).map_err(Into::into) {
            Ok(output) => json!({"type": "result", "id": call.id, "output": output}),
            Err(Failure { code, message }) => {
                json!({"type": "error", "id": call.id, "code": code, "message": message})
            }
        };
        answer["usage"] = call.usage.take();
        send(&answer)?;
    }
    Ok(())
}

fn send(message: &Value) -> io::Result<()> {
    io::stdout().write_all(format!("{message}\n").as_bytes())
}
