//! Finds misspelt keywords in a JSON Schema.

use belay_spec::expr::pointer_token;
use belay_spec::plan::SpecError;
use belay_spec::suggest::typo_of;
use serde_json::Value;

use super::compatibility::Mismatch;
use super::shape::Shape;

/// The keywords that are checked. JSON Schema ignores unknown keywords, so a typo turns one off.
const KEYWORDS: &str = "type enum const required properties additionalProperties items minimum \
    maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format \
    minItems maxItems uniqueItems default anyOf oneOf allOf";

pub(super) fn check_schema(schema: &Value, at: &str, errors: &mut Vec<SpecError>) {
    for (key, value) in schema.as_object().into_iter().flatten() {
        let at = format!("{at}/{}", pointer_token(key));
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(all)) => {
                for (name, inner) in all {
                    check_schema(inner, &format!("{at}/{}", pointer_token(name)), errors);
                }
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(all)) => {
                for (index, inner) in all.iter().enumerate() {
                    check_schema(inner, &format!("{at}/{index}"), errors);
                }
            }
            ("items" | "additionalProperties" | "not" | "if" | "then" | "else", inner) => {
                check_schema(inner, &at, errors);
            }
            _ => errors.extend(typo_of(key, KEYWORDS.split_whitespace()).map(|keyword| {
                let cause = format!("JSON Schema has no keyword `{key}`, and would ignore it");
                SpecError::new(at, cause, format!("did you mean `{keyword}`?"))
            })),
        }
    }
}

/// Finds the fields that look like typos of optional fields, which would then be silently left out.
pub(super) fn in_value(given: &Shape, wanted: &Shape, at: &str, found: &mut Vec<Mismatch>) {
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
                found.extend(typo_of(name, listed.into_iter().filter(is_left_out)).map(|it| {
                    Mismatch {
                        at,
                        cause: format!("it has no field `{name}`; did you mean `{it}`?"),
                    }
                }))
            }
        }
    }
}
