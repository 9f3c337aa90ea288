//! Finds errors in a workflow's graph, and in the names that it uses.

use std::collections::{BTreeSet, HashMap};

use belay_protocol::Code;
use belay_spec::expr::pointer_token;
use belay_spec::plan::{PUBLISH_AGENT, SpecError};
use belay_spec::suggest::choose_among;
use belay_spec::{Action, Contract, Join, SideEffect, State, Workflow};

use super::Library;

pub(super) fn check(workflow: &Workflow, library: &Library, errors: &mut Vec<SpecError>) {
    let before = errors.len();
    let names: BTreeSet<_> = workflow.states.iter().map(|state| state.name.as_str()).collect();
    require_state(&names, &workflow.initial_state, "/initial_state".into(), errors);
    for (index, state) in workflow.states.iter().enumerate() {
        let transitions = state.transitions.iter().map(|t| ("transitions", &t.target)).enumerate();
        let handlers = state.on_error.iter().map(|h| ("on_error", &h.target)).enumerate();
        for (nth, (list, target)) in transitions.chain(handlers) {
            require_state(&names, target, format!("/states/{index}/{list}/{nth}/target"), errors);
        }
    }
    // Paths are checked only if all targets exist, or valid states would look unreachable too.
    if errors.len() == before {
        check_paths(workflow, errors);
    }
    for (index, state) in workflow.states.iter().enumerate() {
        let at = format!("/states/{index}");
        check_state(state, &at, errors);
        if let Some(action) = &state.on_enter {
            check_action(action, &format!("{at}/on_enter"), library, errors);
            check_handlers(state, action, &at, library, errors);
        }
    }
}

fn require_state(names: &BTreeSet<&str>, name: &str, at: String, errors: &mut Vec<SpecError>) {
    if !names.contains(name) {
        errors.push(SpecError::new(
            at,
            format!("there is no state `{name}`"),
            choose_among(name, names.iter().copied()),
        ));
    }
}

fn targets(state: &State) -> impl Iterator<Item = &str> + Clone {
    // Nothing after a transition that always holds is ever taken.
    let always = state.transitions.iter().position(|transition| transition.cond.is_none());
    let live = state.transitions.iter().take(always.map_or(usize::MAX, |index| index + 1));
    let transitions = live.map(|transition| transition.target.as_str());
    transitions.chain(state.on_error.iter().map(|handler| handler.target.as_str()))
}

fn check_paths(workflow: &Workflow, errors: &mut Vec<SpecError>) {
    let states = &workflow.states;
    let edges = states.iter().flat_map(|state| targets(state).map(|to| (state.name.as_str(), to)));
    let reached = reachable_from([workflow.initial_state.as_str()], edges.clone());
    // A state with no way out is reported by itself, and not again for each one before it.
    let last = states.iter().filter(|state| state.end.is_some() || state.transitions.is_empty());
    let can_end =
        reachable_from(last.map(|it| it.name.as_str()), edges.map(|(from, to)| (to, from)));
    for (index, State { name, .. }) in states.iter().enumerate() {
        let at = format!("/states/{index}/name");
        if !reached.contains(name.as_str()) {
            let fix = "add a transition to it, or remove it";
            errors.push(SpecError::new(at, format!("state `{name}` cannot be reached"), fix));
        } else if !can_end.contains(name.as_str()) {
            let fix = "add a transition that leads to a state with `end`";
            errors.push(SpecError::new(at, format!("a run in state `{name}` can never end"), fix));
        }
    }
}

fn reachable_from<'w>(
    starts: impl IntoIterator<Item = &'w str>,
    edges: impl Iterator<Item = (&'w str, &'w str)>,
) -> BTreeSet<&'w str> {
    let mut next = HashMap::<_, Vec<_>>::new();
    edges.for_each(|(from, to)| next.entry(from).or_default().push(to));
    let mut reached = BTreeSet::new();
    let mut left = Vec::from_iter(starts);
    while let Some(state) = left.pop() {
        reached.insert(state);
        left.extend(next.remove(state).unwrap_or_default());
    }
    reached
}

fn check_state(state: &State, at: &str, errors: &mut Vec<SpecError>) {
    let mut report = |key: &str, cause: &str, fix: &str| {
        errors.push(SpecError::new(
            format!("{at}/{key}"),
            format!("state `{}` {cause}", state.name),
            fix,
        ));
    };
    if state.name.is_empty() {
        report("name", "has no name", "give it one");
    }
    match (state.end.is_some(), state.transitions.is_empty()) {
        (true, false) => {
            report("transitions", "ends the run, yet has transitions", "remove one or the other")
        }
        (false, true) => report("name", "has no way out", "add `transitions`, or `end`"),
        _ => {}
    }
    if state.output.is_some() && state.end.is_none() {
        report("output", "has an output but does not end the run", "move it to a state with `end`");
    }
    match &state.on_enter {
        None if !state.on_error.is_empty() => {
            report(
                "on_error",
                "has no action that could fail",
                "add `on_enter`, or remove `on_error`",
            );
        }
        Some(action) if action.optional => {
            report(
                "on_enter/optional",
                "has an optional action that is no branch",
                "use `on_error`",
            );
        }
        _ => {}
    }
}

