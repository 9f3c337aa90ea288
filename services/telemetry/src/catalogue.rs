//! The list of every metric, with its help text. docs/monitoring.md lists the labels.

use std::fmt::Write;

use metrics::{describe_counter, describe_gauge, describe_histogram};

use Kind::{Counter, Gauge, Histogram};

/// The Prometheus type of a metric.
#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    /// A histogram with these buckets, in seconds.
    Histogram(&'static [f64]),
}

/// Buckets from a synced write on a fast disk to a transaction that is about to time out.
const COMMIT: &[f64] =
    &[0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0];
/// Buckets from a call to a warm process to a long reply from a model, or a build.
const STEP: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
    300.0, 1800.0,
];
/// Buckets that reach a week, since a run may wait for a person.
const RUN: &[f64] = &[
    0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0, 14_400.0, 86_400.0,
    604_800.0,
];

/// A metric's name, type and help text.
pub type Metric = (&'static str, Kind, &'static str);

#[rustfmt::skip]
const CORE: &[Metric] = &[
    ("belay_runs_started_total", Counter, "Runs that this node started"),
    ("belay_runs_ended_total", Counter, "Runs that this node ended"),
    ("belay_run_seconds", Histogram(RUN), "From a run's start to its end, with all its waits"),
    ("belay_runs_live", Gauge, "Runs in the whole log that have not ended"),
    ("belay_runs_queued", Gauge, "Runs in the whole log that wait for their key, to start, or for an agent"),
    ("belay_paused", Gauge, "1 while a workflow or an agent is paused"),
    ("belay_rate_limit_per_second", Gauge, "Calls a second that an agent's rate limit allows, or 0 if it has none"),
    ("belay_rejected_total", Counter, "Inputs and commands that could not be used"),
    ("belay_attempt_errors_total", Counter, "Attempts that failed, by error code"),
    ("belay_recoveries_total", Counter, "Failures that each tier took on"),
    ("belay_escalations_total", Counter, "Requests that were put to a person, approvals too"),
    ("belay_escalated_errors_total", Counter, "Errors that were put to a person, by error code"),
    ("belay_requests_waiting", Gauge, "Requests in the whole log that wait for an answer"),
    ("belay_oldest_request_age_seconds", Gauge, "How long the oldest of the waiting requests has waited"),
    ("belay_step_seconds", Histogram(STEP), "From handing a call to an agent until it is over, for each attempt"),
    ("belay_step_failures_total", Counter, "Calls that an agent answered with an error, or that timed out or crashed"),
    ("belay_agent_events_total", Counter, "What agents count themselves, by name"),
    ("belay_agent_operation_seconds", Histogram(STEP), "What agents time themselves, by name"),
    ("belay_agent_processes", Gauge, "Processes in an agent's pool"),
    ("belay_agent_slots", Gauge, "Calls that an agent's pool can hold at once"),
    ("belay_agent_slots_busy", Gauge, "Calls that an agent's pool holds now"),
    ("belay_tasks_waiting", Gauge, "Tasks in this node that wait for a free slot"),
    ("belay_agent_crashes_total", Counter, "Processes of an agent that ended unasked"),
    ("belay_agent_start_failures_total", Counter, "Processes of an agent that never got ready"),
    ("belay_model_calls_total", Counter, "Calls to a language model"),
    ("belay_model_tokens_total", Counter, "Tokens sent to a model, and received from it"),
    ("belay_model_cost_millionths_total", Counter, "What model calls cost, in millionths of the prices' currency"),
    ("belay_events_total", Counter, "Events that this node committed"),
    ("belay_commit_seconds", Histogram(COMMIT), "Time to commit one batch and write it to the store"),
    ("belay_restore_seconds", Gauge, "How long each stage of the latest start or takeover took"),
    ("belay_consumer_lag", Gauge, "Inputs, commands or tasks in the whole log that nobody has taken"),
    ("belay_partitions", Gauge, "Partitions of the log"),
    ("belay_partitions_owned", Gauge, "Partitions that this node is to decide for"),
    ("belay_partitions_kept", Gauge, "Partitions that this node has a copy of"),
    ("belay_partitions_missing", Gauge, "Partitions that no node can answer for"),
    ("belay_ready", Gauge, "1 while this node has caught up with the log and has its topics"),
    ("belay_kafka_unreachable", Gauge, "1 if the brokers did not answer the latest survey of lag"),
    ("belay_kafka_errors_total", Counter, "Errors that the Kafka clients reported, logged or not"),
    ("belay_kafka_restarts_total", Counter, "Times that a thread dropped its Kafka clients and started over"),
    ("belay_unreadable_records_total", Counter, "Tasks and controls that could not be read, and were skipped"),
    ("belay_inputs_lost_total", Counter, "Offsets of an input topic that were deleted before they were read"),
    ("belay_tasks_resent_total", Counter, "Tasks that were sent again because Kafka no longer had them or their answers"),
    ("belay_runs_moved_total", Counter, "Ended runs whose history was archived or deleted"),
    ("belay_retention_failures_total", Counter, "Rounds of the retention policy that failed"),
    ("belay_spans_made_total", Counter, "Spans that were made for export"),
    ("belay_spans_exported_total", Counter, "Spans that the collector accepted"),
    ("belay_build_info", Gauge, "Always 1, with the version as a label"),
    ("belay_project_info", Gauge, "1 for the version of the project that this node has"),
    ("belay_project_versions", Gauge, "Different versions of the project among the nodes that are up"),
];

/// Metrics that have series only on a node that has an alert channel or a trigger, or has found a loss.
#[rustfmt::skip]
const OPTIONAL: &[Metric] = &[
    ("belay_alerts_total", Counter, "Deliveries to an alert channel, by outcome"),
    ("belay_triggered_total", Counter, "Records and times that a trigger has dealt with, by outcome"),
    ("belay_published_total", Counter, "Records that publish steps have written"),
    ("belay_trigger_lag", Gauge, "Records of a trigger's topic that its workflow has not read"),
    ("belay_trigger_down", Gauge, "1 while a trigger cannot read its topic, or its latest time started no run"),
    ("belay_schedule_overdue_seconds", Gauge, "How long a schedule's next time has been due"),
    ("belay_schema_registry_down", Gauge, "1 while records on this node wait for the schema registry"),
    ("belay_last_loss_timestamp_seconds", Gauge, "When a topic was last found made again, or with records deleted unread"),
];

/// Lists Belay's metrics, and then those of its applications.
pub fn metrics(of_applications: &[Metric]) -> impl Iterator<Item = Metric> {
    CORE.iter().chain(OPTIONAL).chain(of_applications).copied()
}

/// Registers the help text of every metric. Call it once the recorder is installed.
pub fn describe(of_applications: &[Metric]) {
    for (name, kind, help) in metrics(of_applications) {
        match kind {
            Counter => describe_counter!(name, help),
            Gauge => describe_gauge!(name, help),
            Histogram(_) => describe_histogram!(name, help),
        }
    }
}

/// Adds a zero for each optional metric that a page lacks, so that "none" differs from a typo.
pub fn complete(page: &mut String, of_applications: &[Metric]) {
    for (name, kind, help) in OPTIONAL.iter().chain(of_applications) {
        if !page.contains(&format!("# TYPE {name} ")) {
            let kind = if matches!(kind, Counter) { "counter" } else { "gauge" };
            let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} 0\n");
        }
    }
}
