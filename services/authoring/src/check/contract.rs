//! Finds errors within a contract, and between it and the contracts that it names.

use belay_protocol::Code;
use belay_spec::plan::{PUBLISH_AGENT, SpecError};
use belay_spec::suggest::{Advice, choose_among};
use belay_spec::{ArbitrationRule, Contract, RuleType, SideEffect};
use serde_json::Value;

use super::Library;
use super::compatibility::mismatches;
use super::shape::Shape;

/// The smallest CPU limit. A lower one would leave an agent stopped for seconds at a time.
const LEAST_CPU: f64 = 0.01;

pub(super) fn check(
    contract: &Contract,
    library: &Library,
    builtins: &[&str],
    errors: &mut Vec<SpecError>,
) {
    if let Some(runner) = &contract.run {
        super::runner::check(contract, runner, library, builtins, errors);
    }
    if contract.resources.cpu.is_some_and(|cores| cores < LEAST_CPU) {
        let fix = format!("give at least {LEAST_CPU} of a core");
        errors.push(SpecError::new("/resources/cpu", "no agent can run on so little", fix));
    }
    if contract.timeout.ms == 0 {
        errors.push(SpecError::new(
            "/timeout",
            "every call would time out",
            "give a time above zero",
        ));
    }
    super::order::check_rate_limit(contract, library, errors);
    // Only the action fixes the topic, which an agent could otherwise choose.
    let mut named = contract.invokes.iter().chain(&contract.fallback).chain(&contract.compensate);
    if named.any(|name| name == PUBLISH_AGENT) {
        let cause = format!("`{PUBLISH_AGENT}` is Belay's own");
        errors.push(SpecError::new("/name", cause, "use the action `publish` in a workflow"));
    }
    check_codes(contract, errors);
    check_effect(contract, library, errors);
    check_fallbacks(contract, library, errors);
    super::inner::check(contract, library, errors);
    for (index, rule) in contract.arbitration_rules.iter().enumerate() {
        if let Err(Advice { cause, fix }) = check_rule(rule, &contract.output_schema) {
            errors.push(SpecError::new(format!("/arbitration_rules/{index}"), cause, fix));
        }
    }
}

fn check_codes(contract: &Contract, errors: &mut Vec<SpecError>) {
    for (index, error) in contract.error_codes.iter().enumerate() {
        let at = format!("/error_codes/{index}");
        let code = error.code;
        if code >= Code::FIRST {
            let fix = format!("choose a code below {}", Code::FIRST);
            errors.push(SpecError::new(at, format!("code {code} is one of Belay's own"), fix));
        } else if contract.error_codes[..index].iter().any(|earlier| earlier.code == code) {
            errors.push(SpecError::new(at, format!("code {code} is declared twice"), "keep one"));
        }
    }
}

fn check_effect(contract: &Contract, library: &Library, errors: &mut Vec<SpecError>) {
    match (&contract.compensate, contract.effect) {
        (Some(name), SideEffect::Reversible) => {
            library.contracts.require("contract", name, "/compensate".into(), errors);
            let given = Shape::Object(vec![
                ("input", Shape::of(&contract.input_schema)),
                ("output", Shape::Any),
                ("key", Shape::STRING),
            ]);
            let compensator = library.contracts.get(name);
            for mismatch in compensator.iter().flat_map(|c| mismatches(&given, &c.input_schema)) {
                let cause =
                    format!("`{name}` cannot take {{input, output, key}}: {}", mismatch.cause);
                errors.push(SpecError::new("/compensate", cause, "correct its input_schema"));
            }
        }
        (None, SideEffect::Reversible) => {
            let fix = "name the agent that undoes it in `compensate`";
            errors.push(SpecError::new(
                "/effect",
                "a reversible agent has no way to be undone",
                fix,
            ));
        }
        (Some(_), _) => {
            let cause = "`compensate` would never be called";
            errors.push(SpecError::new(
                "/compensate",
                cause,
                "add `effect: reversible`, or remove it",
            ));
        }
        (None, _) => {}
    }
    if contract.stale_ok.is_some() && contract.effect != SideEffect::Repeatable {
        let cause = "`stale_ok` would report a side effect that never happened";
        errors.push(SpecError::new("/stale_ok", cause, "use it only with a repeatable agent"));
    }
    let shares_a_process = contract.run.as_ref().is_some_and(|run| run.concurrency.get() > 1);
    if contract.effect == SideEffect::Irreversible && shares_a_process {
        let cause =
            "with `concurrency` above 1, one timeout would leave other irreversible calls in doubt";
        errors.push(SpecError::new("/run/concurrency", cause, "raise `pool` in its place"));
    }
}

fn check_fallbacks(contract: &Contract, library: &Library, errors: &mut Vec<SpecError>) {
    for (index, name) in contract.fallback.iter().enumerate() {
        let at = format!("/fallback/{index}");
        library.contracts.require("contract", name, at.clone(), errors);
        let Some(fallback) = library.contracts.get(name) else { continue };
        if *name == contract.name || contract.fallback[..index].contains(name) {
            let fix = "remove it, and raise its max_retries";
            errors.push(SpecError::new(&at, format!("`{name}` would be tried twice"), fix));
        }
        if fallback.effect != contract.effect {
            let cause = format!("fallback `{name}` has another `effect` than `{}`", contract.name);
            errors.push(SpecError::new(&at, cause, "give both the same effect"));
        }
        for (side, given, wanted) in [
            ("input", &contract.input_schema, &fallback.input_schema),
            ("output", &fallback.output_schema, &contract.output_schema),
        ] {
            for mismatch in mismatches(&Shape::of(given), wanted) {
                let cause =
                    format!("fallback `{name}` cannot stand in: in the {side}, {}", mismatch.cause);
                errors.push(SpecError::new(
                    &at,
                    cause,
                    format!("make the two {side} schemas agree"),
                ));
            }
        }
    }
}

fn check_rule(rule: &ArbitrationRule, output_schema: &Value) -> Result<(), Advice> {
    let name = &rule.name;
    let report = |cause: &str, fix: &str| Err(Advice::new(format!("rule `{name}` {cause}"), fix));
    if let Err(listed) = Shape::of(output_schema).field(name) {
        return report("names no field of the output", &choose_among(name, listed));
    }
    let unmapped = rule.choices.iter().find(|choice| !rule.mapping.contains_key(*choice));
    match (rule.kind, rule.min.zip(rule.max), unmapped) {
        _ if rule.weight < 0.0 => report("has a negative weight", "use `prefer: lower`"),
        (RuleType::String, ..) if rule.mapping.is_empty() => {
            report("cannot score text without a `mapping`", "give each value a score from 0 to 1")
        }
        (_, _, Some(choice)) => {
            report(&format!("has no score for `{choice}`"), "add it to `mapping`")
        }
        (_, Some((min, max)), _) if min >= max => {
            report("has an empty range", "put `min` below `max`")
        }
        _ => Ok(()),
    }
}
