//! Names that the schemas allow, but that are one keystroke from a name that means something.

use serde_json::Value;

use super::fit::Misfit;
use super::shape::Shape;
use crate::expr::pointer_token;
use crate::plan::Fault;
use crate::{Json, Plan, Schema};

/// Shorter names are all close to each other.
const SHORTEST: usize = 3;
/// JSON Schema ignores a keyword that it does not know, so a slip in one of these turns it off.
const KEYWORDS: &str = "type enum const required properties additionalProperties items minimum \
    maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format \
    minItems maxItems uniqueItems default anyOf oneOf allOf";

/// The known name that `written` is a slip for. Names that differ in a digit are a series.
pub(super) fn meant<'a>(
    written: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let known: Vec<_> = known.into_iter().collect();
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let is_close = |name: &&str| {
        written.chars().count().min(name.chars().count()) >= SHORTEST
            && letters(written) != letters(name)
            && strsim::osa_distance(&written.to_lowercase(), &name.to_lowercase()) <= 1
    };
    known.iter().copied().find(is_close).filter(|_| !known.contains(&written))
}

/// A slip in a patch would add a field, and the run would go on with the old value of the one meant.
pub(crate) fn check_patch(plan: &Plan, input: &Json, patch: &Json) -> Result<(), String> {
    let listed = plan.input_schema().into_iter().flat_map(Schema::properties).map(|(name, _)| name);
    let given = input.fields().into_iter().flatten().map(|(name, _)| name.as_str());
    let known: Vec<_> = listed.chain(given).chain(plan.input_fields()).collect();
    let mut patched = patch.fields().into_iter().flatten().map(|(name, _)| name);
    match patched.find_map(|name| Some((name, meant(name, known.iter().copied())?))) {
        Some((name, meant)) => {
            Err(format!("the input has no field `{name}`; did you mean `{meant}`?"))
        }
        None => Ok(()),
    }
}

pub(super) fn check_schema(schema: &Value, at: &str, faults: &mut Vec<Fault>) {
    for (key, value) in schema.as_object().into_iter().flatten() {
        let at = format!("{at}/{}", pointer_token(key));
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(all)) => {
                for (name, inner) in all {
                    check_schema(inner, &format!("{at}/{}", pointer_token(name)), faults);
                }
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(all)) => {
                for (index, inner) in all.iter().enumerate() {
                    check_schema(inner, &format!("{at}/{index}"), faults);
                }
            }
            ("items" | "additionalProperties" | "not" | "if" | "then" | "else", inner) => {
                check_schema(inner, &at, faults);
            }
            _ => faults.extend(meant(key, KEYWORDS.split_whitespace()).map(|keyword| {
                let cause = format!("JSON Schema has no keyword `{key}`, and would ignore it");
                Fault::new(at, cause, format!("did you mean `{keyword}`?"))
            })),
        }
    }
}

/// Fields that are written out where an optional one was meant, which would then be left out.
pub(super) fn in_value(given: &Shape, wanted: &Shape, at: &str, found: &mut Vec<Misfit>) {
    let written: Vec<_> = match given {
        Shape::Object(fields) => fields.clone(),
        Shape::Literal(Value::Object(fields)) => {
            fields.iter().map(|(name, value)| (name.as_str(), Shape::Literal(value))).collect()
        }
        _ => return,
    };
    let is_left_out = |listed: &&str| written.iter().all(|(name, _)| name != listed);
    for (name, given) in &written {
        let at = format!("{at}/{}", pointer_token(name));
        match wanted.field(name) {
            Ok(wanted) => in_value(given, &wanted, &at, found),
            Err(listed) => {
                found.extend(meant(name, listed.into_iter().filter(is_left_out)).map(|it| Misfit {
                    at,
                    cause: format!("it has no field `{name}`; did you mean `{it}`?"),
                }))
            }
        }
    }
}
