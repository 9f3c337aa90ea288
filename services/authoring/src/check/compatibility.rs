//! Checks whether a value of a given shape could ever satisfy a schema.

use belay_protocol::Json;
use belay_spec::Schema;
use belay_spec::expr::pointer_token;
use belay_spec::schema::required;
use belay_spec::suggest::{choose_among, typo_of};
use serde_json::Value;

use super::shape::{Shape, Types};

/// How many levels deep shapes are compared, which bounds the work on a recursive schema.
const MAX_DEPTH: usize = 4;

pub(super) struct Mismatch {
    /// Where the mismatch is, as a JSON pointer into the value.
    pub at: String,
    pub cause: String,
}

pub(super) fn mismatches(given: &Shape, wanted: &Value) -> Vec<Mismatch> {
    let mut found = Vec::new();
    let wanted = Shape::of(wanted);
    compare(given, &wanted, "", &mut found);
    if found.is_empty() {
        find_typos(given, &wanted, "", &mut found);
    }
    found
}

fn compare(given: &Shape, wanted: &Shape, at: &str, found: &mut Vec<Mismatch>) {
    let Shape::Schema { root, subschemas } = wanted else { return };
    let what =
        if at.is_empty() { "it".to_owned() } else { format!("`{}`", at[1..].replace('/', ".")) };
    let mut mismatch = |at: &str, cause: String| found.push(Mismatch { at: at.to_owned(), cause });
    if !given.types().overlaps(wanted.types()) {
        let given = given.types().describe();
        let wanted = wanted.types().describe();
        return mismatch(at, format!("{what} is of type {given}, and must be {wanted}"));
    }
    if let Shape::Literal(value) = given {
        let schemas = subschemas.iter().filter_map(|subschema| Schema::compile(subschema).ok());
        let violations = schemas.filter_map(|schema| schema.validate(&Json::of(value)).err());
        return violations
            .take(1)
            .for_each(|cause| mismatch(at, format!("{what} cannot fit: {cause}")));
    }
    if at.matches('/').count() >= MAX_DEPTH {
        return;
    }
    if let Shape::Tuple(items) = given {
        return (items.iter().enumerate()).for_each(|(index, item)| {
            compare(item, &wanted.item(), &format!("{at}/{index}"), found)
        });
    }
    if given.types() == Types::ARRAY {
        return compare(&given.item(), &wanted.item(), &format!("{at}/0"), found);
    }
    if given.types() != Types::OBJECT && given.listed().is_empty() {
        return;
    }
    let has_default = |name| match wanted.field(name) {
        Ok(Shape::Schema { subschemas, .. }) => {
            subschemas.iter().any(|subschema| subschema.get("default").is_some())
        }
        _ => false,
    };
    let mut needed: Vec<_> =
        subschemas.iter().flat_map(|subschema| required(root, subschema)).collect();
    needed.sort_unstable();
    needed.dedup();
    for name in needed.into_iter().filter(|name| given.field(name).is_err() && !has_default(name)) {
        mismatch(at, format!("the required `{name}` is not given"));
    }
    let is_strict = subschemas
        .iter()
        .any(|subschema| subschema.get("additionalProperties") == Some(&false.into()));
    for name in given.listed() {
        let at = format!("{at}/{}", pointer_token(name));
        match (given.field(name), wanted.field(name)) {
            (Ok(given), Ok(wanted)) => compare(&given, &wanted, &at, found),
            // A schema may list a field that never occurs, but a field that is written out always
            // does.
            (_, Err(listed)) if is_strict && matches!(given, Shape::Object(_)) => {
                let cause = format!("`{name}` is not allowed: {}", choose_among(name, listed));
                found.push(Mismatch { at, cause });
            }
            _ => {}
        }
    }
}

/// Finds the fields that look like typos of optional fields, which would then be silently left out.
fn find_typos(given: &Shape, wanted: &Shape, at: &str, found: &mut Vec<Mismatch>) {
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
            Ok(wanted) => find_typos(given, &wanted, &at, found),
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
