//! Every route of the API, with its id and its summary in the OpenAPI document.

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use aide::openapi::OpenApi;
use aide::transform::TransformOperation;
use axum::Router;
use belay_node::{Metrics, Node};

use super::openapi::{self, Document};
use super::{bulk, control, erasure, monitoring, pace, project, redo, runs, streams, workers};

/// Routes that are answered by a node, with their descriptions.
pub type Routes = ApiRouter<Arc<Node>>;

/// The routes of the TCP port, and the document that describes them.
pub(super) struct Public {
    pub api: Router<Arc<Node>>,
    pub monitoring: Router<Metrics>,
    pub document: Document,
}

/// Builds the routes of the TCP port, with those that each application adds under its name.
pub(super) fn public(added: impl Iterator<Item = (&'static str, fn() -> Routes)>) -> Public {
    let mut description = OpenApi::default();
    let api = openapi::describe(&mut description, || {
        let own = shared().merge(port_only()).merge(for_workers());
        added.fold(own, |all, (name, routes)| all.nest(&format!("/v1/{name}"), routes()))
    });
    let monitoring = openapi::describe(&mut description, monitoring);
    Public { api, monitoring, document: Document::new(&description) }
}

/// Lists routes as `METHOD PATH => HANDLER, ID, TEXT;`. The text's first line is the summary.
macro_rules! routes {
    ($($method:ident $path:literal => $handler:path, $id:literal, $text:literal;)*) => {
        ApiRouter::new()$(.api_route($path, routes!(@$method)($handler, |it| named(it, $id, $text))))*
    };
    (@GET) => { get_with };
    (@POST) => { post_with };
}

fn named<'a>(operation: TransformOperation<'a>, id: &str, text: &str) -> TransformOperation<'a> {
    match text.split_once('\n') {
        Some((summary, more)) => operation.id(id).summary(summary).description(more),
        None => operation.id(id).summary(text),
    }
}

