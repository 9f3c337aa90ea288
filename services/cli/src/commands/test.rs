//! `belay test`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use belay_authoring::testing::{CaseResult, Suite, TransitionId};
use belay_node::project;
use belay_protocol::text::{count, printable};

use crate::global::Global;
use crate::output;

pub fn test(global: &Global, workflow: Option<&str>, cover_all: bool) -> Result<ExitCode> {
    let project = project::load(&global.node)?;
    workflow.map(|name| project.catalog.plan(name)).transpose()?;
    let Suite { mut results, mut untaken } = project::run_tests(&global.node.project, &project)?;
    results.retain(|result| workflow.is_none_or(|name| name == result.workflow));
    untaken.retain(|route| workflow.is_none_or(|name| name == route.workflow));
    ensure!(
        !results.is_empty(),
        "there are no test cases; write some in workflows/{}.test.yaml",
        workflow.unwrap_or("NAME")
    );

    let failed = results.iter().filter(|result| !result.failures.is_empty()).count();
    if global.json {
        results.iter().try_for_each(output::print_json)?;
        output::print_json(&serde_json::json!({"untaken": untaken}))?;
    } else {
        let lines = results.iter().map(describe_case).chain(untaken.iter().map(describe_route));
        lines.into_iter().try_for_each(|line| output::print(printable(&line)))?;
        let passed = results.len() - failed;
        let untaken = count(untaken.len(), "transition");
        output::print(format_args!("\n{passed} passed, {failed} failed; {untaken} not taken"))?;
    }
    Ok(if failed > 0 || (cover_all && !untaken.is_empty()) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn describe_case(CaseResult { workflow, case, file, line, failures }: &CaseResult) -> String {
    match failures.is_empty() {
        true => format!("ok         {workflow}: {case}"),
        false => format!(
            "FAILED     {workflow}: {case} ({file}:{line})\n             {}",
            failures.join("\n             ")
        ),
    }
}

fn describe_route(
    TransitionId { workflow, state, on_error, index, target }: &TransitionId,
) -> String {
    let list = if *on_error { "on_error" } else { "transition" };
    format!("not taken  {workflow}: {state} -> {target} ({list} {})", index + 1)
}
