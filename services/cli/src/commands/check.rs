//! `belay check`

use std::process::ExitCode;

use anyhow::Result;
use belay_node::project;
use belay_protocol::text::count;

use crate::global::Global;
use crate::output;

pub fn check(global: &Global) -> Result<ExitCode> {
    let project = match project::check(&project::read(&global.node)?, &global.node) {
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