/// The routes that the command line uses, which are on the data folder's socket too.
pub(super) fn shared() -> Routes {
    routes! {
        POST "/v1/workflows/{workflow}/runs" => control::start, "start",
            "Start a run, as `submit` does, or with `wait` as `run` does\n\
             An input with a known id and the same content is the same run.";
        POST "/v1/runs/{run}/resolve" => control::resolve, "resolve",
            "Answer what a run waits for";
        POST "/v1/runs/{run}/signals/{name}" => control::signal, "signal",
            "Send a signal\n\
             The body is the signal's value. A signal that is sent early is kept.";
        POST "/v1/runs/{run}/cancel" => control::cancel, "cancel",
            "Stop a run, and undo what can be undone\n\
             With `wait`, the answer's `not_undone` lists the side effects that remain.";
        POST "/v1/runs/{run}/amend" => control::amend, "amend",
            "Change the input of a run that has not ended\n\
             The body is a JSON merge patch.";
        POST "/v1/runs/{run}/fork" => control::fork, "fork",
            "Start a new run from this one, under the server's files";

        POST "/v1/resolve" => bulk::resolve, "resolveMany",
            "Answer the requests that fit, in one page of the runs that a filter chooses\n\
             It needs `dry_run` or `yes`. With an idempotency key, a page is safe to send again.";
        POST "/v1/signals/{name}" => bulk::signal, "signalMany",
            "Send a signal to one page of the live runs that a filter chooses\n\
             It needs `dry_run` or `yes`. With an idempotency key, a page is safe to send again.";
        POST "/v1/cancel" => bulk::cancel, "cancelMany",
            "Cancel one page of the live runs that a filter chooses\n\
             It needs `dry_run` or `yes`.";

        GET "/v1/runs" => runs::list, "runs", "List runs, up to 500 a page";
        GET "/v1/runs/{run}" => runs::show, "show", "One run, and what it waits for";
        GET "/v1/runs/{run}/events" => runs::events, "events",
            "A run's history, up to 500 events a page";
        GET "/v1/runs/{run}/stream" => streams::events, "streamEvents",
            "One run's history, and then each new event\n\
             Each message is an event, with its `seq` as the id. The stream closes with `end` \
             once the run has ended, or with `failure`.";
        GET "/v1/runs/{run}/events/{seq}" => runs::at, "showAt",
            "The run as it stood after an event, as `show --at`";
        GET "/v1/runs/{run}/steps/{state}" => runs::visits, "showStep",
            "The latest 100 visits to a state in full, as `show --step`";
        GET "/v1/runs/{run}/diff/{other}" => runs::diff, "diff",
            "Where two runs differ, in up to 1,000 places";
        POST "/v1/replay" => runs::replay, "replay",
            "Decide recorded runs again under the server's files, calling nothing\n\
             A page has a line for each of up to 4,096 runs.";
        GET "/v1/export" => runs::export, "export",
            "Finished steps, or models' conversations\n\
             A page has the lines of up to 4,096 runs.";

        GET "/v1/redo/preview" => redo::preview, "previewRedo",
            "List the runs that a redo would fork, with its calls and their cost, calling nothing\n\
             A page covers up to 4,096 runs.";
        POST "/v1/redo/jobs" => redo::start, "redo",
            "Start a job that forks each of those runs under the server's files\n\
             An unfinished job with the same options is resumed in its place. The job's runs have \
             the label `belay.redo`, with its id as the value.";
        GET "/v1/redo/jobs" => redo::jobs, "redoJobs", "The redo jobs, newest first";
        GET "/v1/redo/jobs/{job}" => redo::job, "redoJob", "One redo job, with its progress";
        POST "/v1/redo/jobs/{job}/stop" => redo::set_running::<false>, "stopRedo",
            "Have a job fork no more runs\n\
             The runs that it has started go on.";
        POST "/v1/redo/jobs/{job}/resume" => redo::set_running::<true>, "resumeRedo",
            "Let a job go on from where it stopped, under the server's files";

        GET "/v1/workflows/{workflow}" => project::workflow, "workflow", "One workflow";
        POST "/v1/workflows/{workflow}/pause" => pace::set_workflow::<true>, "pauseWorkflow",
            "Hold a workflow's new runs\n\
             They are accepted, and have the status `queued`. Runs that have begun go on.";
        POST "/v1/workflows/{workflow}/resume" => pace::set_workflow::<false>, "resumeWorkflow",
            "Let a paused workflow's runs begin";
        POST "/v1/agents/{agent}/pause" => pace::set_agent::<true>, "pauseAgent",
            "Hold an agent's new calls\n\
             Waiting uses no retry and no timeout. Calls that workers already have go on.";
        POST "/v1/agents/{agent}/resume" => pace::set_agent::<false>, "resumeAgent",
            "Let a paused agent's calls go";
        GET "/v1/pace" => pace::list, "pace", "The pauses, the rate limits and the depth of each queue";
        POST "/v1/erasures" => erasure::erase, "erase",
            "Erase all that is kept of a subject, for good\n\
             Its live runs are cancelled first. The answer comes once the erasure is `done`, is \
             held up, or has taken 90 s. It goes on by itself in each case.";
        POST "/v1/erasures/preview" => erasure::preview, "previewErasure",
            "The runs that erasing a subject would cut to summaries, up to 500 a page";
        GET "/v1/erasures" => erasure::list, "erasures", "Who has erased a subject and when, latest first";
        GET "/v1/node" => project::node, "node", "This process, and its log";
        POST "/v1/reload" => project::reload, "reload",
            "With the embedded log, read the project's files again now";
        POST "/v1/verify" => project::verify, "verify",
            "Rebuild every run from the log, and compare it with this node's store";
        POST "/v1/archive" => project::archive, "archive",
            "Move old runs now, as the retention policy says";
    }
}

/// The routes that are not on the socket, whose owner would wait for a stream before it left.
fn port_only() -> Routes {
    routes! {
        GET "/v1/runs/{run}/story" => runs::story, "story",
            "A whole run, with its steps as a tree and the answers that each request takes\n\
             It keeps the latest 400 steps of each level, and counts the others in `left_out`. \
             A value over 512 KiB, or past 8 MiB in all, is null and is named in `too_large`.";
        GET "/v1/runs/{run}/not-undone" => runs::not_undone, "notUndone",
            "The side effects of a run that have not been undone, oldest first";
        GET "/v1/runs/{run}/effects" => runs::effects, "effects",
            "What is undone, what will be and what will not\n\
             With `cancel` or `answer`, it tells what that command would lead to, and changes \
             nothing.";
        GET "/v1/runs/{run}/threads/{seq}" => runs::thread, "thread",
            "The thread of the `agent` step with this `seq`, as the thread is now";
        GET "/v1/threads" => runs::threads, "threads",
            "The threads that have a conversation, latest first, up to 50 a page";
        GET "/v1/runs/{run}/graph" => runs::graph, "runGraph",
            "The workflow as it was when the run started";
        GET "/v1/queues" => runs::queues, "queues",
            "The runs that wait, counted by state and cause\n\
             Counting stops at 10,000 runs in a group.";

        GET "/v1/stream" => streams::changes, "streamChanges",
            "Changes to all runs, from now on\n\
             A `change` event has `run_id`, `status`, `state`, `seq` and `updated_at_ms`. A run \
             that moves several times in 100 ms is reported once. After a `missed` event or a new \
             connection, read the runs again.";

        GET "/v1/workflows" => project::workflows, "workflows", "The project's workflows";
        GET "/v1/workflows/{workflow}/graph" => project::graph, "graph",
            "Draw a workflow\n\
             In a graph of over 400 edges, the JSON has no `points`.";
        GET "/v1/agents" => project::agents, "agents",
            "The project's agents, with their contracts and health";
        GET "/v1/triggers" => project::triggers, "triggers",
            "The project's topic triggers and schedules, with how far each has come";
        POST "/v1/check" => project::check, "check", "Find the mistakes in the server's files";
        POST "/v1/test" => project::test, "test",
            "Run the workflows' own test cases, with mocked agents";
        GET "/v1/nodes" => project::nodes, "nodes",
            "The nodes that are up, oldest first, each with the version of its project";
        GET "/v1/caller" => project::caller, "caller", "Whose token this is";
        GET "/openapi.json" => openapi::document, "openapi", "This document";
    }
}

