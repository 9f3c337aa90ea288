//! Serves any number of calls at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::agent::{Call, Failure, Request, Requests};
use belay_protocol::{BudgetLeft, Code, ModelCall, ModelUsage};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::redaction::Redactor;
use crate::web::TRACEPARENT;

/// How a call ended, and what it cost.
pub(crate) struct Answer {
    outcome: Result<Value, Failure>,
    retry_after: Option<Duration>,
    spend: Option<ModelUsage>,
    model_call: Option<ModelCall>,
}

/// An agent that can work on several calls at once.
pub(crate) trait Agent: Send + Sync + 'static {
    fn answer(&self, call: &Call) -> impl Future<Output = Answer> + Send;
}

/// Answers calls until standard input closes.
pub(crate) async fn serve(agent: impl Agent, redactor: &Redactor) -> Result<(), String> {
    let agent = Arc::new(agent);
    let mut in_flight = HashMap::<u64, JoinHandle<()>>::new();
    let mut requests = Requests::start().map_err(|cause| cause.to_string())?;
    let (sender, mut received) = mpsc::channel(1);
    // Reading standard input blocks, which would hold up the calls in flight.
    std::thread::spawn(move || {
        std::iter::from_fn(|| requests.receive().transpose())
            .try_for_each(|request| sender.blocking_send(request).map_err(drop))
    });
    while let Some(request) = received.recv().await {
        in_flight.retain(|_, task| !task.is_finished());
        match request.map_err(|cause| cause.to_string())? {
            Request::Call(call) => {
                let id = call.id;
                let agent = agent.clone();
                let redactor = redactor.clone();
                let work = TRACEPARENT.scope(call.traceparent.clone(), async move {
                    agent.answer(&call).await.send(&call, &redactor);
                });
                in_flight.insert(id, tokio::spawn(work));
            }
            Request::Drop(id) => in_flight.remove(&id).iter().for_each(JoinHandle::abort),
        }
    }
    Ok(())
}

/// What the agents around a call have left to spend.
pub(crate) fn budget_of(call: &Call) -> BudgetLeft {
    BudgetLeft::deserialize(&call.budget).unwrap_or_default()
}

impl Answer {
    fn of(outcome: Result<Value, Failure>) -> Self {
        Self { outcome, retry_after: None, spend: None, model_call: None }
    }

    pub fn result(output: Value) -> Self {
        Self::of(Ok(output))
    }

    /// An error with a code that the contract may declare.
    pub fn error(code: i64, message: &str) -> Self {
        Self::of(Err(Failure::new(code, message)))
    }

    /// An error with one of [`Code::FAULTS`].
    pub fn fault(code: Code, message: &str) -> Self {
        Self::of(Err(Failure::fault(code as i64, message)))
    }

    /// A fault of a call that surely had no effect.
    pub fn not_started(code: Code, message: &str) -> Self {
        Self::of(Err(Failure::not_started(code as i64, message)))
    }

    /// Changes the message, if this is an error.
    pub fn reworded(mut self, change: impl FnOnce(String) -> String) -> Self {
        if let Err(failure) = &mut self.outcome {
            failure.message = change(std::mem::take(&mut failure.message));
        }
        self
    }

    pub fn retried_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Adds what a model call cost, and what its span is to say of it.
    pub fn costing(self, spend: Option<ModelUsage>, model_call: Option<ModelCall>) -> Self {
        Self { spend, model_call, ..self }
    }

    fn send(mut self, call: &Call, redactor: &Redactor) {
        if let Err(failure) = &mut self.outcome {
            failure.message = redactor.redact(&failure.message);
        }
        if let Some(pause) = self.retry_after {
            call.set_retry_after_ms(pause.as_millis() as u64);
        }
        if let Some(model_call) = self.model_call {
            let mut usage = self.spend.map_or(json!({}), |spend| json!(spend));
            usage[ModelCall::KEY] = json!(model_call);
            call.set_usage(usage);
        }
        // It fails only once Belay has gone, and standard input then closes too.
        let _ = call.answer(std::io::stdout(), self.outcome);
    }
}
