//! Finds errors in what a contract says about its inner steps.

use std::collections::BTreeSet;

use belay_spec::plan::SpecError;
use belay_spec::{Contract, SideEffect};

use super::Library;

pub(super) fn check(contract: &Contract, library: &Library, errors: &mut Vec<SpecError>) {
    for (index, name) in contract.invokes.iter().enumerate() {
        let at = format!("/invokes/{index}");
        library.contracts.require("contract", name, at.clone(), errors);
        if leads_to(name, &contract.name, library) {
            let cause = format!("invoking `{name}` can lead back to `{}`", contract.name);
            let fix = "remove one link of the circle, or its calls could take every process and wait for each other";
            errors.push(SpecError::new(at, cause, fix));
        }
    }
    if contract.effect == SideEffect::Irreversible
        && (!contract.invokes.is_empty() || contract.budget.is_some())
    {
        let cause = "an irreversible call cannot be run again, so it can have no inner steps";
        let fix = "make the contract repeatable, and the steps with side effects irreversible";
        errors.push(SpecError::new("/effect", cause, fix));
    }
    if contract.budget.as_ref().and_then(|budget| budget.cost).is_some_and(|cost| cost <= 0.0) {
        let cause = "no model call could be made";
        errors.push(SpecError::new("/budget/cost", cause, "give a cost above zero"));
    }
    if contract.schemas_from_code && contract.run.as_ref().is_none_or(|run| run.command.is_none()) {
        let cause = "only an agent with `run.command` can be asked for its schemas";
        errors.push(SpecError::new("/schemas_from_code", cause, "remove this line"));
    }
}

/// Whether a call of `first` can come to a call of `wanted`, by invoking or by falling back.
fn leads_to(first: &str, wanted: &str, library: &Library) -> bool {
    let mut seen = BTreeSet::new();
    let mut names = vec![first];
    while let Some(name) = names.pop() {
        if let Some(contract) = library.contracts.get(name).filter(|_| seen.insert(name)) {
            names.extend(contract.invokes.iter().chain(&contract.fallback).map(String::as_str));
        }
    }
    seen.contains(wanted)
}
