//! Finds misspelt keywords in a JSON Schema.

use belay_spec::expr::pointer_token;
use belay_spec::plan::SpecError;
use belay_spec::suggest::typo_of;
use serde_json::Value;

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
