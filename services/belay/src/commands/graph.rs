//! `belay graph`

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use crate::cli::{Global, GraphFormat};
use crate::graph::Graph;
use crate::{output, project};

pub fn graph(global: &Global, name: &str, format: GraphFormat) -> Result<ExitCode> {
    let project = project::load(&global.project)?;
    project::plan(&project, name).map_err(|cause| anyhow!(cause))?;
    let graph = Graph::of(&project.workflows[name]);
    match global.json {
        true => output::print_json(&graph.drawing()),
        false => output::print(graph.text(format)),
    }?;
    Ok(ExitCode::SUCCESS)
}