fn check_action(action: &Action, at: &str, library: &Library, errors: &mut Vec<SpecError>) {
    if let Some(agent) = &action.call {
        library.contracts.require("contract", agent, format!("{at}/call"), errors);
    }
    // Only the action fixes the topic, which a model could otherwise choose.
    let tools = action.agent.iter().flat_map(|agent| &agent.tools);
    if action.call.iter().chain(tools).any(|name| name == PUBLISH_AGENT) {
        let cause = format!("`{PUBLISH_AGENT}` is Belay's own");
        errors.push(SpecError::new(at, cause, "use the action `publish`"));
    }
    if let Some(child) = &action.workflow {
        library.workflows.require("workflow", child, format!("{at}/workflow"), errors);
    }
    if let Some(agent) = &action.agent {
        super::agent::check(agent, &format!("{at}/agent"), library, errors);
    }
    if let Some(each) = &action.each {
        check_action(each, &format!("{at}/do"), library, errors);
    }
    let join = action.join.unwrap_or_default();
    for (name, branch) in action.parallel.iter().flatten() {
        let at = format!("{at}/parallel/{}", pointer_token(name));
        check_action(branch, &at, library, errors);
        let is_irreversible = |contract: &&Contract| contract.effect == SideEffect::Irreversible;
        if let Some(contract) = reachable(branch, library).iter().find(|c| is_irreversible(c))
            && join != Join::All
        {
            let cause =
                format!("`{}` is irreversible, and branch `{name}` may lose", contract.name);
            errors.push(SpecError::new(&at, cause, "call it in a state after the join"));
        }
        let has_rules = |agent: &String| {
            library
                .contracts
                .get(agent)
                .is_none_or(|contract| !contract.arbitration_rules.is_empty())
        };
        if join == Join::Best && !branch.call.as_ref().is_some_and(has_rules) {
            let fix = "call an agent whose contract has `arbitration_rules`";
            errors.push(SpecError::new(
                at,
                format!("`join: best` cannot score branch `{name}`"),
                fix,
            ));
        }
    }
}

/// Lists the contracts that an action can call directly, as tools, as fallbacks or through child
/// workflows.
fn reachable<'l>(action: &Action, library: &'l Library) -> Vec<&'l Contract> {
    let mut names = BTreeSet::new();
    for inner in action.tree() {
        let (contracts, workflows) = library.named_by(inner);
        names.extend(contracts.into_iter().map(str::to_owned));
        let children = workflows.into_iter().map(|child| library.definition(child));
        names.extend(children.flat_map(|child| child.contracts.into_keys()));
    }
    let named = names.iter().filter_map(|name| library.contracts.get(name));
    let with_fallbacks =
        named.flat_map(|contract| [&contract.name].into_iter().chain(&contract.fallback));
    with_fallbacks.filter_map(|name| library.contracts.get(name)).collect()
}

fn check_handlers(
    state: &State,
    action: &Action,
    at: &str,
    library: &Library,
    errors: &mut Vec<SpecError>,
) {
    let is_unread = |name: &String| library.contracts.get(name).is_none();
    if action.tree().iter().filter_map(|inner| inner.call.as_ref()).any(is_unread) {
        return;
    }
    let declared =
        reachable(action, library).into_iter().flat_map(|contract| &contract.error_codes);
    let all_codes = declared
        .map(|error| (error.code, error.name.as_str()))
        .chain(Code::all().map(|own| (own.0, own.1)));
    let known: Vec<_> =
        all_codes.flat_map(|(code, name)| [code.to_string(), name.to_owned()]).collect();
    for (nth, handler) in state.on_error.iter().enumerate() {
        for (index, code) in handler.codes.iter().enumerate().filter(|(_, c)| !known.contains(&c.0))
        {
            let names = known.iter().skip(1).step_by(2).map(String::as_str);
            errors.push(SpecError::new(
                format!("{at}/on_error/{nth}/codes/{index}"),
                format!("nothing in state `{}` gives error `{}`", state.name, code.0),
                format!("declare it in the contract, or {}", choose_among(&code.0, names)),
            ));
        }
    }
}
