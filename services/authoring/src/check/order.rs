//! Finds errors in the keys by which a workflow's runs are found and ordered.

use belay_spec::check_name;
use belay_spec::expr::{Template, VARIABLES, pointer_token};
use belay_spec::plan::{CompiledWorkflow, SpecError};

use super::infer::TypeEnv;
use super::shape::Types;

const MAX_LABELS: usize = 32;
const OF_THE_RUN: [&str; 3] = ["input", "steps", "run"];

pub(super) fn check<'a>(
    workflow: &'a CompiledWorkflow,
    env: &TypeEnv<'a>,
    errors: &mut Vec<SpecError>,
) {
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
