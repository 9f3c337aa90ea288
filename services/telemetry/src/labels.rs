//! Bounds the label values that agents and external workers can choose, and starts each known
//! series at zero. Prometheus sees no increase in a series that appears with its first count.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use belay_core::Status;
use belay_protocol::Code;
use belay_spec::{Catalog, Contract, Plan};
use metrics::{Counter, Histogram, counter, histogram};

/// How many model names that are not in belay.toml may become label values.
const MAX_REPORTED_MODELS: usize = 16;
const MAX_MODEL_BYTES: usize = 100;
const OTHER_MODEL: &str = "other";

struct Models {
    known: BTreeSet<String>,
    room: usize,
}

static MODELS: Mutex<Models> =
    Mutex::new(Models { known: BTreeSet::new(), room: MAX_REPORTED_MODELS });

/// The series that every run of a workflow updates, looked up once.
pub struct RunMeters {
    pub started: Counter,
    pub seconds: Histogram,
    ended: [(Status, Counter); 3],
}

impl RunMeters {
    /// Looks up a workflow's series, and creates those that are missing.
    pub fn of(workflow: &str) -> Self {
        let name = || workflow.to_owned();
        let ended = |status: Status| {
            let labels = [("workflow", name()), ("status", status.name().to_owned())];
            (status, counter!("belay_runs_ended_total", &labels))
        };
        Self {
            started: counter!("belay_runs_started_total", "workflow" => name()),
            seconds: histogram!("belay_run_seconds", "workflow" => name()),
            ended: [Status::Succeeded, Status::Failed, Status::Cancelled].map(ended),
        }
    }

    /// Returns the counter of runs that ended with this status, if it is a final one.
    pub fn ended(&self, status: Status) -> Option<&Counter> {
        self.ended.iter().find(|(it, _)| *it == status).map(|(_, counter)| counter)
    }
}

/// Returns a model's counters of calls, input tokens, output tokens, and cost in millionths.
pub fn model_counters(workflow: &str, model: &str) -> [Counter; 4] {
    let mut models = MODELS.lock().unwrap_or_else(PoisonError::into_inner);
    let labels = [("workflow", workflow.to_owned()), ("model", models.admit(model).to_owned())];
    let tokens = |kind: &str| {
        let labels = [&labels[..], &[("kind", kind.to_owned())]].concat();
        counter!("belay_model_tokens_total", &labels)
    };
    [
        counter!("belay_model_calls_total", &labels),
        tokens("input"),
        tokens("output"),
        counter!("belay_model_cost_millionths_total", &labels),
    ]
}

/// Returns the counter of a trigger's records or times that were `sent`, `skipped` or `rejected`.
pub fn triggered(workflow: String, trigger: String, outcome: &'static str) -> Counter {
    counter!("belay_triggered_total", "workflow" => workflow, "trigger" => trigger, "outcome" => outcome)
}

fn init_trigger_series(catalog: &Catalog) {
    for (name, workflow) in &catalog.workflows {
        for trigger in &workflow.triggers {
            for outcome in ["sent", "skipped", "rejected"] {
                triggered(name.clone(), trigger.name.clone(), outcome).increment(0);
            }
        }
        for topic in workflow.actions().into_iter().filter_map(|action| action.publish.clone()) {
            counter!("belay_published_total", "topic" => topic).increment(0);
        }
    }
}

impl Models {
    fn admit<'a>(&mut self, name: &'a str) -> &'a str {
        let is_fit = (1..=MAX_MODEL_BYTES).contains(&name.len());
        if self.room > 0 && is_fit && self.known.insert(name.to_owned()) {
            self.room -= 1;
        }
        if self.known.contains(name) { name } else { OTHER_MODEL }
    }
}

/// Returns the label for an error code. A code that neither Belay nor a contract declares counts as
/// unknown.
pub fn code(plan: &Plan, code: i64) -> String {
    let is_known = codes(plan.contracts()).any(|known| known == code);
    if is_known { code } else { Code::Unknown as i64 }.to_string()
}

fn codes<'a>(contracts: impl Iterator<Item = &'a Contract>) -> impl Iterator<Item = i64> {
    let declared = contracts.flat_map(|contract| &contract.error_codes).map(|error| error.code);
    Code::all().map(|(code, _)| code).chain(declared)
}

/// Creates the project's series at zero. Series that exist already keep their values.
pub fn init_series(catalog: &Catalog, models: &[&str], alert_channels: &[&str]) {
    let models = models.iter().copied().chain([OTHER_MODEL]);
    let named = models.clone().map(str::to_owned);
    MODELS.lock().unwrap_or_else(PoisonError::into_inner).known.extend(named);
    for workflow in catalog.plans.keys() {
        RunMeters::of(workflow);
        counter!("belay_escalations_total", "workflow" => workflow.clone()).increment(0);
        counter!("belay_inputs_lost_total", "workflow" => workflow.clone()).increment(0);
        models.clone().for_each(|model| drop(model_counters(workflow, model)));
    }
    for code in codes(catalog.contracts.values()) {
        for name in ["belay_attempt_errors_total", "belay_escalated_errors_total"] {
            counter!(name, "code" => code.to_string()).increment(0);
        }
    }
    init_trigger_series(catalog);
    for tier in ["retry", "fallback", "stale", "on_error", "person"] {
        counter!("belay_recoveries_total", "tier" => tier).increment(0);
    }
    for tier in ["archived", "summary"] {
        counter!("belay_runs_moved_total", "tier" => tier).increment(0);
    }
    for channel in alert_channels {
        for outcome in ["delivered", "retried", "dropped"] {
            counter!("belay_alerts_total", "channel" => channel.to_string(), "outcome" => outcome)
                .increment(0);
        }
    }
    for name in [
        "belay_rejected_total",
        "belay_events_total",
        "belay_kafka_errors_total",
        "belay_kafka_restarts_total",
        "belay_unreadable_records_total",
        "belay_tasks_resent_total",
        "belay_retention_failures_total",
        "belay_spans_made_total",
        "belay_spans_exported_total",
    ] {
        counter!(name).increment(0);
    }
    drop(histogram!("belay_commit_seconds"));
}
