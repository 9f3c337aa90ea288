//! The routes that list runs and look into them.

use std::sync::Arc;

use axum::extract::{Extension, Path, Query, State};
use belay_node::{Error, Export, Listed, MAX_PAGE, Node, Plans, Range, Views};
use belay_protocol::Json;
use belay_spec::Plan;
use belay_store::Filter;
use serde::{Deserialize, Serialize};

use super::body::Body;
use super::{Answered, Shared, aside, reply};

/// Marks a caller on the data folder's socket, who could as well read the store.
#[derive(Clone)]
pub(super) struct Local;

#[derive(Deserialize)]
pub(super) struct Part {
    after: Option<i64>,
    limit: Option<usize>,
    visit: Option<u32>,
    at: Option<i64>,
}

async fn read<T: Serialize>(
    node: &Node,
    work: impl FnOnce(&Views) -> Result<T, Error> + Send + 'static,
) -> Answered {
    let views = node.views().await.clone();
    aside(move || reply(work(&views)?)).await
}

pub(super) async fn runs(
    State(node): Shared,
    Query(filter): Query<Filter>,
    Query(range): Query<Range>,
    Query(how): Query<Listed>,
) -> Answered {
    read(&node, move |views| views.runs(&filter, &range, &how)).await
}

pub(super) async fn queues(State(node): Shared) -> Answered {
    read(&node, Views::queues).await
}

pub(super) async fn run(State(node): Shared, Path(run): Path<String>) -> Answered {
    read(&node, move |views| views.run(&run)).await
}

pub(super) async fn events(
    State(node): Shared,
    Path(run): Path<String>,
    Query(part): Query<Part>,
) -> Answered {
    let after = part.after.unwrap_or(0);
    let limit = part.limit.unwrap_or(MAX_PAGE);
    read(&node, move |views| views.events(&run, after, limit)).await
}

pub(super) async fn story(
    State(node): Shared,
    Path(run): Path<String>,
    Query(part): Query<Part>,
) -> Answered {
    read(&node, move |views| views.story(&run, part.at)).await
}

pub(super) async fn graph(State(node): Shared, Path(run): Path<String>) -> Answered {
    read(&node, move |views| Ok(views.graph(&run)?.drawing())).await
}

pub(super) async fn visits(
    State(node): Shared,
    Path((run, state)): Path<(String, String)>,
    Query(part): Query<Part>,
) -> Answered {
    read(&node, move |views| views.visits(&run, &state, part.visit)).await
}

pub(super) async fn at(State(node): Shared, Path((run, seq)): Path<(String, i64)>) -> Answered {
    read(&node, move |views| views.at(&run, seq)).await
}

pub(super) async fn diff(
    State(node): Shared,
    Path((run, other)): Path<(String, String)>,
) -> Answered {
    read(&node, move |views| views.diff(&run, &other)).await
}

pub(super) async fn export(
    State(node): Shared,
    Query(filter): Query<Filter>,
    Query(range): Query<Range>,
    Query(what): Query<Export>,
) -> Answered {
    read(&node, move |views| views.export(&filter, &range, &what)).await
}

/// A local caller sends the definitions of its own project. Nobody else may, since an expression
/// could take a sensitive value apart and show the pieces as a difference.
pub(super) async fn replay(
    State(node): Shared,
    local: Option<Extension<Local>>,
    Query(filter): Query<Filter>,
    Query(range): Query<Range>,
    body: Body,
) -> Answered {
    let today = match local {
        Some(_) => plans_in(body.json()?).map_err(Error::Unreadable)?,
        None => node.todays_plans().await?,
    };
    read(&node, move |views| views.replay(&filter, &range, &today)).await
}

fn plans_in(definitions: Vec<Json>) -> Result<Plans, String> {
    let plans = definitions.into_iter().map(|it| Plan::load(it).map_err(|error| error.to_string()));
    plans.map(|plan| plan.map(|plan| (plan.workflow().to_owned(), Arc::new(plan)))).collect()
}