/// The routes that only a worker's token opens.
fn for_workers() -> Routes {
    routes! {
        POST "/v1/workers" => workers::connect, "connectWorker",
            "Connect one process of a remote agent\n\
             The other routes of workers answer 410 once the connection has ended, and 421 if \
             another node has it.";
        POST "/v1/workers/{connection}/input" => workers::input, "workerInput",
            "Renew the lease, and wait up to a second for the process's standard input";
        POST "/v1/workers/{connection}/output" => workers::output, "workerOutput",
            "Send up to 1 MiB of what the process has printed\n\
             Each line of its standard error has `2>` before it.";
        POST "/v1/workers/{connection}/exit" => workers::exit, "workerExit",
            "Report that the process is gone";
    }
}

fn monitoring() -> ApiRouter<Metrics> {
    routes! {
        GET "/metrics" => monitoring::metrics, "metrics", "Metrics for Prometheus";
        GET "/healthz" => monitoring::health, "health", "The process is up";
        GET "/readyz" => monitoring::readiness, "readiness",
            "The node has caught up with the log, and can work";
    }
}

#[cfg(test)]
mod tests {
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;
    use crate::{ApiResult, Query, reply};

    #[test]
    fn the_repositorys_document_is_that_of_the_handlers() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../schemas/openapi.yaml");
        let advice = "run `UPDATE_SCHEMAS=1 cargo test --workspace --lib document`";
        let yaml = serde_saphyr::to_string(&public([].into_iter()).document.json).unwrap();
        let generated =
            format!("# Generated from the server's handlers. To update it, {advice}.\n{yaml}");
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        let kept = std::fs::read_to_string(path).unwrap();
        assert!(kept == generated, "schemas/openapi.yaml is out of date; {advice}");
    }

    #[test]
    fn every_route_in_the_document_has_a_row_in_the_policy() {
        let document = public([].into_iter()).document.json;
        let paths = document["paths"].as_object().unwrap().iter();
        for (path, methods) in paths.filter(|(path, _)| !crate::gate::PROBES.contains(&&***path)) {
            for method in methods.as_object().unwrap().keys().map(|it| it.to_uppercase()) {
                assert!(
                    crate::policy::is_listed(&method, path),
                    "add {method} {path} to policy.rs"
                );
            }
        }
    }

    #[test]
    fn an_applications_routes_types_and_options_join_the_document() {
        #[derive(Deserialize, JsonSchema)]
        struct Options {
            shelf: Option<u32>,
        }
        #[derive(Serialize, JsonSchema)]
        struct Stock {
            shelf: Option<u32>,
        }
        async fn stock(Query(Options { shelf }): Query<Options>) -> ApiResult<Stock> {
            reply(Stock { shelf })
        }
        let routes: fn() -> Routes = || routes! { GET "/stock" => stock, "stock", "What is left"; };

        let Document { json, options } = public([("shop", routes)].into_iter()).document;
        let operation = &json["paths"]["/v1/shop/stock"]["get"];
        assert!(options.contains("shelf") && operation["parameters"][0]["required"] != true);
        let reply = &operation["responses"]["200"]["content"]["application/json"]["schema"];
        assert_eq!(reply["$ref"], "#/components/schemas/Stock");
        assert_eq!(json["components"]["schemas"]["Stock"]["required"], json!(["shelf"]));
        assert_eq!(operation["responses"]["default"]["$ref"], "#/components/responses/Problem");
    }
}
