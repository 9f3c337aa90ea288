//! Finds the mistakes in an `agent` action, and in the models that a project names.

use std::collections::BTreeSet;

use belay_spec::expr::pointer_token;
use belay_spec::plan::{OWN_TOOLS, SpecError};
use belay_spec::suggest::choose_among;
use belay_spec::{AgentAction, ToolLimit, Workflow, model_chain};

use super::Library;
use super::shape::{Shape, Types};

/// OpenAI refuses a longer name.
const MAX_TOOL_NAME_BYTES: usize = 64;

pub(super) fn check(agent: &AgentAction, at: &str, library: &Library, errors: &mut Vec<SpecError>) {
    require_model(&agent.model, format!("{at}/model"), library, errors);
    if agent.goal.trim().is_empty() {
        errors.push(SpecError::new(format!("{at}/goal"), "the goal is empty", "say what to do"));
    }
    let has_cost_budget = agent.budget.as_ref().is_some_and(|budget| !budget["cost"].is_null());
    let named = if has_cost_budget { models_used(agent, library) } else { BTreeSet::new() };
    let chains =
        library.models.iter().flat_map(|all| named.iter().flat_map(|name| model_chain(all, name)));
    for (name, _) in chains.filter(|(_, model)| !model.has_prices()) {
        errors.push(SpecError::new(
            format!("{at}/budget/cost"),
            format!("this budget would never be spent, as model `{name}` has no prices"),
            "give it `input_price` and `output_price` in belay.toml",
        ));
    }
    for (index, tool) in agent.tools.iter().enumerate() {
        if let Err((cause, fix)) = check_tool(tool, &agent.tools[..index], library) {
            errors.push(SpecError::new(format!("{at}/tools/{index}"), cause, fix));
        }
    }
    check_roles(agent, at, library, errors);
    check_thread(agent, at, library, errors);
}

fn check_thread(agent: &AgentAction, at: &str, library: &Library, errors: &mut Vec<SpecError>) {
    let Some(name) = &agent.thread else { return };
    if name.trim().is_empty() {
        let fix = "name the conversation, as with \"${input.customer}\"";
        errors.push(SpecError::new(format!("{at}/thread"), "the name of the thread is empty", fix));
    }
    // An agent holds its thread while its tools run, so a tool that waits for one can deadlock.
    for (index, tool) in agent.tools.iter().enumerate() {
        let definition = library.definition(tool);
        let actions = definition.workflows.values().flat_map(Workflow::actions);
        if actions.filter_map(|action| action.agent.as_ref()).any(|inner| inner.thread.is_some()) {
            errors.push(SpecError::new(
                format!("{at}/tools/{index}"),
                format!("tool `{tool}` has an agent with a thread, so runs could wait for each other for ever"),
                "remove `thread` from one of the two agents",
            ));
        }
    }
}

/// Lists the agent's own model, and those that its tools use.
fn models_used(agent: &AgentAction, library: &Library) -> BTreeSet<String> {
    let mut models = BTreeSet::from([agent.model.clone()]);
    let mut contracts = agent.tools.clone();
    for definition in agent.tools.iter().map(|tool| library.definition(tool)) {
        let actions = definition.workflows.values().flat_map(Workflow::actions);
        models.extend(actions.filter_map(|action| Some(action.agent.as_ref()?.model.clone())));
        contracts.extend(definition.contracts.into_keys());
    }
    let runners = contracts.iter().filter_map(|name| library.contracts.get(name)?.run.as_ref());
    models.extend(runners.filter_map(|run| Some(run.llm.as_ref()?.model.clone())));
    models
}

pub(super) fn require_model(
    name: &str,
    at: String,
    library: &Library,
    errors: &mut Vec<SpecError>,
) {
    if let Some(models) = library.models.filter(|models| !models.contains_key(name)) {
        let others = (!models.is_empty())
            .then(|| format!(", or {}", choose_among(name, models.keys().map(String::as_str))));
        let fix = format!("add [models.{name}] to belay.toml{}", others.unwrap_or_default());
        errors.push(SpecError::new(at, format!("there is no model `{name}`"), fix));
    }
}

fn check_tool(tool: &str, earlier: &[String], library: &Library) -> Result<(), (String, String)> {
    let fault = |cause: &str, fix: &str| Err((format!("tool `{tool}` {cause}"), fix.to_owned()));
    let contracts = &library.contracts.names;
    let workflows = &library.workflows.names;
    match (contracts.contains(tool), workflows.contains(tool)) {
        _ if OWN_TOOLS.contains(&tool)
            && (contracts.contains(tool) || workflows.contains(tool)) =>
        {
            fault("has the name of one that the agent is given by itself", "rename it")
        }
        _ if OWN_TOOLS.contains(&tool) => Ok(()),
        (false, false) => {
            let known = contracts.iter().chain(workflows).map(String::as_str);
            fault("is no contract, workflow or built-in", &choose_among(tool, known))
        }
        (true, true) => fault("is both a contract and a workflow", "rename one of them"),
        _ if earlier.iter().any(|other| other == tool) => fault("is listed twice", "keep one"),
        _ if library
            .contracts
            .get(tool)
            .is_some_and(|it| !Shape::of(&it.input_schema).types().overlaps(Types::OBJECT)) =>
        {
            fault("takes no object, and a model can give nothing else", "change its input_schema")
        }
        _ if tool.len() > MAX_TOOL_NAME_BYTES => {
            fault("has too long a name for a model", "keep to 64 characters")
        }
        _ => Ok(()),
    }
}

fn check_roles(agent: &AgentAction, at: &str, library: &Library, errors: &mut Vec<SpecError>) {
    let roles = || agent.roles.keys().map(String::as_str);
    match &agent.role {
        None if agent.roles.len() > 1 => {
            let fix = "add `role`, with a name or an expression";
            errors.push(SpecError::new(format!("{at}/roles"), "no role is chosen", fix));
        }
        Some(role)
            if agent.roles.is_empty() || !(role.contains("${") || roles().any(|r| r == role)) =>
        {
            let cause = format!("`{role}` is not among the `roles`");
            errors.push(SpecError::new(format!("{at}/role"), cause, choose_among(role, roles())));
        }
        _ => {}
    }
    let mut reachable: BTreeSet<_> = agent.tools.iter().cloned().collect();
    for definition in agent.tools.iter().map(|tool| library.definition(tool)) {
        reachable.extend(definition.contracts.into_keys().chain(definition.workflows.into_keys()));
    }
    // A limit with a misspelt name would limit nothing.
    for (role, (tool, limit)) in
        agent.roles.iter().flat_map(|(r, all)| all.iter().map(move |l| (r, l)))
    {
        let at = format!("{at}/roles/{}/{}", pointer_token(role), pointer_token(tool));
        if !reachable.contains(tool) {
            let fix = choose_among(tool, reachable.iter().map(String::as_str));
            let cause = format!("`{tool}` is not among the `tools`, nor called by one");
            errors.push(SpecError::new(&at, cause, fix));
        }
        let contract = library.contracts.get(tool).map(|contract| &contract.input_schema);
        let schema = contract.or(library.workflows.get(tool).and_then(|w| w.input_schema.as_ref()));
        let (ToolLimit::Arguments(arguments), Some(schema)) = (limit, schema) else { continue };
        for argument in arguments.keys() {
            if let Err(listed) = Shape::of(schema).field(argument) {
                let cause = format!("`{tool}` has no argument `{argument}`");
                let at = format!("{at}/{}", pointer_token(argument));
                errors.push(SpecError::new(at, cause, choose_among(argument, listed)));
            }
        }
    }
}
