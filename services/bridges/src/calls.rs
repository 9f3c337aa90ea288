//! The agent's side of the line protocol, with any number of calls in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belay_core::{BudgetLeft, Code, Spend, StepError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinHandle;

use crate::redaction::Redactor;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Call {
    r#type: String,
    id: u64,
    pub key: String,
    pub attempt: u32,
    pub input: Value,
    pub checkpoint: Value,
    pub previous_error: Option<StepError>,
    pub traceparent: String,
    pub budget: BudgetLeft,
}

tokio::task_local! {
    /// That of the call in hand, which every request made for it carries.
    pub(crate) static TRACEPARENT: String;
}

/// The last word on a call, without its id.
pub(crate) struct Answer(Value);

pub(crate) trait Agent: Send + Sync + 'static {
    fn answer(&self, call: &Call) -> impl Future<Output = Answer> + Send;
}

pub(crate) async fn serve(agent: impl Agent, redactor: &Redactor) -> Result<(), String> {
    let agent = Arc::new(agent);
    let mut in_flight = HashMap::<u64, JoinHandle<()>>::new();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    println!("{}", json!({"type": "ready"}));
    while let Some(line) = lines.next_line().await.map_err(|cause| cause.to_string())? {
        let call: Call = serde_json::from_str(&line).map_err(|cause| cause.to_string())?;
        in_flight.retain(|_, task| !task.is_finished());
        match call.r#type.as_str() {
            "call" => {
                let id = call.id;
                let agent = agent.clone();
                let redactor = redactor.clone();
                let work = TRACEPARENT.scope(call.traceparent.clone(), async move {
                    call.say(agent.answer(&call).await.redacted(&redactor));
                });
                in_flight.insert(id, tokio::spawn(work));
            }
            "belay.drop" => in_flight.remove(&call.id).iter().for_each(JoinHandle::abort),
            _ => {}
        }
    }
    Ok(())
}

impl Call {
    pub fn save(&self, state: Value) {
        self.say(json!({"type": "checkpoint", "state": state}));
    }

    fn say(&self, mut message: Value) {
        message["id"] = self.id.into();
        println!("{message}");
    }
}

impl Answer {
    pub fn result(output: Value) -> Self {
        Self(json!({"type": "result", "output": output}))
    }

    /// With a code that the contract may declare.
    pub fn error(code: i64, message: &str) -> Self {
        Self(json!({"type": "error", "code": code, "message": message}))
    }

    /// With one of [`Code::FAULTS`].
    pub fn fault(code: Code, message: &str) -> Self {
        Self(json!({"type": "belay.fault", "code": code as i64, "message": message}))
    }

    fn redacted(mut self, redactor: &Redactor) -> Value {
        if let Some(Value::String(message)) = self.0.get_mut("message") {
            *message = redactor.redact(message);
        }
        self.0
    }

    pub fn retried_after(mut self, pause: Option<Duration>) -> Self {
        self.0["retry_after_ms"] = json!(pause.map(|pause| pause.as_millis() as u64));
        self
    }

    pub fn costing(mut self, spend: Option<Spend>) -> Self {
        self.0["usage"] = json!(spend);
        self
    }
}
