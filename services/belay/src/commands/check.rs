//! `belay check`

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::Global;
use crate::output::{self, count};
use crate::project;

pub fn check(global: &Global) -> Result<ExitCode> {
    let project = match project::check(&project::read(&global.project)?) {
        Ok(project) => project,
        Err(mistakes) if global.json => {
            mistakes.0.iter().try_for_each(output::print_json)?;
            return Ok(crate::REFUSED.into());
        }
        Err(mistakes) => return Err(mistakes.into()),
    };
    if !global.json {
        let workflows = count(project.plans.len(), "workflow");
        let contracts = count(project.contracts.len(), "contract");
        output::print(format_args!("No mistakes in {workflows} and {contracts}."))?;
    }
    Ok(ExitCode::SUCCESS)
}
