//! Finds errors in `sensitive`. A pointer that marks nothing would silently let a secret through.

use belay_protocol::Json;
use belay_spec::plan::{CompiledWorkflow, SpecError};
use belay_spec::suggest::{Advice, choose_among};
use belay_spec::{Contract, Workflow};
use serde_json::Value;

use super::shape::Shape;

pub(super) fn check_contract(contract: &Contract, errors: &mut Vec<SpecError>) {
    check(&contract.sensitive, errors, |field| {
        let lacking = |schema: &Value| Some(Shape::of(schema).field(field).err()?.join("\n"));
        let listed = lacking(&contract.input_schema)? + "\n" + &lacking(&contract.output_schema)?;
        let cause = format!("neither the input nor the output has a field `{field}`");
        Some(Advice::new(cause, choose_among(field, listed.lines())))
    });
}

pub(super) fn check_workflow(
    workflow: &Workflow,
    compiled: &CompiledWorkflow,
    errors: &mut Vec<SpecError>,
) {
    check(&workflow.sensitive, errors, |field| {
        if field == "id" {
            let cause = "`id` becomes the run's id, which is shown everywhere";
            return Some(Advice::new(cause, "put the secret in another field"));
        }
        let listed = workflow.input_schema.iter().flat_map(|schema| Shape::of(schema).listed());
        let meant = belay_spec::suggest::typo_of(field, listed.chain(compiled.input_fields()))?;
        // A name that the workflow writes as a key may be a field of the output or of a signal.
        let is_a_key = Json::of(&workflow.states).text().contains(&format!("\"{field}\":"));
        let cause = format!("the workflow names no field `{field}`");
        (!is_a_key).then(|| Advice::new(cause, format!("did you mean `{meant}`?")))
    });
}

/// Checks each pointer. `check_field` gives the cause and the fix if a pointer's first field is
/// wrong.
fn check(
    pointers: &[String],
    errors: &mut Vec<SpecError>,
    check_field: impl Fn(&str) -> Option<Advice>,
) {
    for (index, pointer) in pointers.iter().enumerate() {
        let field = pointer.split('/').nth(1).map(|it| it.replace("~1", "/").replace("~0", "~"));
        let error = match field {
            _ if !pointer.is_empty() && !pointer.starts_with('/') => Some(Advice::new(
                format!("`{pointer}` is not a JSON pointer"),
                format!("write it as /{}", pointer.replace('.', "/")),
            )),
            Some(field) if field != "*" && field.parse::<usize>().is_err() => check_field(&field),
            _ => None,
        };
        errors.extend(error.map(|Advice { cause, fix }| {
            SpecError::new(format!("/sensitive/{index}"), cause, fix)
        }));
    }
}
