//! Every route of the API. `schemas/openapi.yaml` describes them.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::{Query, Request};
use axum::middleware::Next;
use axum::routing::{MethodRouter, get, post};
use belay_node::{Error, Node};
use belay_protocol::text::one_line;
use belay_spec::suggest::choose_among;
use serde_json::Value;

use super::{Answered, project, reading, reply, steering, streams};

type Route = (&'static str, MethodRouter<Arc<Node>>);

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let text = include_str!("../../../schemas/openapi.yaml");
    let mut description: Value = serde_saphyr::from_str(text).expect("a test reads it");
    description["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    description
});

/// The names of all routes' query options.
static OPTIONS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let items = |value: &'static Value| value.as_object().into_iter().flat_map(|it| it.values());
    let operations = items(&DESCRIPTION["paths"]).flat_map(items);
    let parameters = operations.filter_map(|it| it["parameters"].as_array()).flatten();
    parameters.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str()).collect()
});

/// A mistyped filter would otherwise choose every run.
pub(super) async fn refuse_unknown_options(
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Answered {
    let Some((name, _)) = given.iter().find(|(name, _)| !OPTIONS.contains(name.as_str())) else {
        return Ok(next.run(request).await);
    };
    let choices = choose_among(name, OPTIONS.iter().copied());
    Err(Error::Unreadable(format!("there is no option `{}`; {choices}", one_line(name, 80))).into())
}

pub(super) fn router(routes: impl Iterator<Item = Route>, node: Arc<Node>) -> Router {
    routes.fold(Router::new(), |router, (path, route)| router.route(path, route)).with_state(node)
}

/// Those that the command line uses too.
pub(super) fn commands() -> impl Iterator<Item = Route> {
    [
        ("/v1/node", get(project::node)),
        ("/v1/reload", post(project::reload)),
        ("/v1/archive", post(project::archive)),
        ("/v1/verify", post(project::verify)),
        ("/v1/workflows/{workflow}", get(project::workflow)),
        ("/v1/workflows/{workflow}/runs", post(steering::start)),
        ("/v1/runs", get(reading::runs)),
        ("/v1/runs/{run}", get(reading::run)),
        ("/v1/runs/{run}/events", get(reading::events)),
        ("/v1/runs/{run}/events/{seq}", get(reading::at)),
        ("/v1/runs/{run}/steps/{state}", get(reading::visits)),
        ("/v1/runs/{run}/diff/{other}", get(reading::diff)),
        ("/v1/runs/{run}/resolve", post(steering::resolve)),
        ("/v1/runs/{run}/signals/{name}", post(steering::signal)),
        ("/v1/runs/{run}/cancel", post(steering::cancel)),
        ("/v1/runs/{run}/amend", post(steering::amend)),
        ("/v1/runs/{run}/fork", post(steering::fork)),
        ("/v1/replay", post(reading::replay)),
        ("/v1/export", get(reading::export)),
    ]
    .into_iter()
}

/// Not on the data folder's socket, whose owner would wait for a stream before it left.
pub(super) fn for_users(agents: MethodRouter<Arc<Node>>) -> impl Iterator<Item = Route> {
    [
        ("/openapi.json", get(async || reply(&*DESCRIPTION))),
        ("/v1/caller", get(project::caller)),
        ("/v1/nodes", get(project::nodes)),
        ("/v1/check", post(project::check)),
        ("/v1/test", post(project::test)),
        ("/v1/workflows", get(project::workflows)),
        ("/v1/workflows/{workflow}/graph", get(project::graph)),
        ("/v1/agents", agents),
        ("/v1/queues", get(reading::queues)),
        ("/v1/stream", get(streams::changes)),
        ("/v1/runs/{run}/story", get(reading::story)),
        ("/v1/runs/{run}/graph", get(reading::graph)),
        ("/v1/runs/{run}/stream", get(streams::events)),
    ]
    .into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_has_every_route_and_no_other() {
        let routes = commands().chain(for_users(MethodRouter::new())).map(|(path, _)| path);
        let served: BTreeSet<_> = routes.chain(["/metrics", "/healthz", "/readyz"]).collect();
        let described = DESCRIPTION["paths"].as_object().into_iter().flatten();
        assert_eq!(served, described.map(|(path, _)| path.as_str()).collect());
    }
}
