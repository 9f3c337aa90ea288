//! Finds errors in a contract's `run`.

use belay_spec::expr::{Template, VARIABLES};
use belay_spec::plan::SpecError;
use belay_spec::suggest::choose_among;
use belay_spec::{Contract, Definition, Label, LlmRunner, McpRunner, Runner};

use super::addresses::{address_error, check_header_variables, unfilled, variable_error};
use super::builtin::is_workspace_tool;
use super::infer::TypeEnv;
use super::shape::Shape;
use super::{Library, agent};

pub(super) fn check(
    contract: &Contract,
    runner: &Runner,
    library: &Library,
    builtins: &[&str],
    errors: &mut Vec<SpecError>,
) {
    let Runner { command, builtin, http, llm, mcp, remote, env, .. } = runner;
    let kinds = [
        command.is_some(),
        builtin.is_some(),
        http.is_some(),
        llm.is_some(),
        mcp.is_some(),
        *remote,
    ];
    if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
        let fix = "give exactly one of command, builtin, http, llm, mcp and remote";
        errors.push(SpecError::new("/run", "it is not clear how the agent runs", fix));
    }
    if command.as_ref().is_some_and(Vec::is_empty) {
        errors.push(SpecError::new("/run/command", "the command is empty", "name a program"));
    }
    errors.extend(builtin.as_ref().and_then(|name| builtin_error(name, contract, builtins)));
    command.iter().for_each(|words| check_command(words, "/run/command", errors));
    http.iter().for_each(|http| super::http::check(http, contract, errors));
    mcp.iter().for_each(|mcp| check_mcp(mcp, errors));
    llm.iter().for_each(|llm| check_llm(llm, contract, library, errors));
    if *remote {
        check_remote(contract, runner, errors);
    }
    for (index, name) in env.iter().enumerate() {
        errors.extend(variable_error(name, format!("/run/env/{index}")));
    }
}

/// Records in a definition what a run's decisions need to know about the contract's `run`.
pub(super) fn pin(contract: &Contract, definition: &mut Definition) {
    let Some(runner) = &contract.run else { return };
    if runner.mcp.is_some() {
        definition.mcp_tools.insert(contract.name.clone());
    }
    if let Some(tool) = &runner.builtin
        && tool.starts_with("git_")
        && *tool != contract.name
    {
        definition.git_wrappers.insert(contract.name.clone(), tool.clone());
    }
}

fn builtin_error(name: &str, contract: &Contract, builtins: &[&str]) -> Option<SpecError> {
    let (cause, fix) = match is_workspace_tool(name) {
        true if contract.workspace => return None,
        true => (format!("`{name}` works in the run's workspace"), "add `workspace: true`".into()),
        false if builtins.contains(&name) => return None,
        false => {
            (format!("there is no built-in `{name}`"), choose_among(name, builtins.iter().copied()))
        }
    };
    Some(SpecError::new("/run/builtin", cause, fix))
}

/// Refuses the settings that only a process of Belay's own can be held to.
fn check_remote(contract: &Contract, runner: &Runner, errors: &mut Vec<SpecError>) {
    let has_limits = contract.resources.memory.is_some() || contract.resources.cpu.is_some();
    let settings = [
        ("/run/env", !runner.env.is_empty(), "set the variables where the worker runs"),
        ("/run/pool", runner.has_own_pool_size(), "give the worker `--pool` in its place"),
        ("/resources", has_limits, "limit the worker where it runs"),
    ];
    for (at, _, fix) in settings.into_iter().filter(|(_, is_given, _)| *is_given) {
        errors.push(SpecError::new(at, "this has no effect on a remote worker", fix));
    }
}

fn check_mcp(mcp: &McpRunner, errors: &mut Vec<SpecError>) {
    errors.extend(match (&mcp.url, mcp.command.is_empty()) {
        (Some(url), true) => address_error(url, "/run/mcp/url"),
        (None, false) => None,
        _ => Some(SpecError::new(
            "/run/mcp",
            "it needs one server",
            "give either `command` or `url`",
        )),
    });
    if mcp.tool.as_ref().is_some_and(|tool| tool.contains("${")) {
        let fix = "write a contract for each tool";
        errors.push(SpecError::new("/run/mcp/tool", unfilled("a tool's name"), fix));
    }
    check_command(&mcp.command, "/run/mcp/command", errors);
    check_header_variables(&mcp.headers_env, "/run/mcp", errors);
}

/// Refuses Belay's own variables in a command. A shell or the program may expand any other
/// `${NAME}`.
fn check_command(words: &[Label], at: &str, errors: &mut Vec<SpecError>) {
    let reads_a_variable = |expression: &str| {
        let name = expression.trim_start().split_once(['.', '[']).map(|(name, _)| name);
        name.is_some_and(|name| VARIABLES.contains(&name))
    };
    for (index, word) in words.iter().enumerate() {
        if word.0.split("${").skip(1).any(reads_a_variable) {
            let fix = "pass the value in the input, since one process serves many calls";
            errors.push(SpecError::new(format!("{at}/{index}"), unfilled("a command"), fix));
        }
    }
}

fn check_llm(llm: &LlmRunner, contract: &Contract, library: &Library, errors: &mut Vec<SpecError>) {
    const AT: &str = "/run/llm/prompt";
    if !llm.optional {
        agent::require_model(&llm.model, "/run/llm/model".into(), library, errors);
    }
    let prompt = Template::compile(&llm.prompt.as_str().into(), AT, &mut |at, cause| {
        errors.push(SpecError::new(at, cause, "correct the expression"));
    });
    let variables = vec![("input", Shape::of(&contract.input_schema))];
    TypeEnv { variables, present: Default::default() }.template(&prompt, AT, errors);
}
