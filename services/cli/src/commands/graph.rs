//! `belay graph`

use std::process::ExitCode;

use anyhow::Result;
use belay_authoring::graph::{Graph, GraphFormat};
use belay_node::project;

use crate::global::Global;
use crate::output;

pub fn graph(global: &Global, name: &str, format: GraphFormat) -> Result<ExitCode> {
    let project = project::load(&global.node)?;
    project.catalog.plan(name)?;
    let graph = Graph::of(&project.catalog.workflows[name]);
    match global.json {
        true => output::print_json(&graph.drawing()),
        false => output::print(graph.text(format)),
    }?;
    Ok(ExitCode::SUCCESS)
}
