//! Finds errors in the keys by which runs are found, ordered and paced.

use belay_core::order::PRIORITIES;
use belay_spec::expr::{Template, VARIABLES, pointer_token};
use belay_spec::plan::{CompiledWorkflow, SpecError};
use belay_spec::{Contract, Rate, check_name};

use super::Library;
use super::infer::TypeEnv;
use super::shape::Types;

const MAX_LABELS: usize = 32;
const OF_THE_RUN: [&str; 3] = ["input", "steps", "run"];

pub(super) fn check<'a>(
    workflow: &'a CompiledWorkflow,
    env: &TypeEnv<'a>,
    errors: &mut Vec<SpecError>,
) {
    for (name, template) in [("key", &workflow.key), ("subject", &workflow.subject)] {
        let at = format!("/{name}");
        template.iter().for_each(|it| check_scalar(it, &at, &["input"], env, errors));
        if let Some(Template::Literal(serde_json::Value::String(text))) = template
            && text.starts_with("input.")
        {
            let cause = format!("this is plain text, so every run would have the same {name}");
            errors.push(SpecError::new(at, cause, format!("write it as \"${{{text}}}\"")));
        }
    }
    workflow.priority.iter().for_each(|priority| check_priority(priority, env, errors));
    if workflow.labels.len() > MAX_LABELS {
        let cause = format!("a workflow may have {MAX_LABELS} labels");
        errors.push(SpecError::new("/labels", cause, "keep those that runs are searched by"));
    }
    for (name, label) in &workflow.labels {
        let at = format!("/labels/{}", pointer_token(name));
        errors.extend(check_name(name).err().map(|cause| SpecError::new(&at, cause, "rename it")));
        check_scalar(label, &at, &OF_THE_RUN, env, errors);
    }
}

/// Contracts that share a limit must agree on its rate.
pub(super) fn check_rate_limit(
    contract: &Contract,
    library: &Library,
    errors: &mut Vec<SpecError>,
) {
    let Some((name, rate)) = contract.rate() else { return };
    let mut earlier = library.contracts.files.range(..contract.name.clone());
    let differing = earlier.find_map(|(_, (_, other))| {
        let differs =
            |(it, its): &(&str, &Rate)| *it == name && its.interval_us != rate.interval_us;
        other.rate().filter(differs).map(|(_, its)| (&other.name, &its.text))
    });
    if let Some((other, its)) = differing {
        let cause = format!("`{other}` gives the limit `{name}` another rate, {its}");
        errors.push(SpecError::new(
            "/rate_limit",
            cause,
            "give both one rate, or each its own name",
        ));
    }
}

fn check_priority<'a>(priority: &'a Template, env: &TypeEnv<'a>, errors: &mut Vec<SpecError>) {
    let fits = match priority {
        Template::Literal(value) => {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            text.parse().is_ok_and(|number| PRIORITIES.contains(&number))
        }
        _ => {
            let types = types_of(priority, "/priority", &["input", "steps"], env, errors);
            types.overlaps(Types::NUMBER.or(Types::STRING))
        }
    };
    if !fits {
        let fix = "give a whole number from 1, which goes first, to 9";
        errors.push(SpecError::new("/priority", "this is not a priority", fix));
    }
}

fn check_scalar<'a>(
    template: &'a Template,
    at: &str,
    readable: &[&str],
    env: &TypeEnv<'a>,
    errors: &mut Vec<SpecError>,
) {
    let types = types_of(template, at, readable, env, errors);
    if !types.overlaps(Types::STRING.or(Types::NUMBER).or(Types::BOOLEAN)) {
        let cause = format!("this value is of type {}", types.describe());
        errors.push(SpecError::new(at, cause, "give text, a number, or true or false"));
    }
}

/// Infers a template's types, and reports it if it reads a variable that is not `readable`.
fn types_of<'a>(
    template: &'a Template,
    at: &str,
    readable: &[&str],
    env: &TypeEnv<'a>,
    errors: &mut Vec<SpecError>,
) -> Types {
    let expressions = template.expressions(at);
    let mut reads = expressions.iter().flat_map(|(_, it)| it.reads()).map(|(name, _)| name);
    match reads.find(|name| VARIABLES.contains(name) && !readable.contains(name)) {
        Some(name) => {
            let fix = format!("read only `{}`", readable.join("`, `"));
            errors.push(SpecError::new(at, format!("`{name}` is not known here"), fix));
            Types::ANY
        }
        None => env.template(template, at, errors).types(),
    }
}
