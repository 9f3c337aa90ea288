//! `belay check`

use std::process::ExitCode;

use anyhow::Result;
use belay_node::project::{self, Mistakes, Project};
use belay_protocol::text::count;

use super::drift;
use crate::global::Global;
use crate::output;

pub async fn check(global: &Global, fix: bool) -> Result<ExitCode> {
    let project = match checked(global, fix).await? {
        Ok(project) => project,
        Err(mistakes) if global.json => {
            mistakes.0.iter().try_for_each(output::print_json)?;
            return Ok(crate::runtime::REFUSED.into());
        }
        Err(mistakes) => return Err(mistakes.into()),
    };
    if !global.json {
        let workflows = count(project.catalog.plans.len(), "workflow");
        let contracts = count(project.catalog.contracts.len(), "contract");
        output::print(format_args!("No mistakes in {workflows} and {contracts}."))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn checked(global: &Global, fix: bool) -> Result<Result<Project, Mistakes>> {
    let mut files = project::read(&global.node)?;
    // A workflow that already uses a new field must not keep that field out of its contract.
    files.definitions.workflows.clear();
    let drifted = match project::check(&files, &global.node) {
        Ok(agents) => drift::find(global, &files, &agents, fix).await?,
        Err(_) => Vec::new(),
    };
    Ok(match project::check(&project::read(&global.node)?, &global.node) {
        Ok(project) if drifted.is_empty() => Ok(project),
        Ok(_) => Err(Mistakes(drifted)),
        Err(Mistakes(others)) => Err(Mistakes([drifted, others].concat())),
    })
}
