//! JSON Schema validation, with formats asserted and defaults filled in.

use std::collections::HashSet;

use belay_protocol::Json;
use belay_protocol::json::{MAX_DEPTH, MAX_TREE_BYTES};
use belay_protocol::text::shorten;
use indexmap::{IndexMap, IndexSet};
use jsonschema::Validator;
use jsonschema::json::JsonText;
use serde_json::Value;

const MAX_REPORTED: usize = 5;
/// The longest text of one violation, which may quote field names of any length.
const MAX_VIOLATION_BYTES: usize = 1000;

/// A schema that is not valid JSON Schema.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct InvalidSchema {
    /// Where the error is, as a JSON pointer into the schema.
    pub at: String,
    cause: String,
}

/// The first few ways in which a value breaks a schema.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct ValidationError(Vec<String>);

/// An `x-columns` keyword with the wrong shape.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`x-columns` is not a list of names")]
pub struct InvalidColumns;

/// A compiled JSON Schema.
#[derive(Debug)]
pub struct Schema {
    source: Value,
    validator: Validator<JsonText>,
    has_defaults: bool,
    filled: Defaults,
}

/// Which of a schema's defaults are filled in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Defaults {
    All,
    /// Only the defaults of required fields are filled in.
    Required,
    /// Null defaults are skipped, since many servers write one to say that a field may be left out.
    NotNull,
}

impl Schema {
    /// Compiles a schema.
    pub fn compile(source: &Value) -> Result<Self, InvalidSchema> {
        let validator = jsonschema::options_for::<JsonText>()
            .should_validate_formats(true)
            .build(source)
            .map_err(|error| InvalidSchema {
                at: error.instance_path().to_string(),
                cause: error.to_string(),
            })?;
        let has_defaults = source.to_string().contains("\"default\":");
        Ok(Self { source: source.clone(), validator, has_defaults, filled: Defaults::All })
    }

    /// Makes [`Self::with_defaults`] fill in only the fields that are required.
    pub(crate) fn leave_defaults_to_receiver(&mut self) {
        self.filled = Defaults::Required;
    }

    /// Returns the schema as it was written.
    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Checks a value. The error names the first few places where it breaks the schema.
    pub fn validate(&self, value: &Json) -> Result<(), ValidationError> {
        let document = JsonText::parse(value.text().as_bytes())
            .map_err(|it| ValidationError(vec![it.to_string()]))?;
        let value = document.root();
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let violations = self.validator.iter_errors(value).take(MAX_REPORTED).map(|error| {
            let quoted = shorten(error.instance().to_string(), 120);
            let cause = shorten(error.masked_with(quoted).to_string(), MAX_VIOLATION_BYTES);
            match error.instance_path().to_string() {
                place if place.is_empty() => cause,
                place => format!("at {}: {cause}", shorten(place, MAX_VIOLATION_BYTES)),
            }
        });
        Err(ValidationError(violations.collect()))
    }

    /// Fills in the defaults, which gives the value as it will be sent.
    pub fn with_defaults(&self, value: Json) -> Json {
        self.filled_with(self.filled, value)
    }

    /// Returns the value as its receiver will see it, with the defaults that the receiver applies
    /// itself. A limit on arguments must be checked against this.
    pub fn as_received(&self, value: Json) -> Json {
        match self.filled {
            Defaults::All => self.with_defaults(value),
            _ => self.filled_with(Defaults::NotNull, value),
        }
    }

    fn filled_with(&self, which: Defaults, value: Json) -> Json {
        if !self.has_defaults {
            return value;
        }
        let Some(fields) = value.fields().filter(|_| value.text().len() > MAX_TREE_BYTES) else {
            let mut filled = value.value().clone();
            self.fill(which, vec![&self.source], &mut filled, MAX_DEPTH);
            return filled.into();
        };
        // A large value is parsed into a tree only where a default may go.
        let properties = self.properties();
        let may_change = |name: &str| {
            let mut listed = properties.iter().filter(|(listed, _)| *listed == name);
            listed.any(|(_, subschemas)| has_defaults_inside(&self.source, subschemas))
        };
        let outline = fields.iter().map(|(name, field)| {
            (name.clone(), if may_change(name) { field.value().clone() } else { Value::Null })
        });
        let mut outline = Value::Object(outline.collect());
        self.fill(which, vec![&self.source], &mut outline, MAX_DEPTH);
        let filled = outline.as_object().into_iter().flatten().map(|(name, filled)| {
            let untouched = fields.get(name).filter(|_| !may_change(name));
            (name, untouched.cloned().unwrap_or_else(|| Json::of(filled)))
        });
        Json::of(&filled.collect::<IndexMap<_, _>>())
    }

    /// Lists the top-level properties, each with the subschemas that apply to it.
    pub fn properties(&self) -> Vec<(&str, Vec<&Value>)> {
        let lists = subschemas(&self.source, &self.source).into_iter().flat_map(properties);
        lists.map(|(name, schema)| (name.as_str(), subschemas(&self.source, schema))).collect()
    }

    /// Reads a property's `x-columns`, which are its other names in files. Each is one column, or
    /// several to be joined.
    pub fn columns(subschemas: &[&Value]) -> Result<Vec<Vec<String>>, InvalidColumns> {
        let Some(listed) = subschemas.iter().find_map(|subschema| subschema.get("x-columns"))
        else {
            return Ok(Vec::new());
        };
        let parts = |entry: &Value| {
            let names = entry.as_array().map_or(std::slice::from_ref(entry), Vec::as_slice);
            names.iter().map(|name| name.as_str().map(str::to_owned)).collect()
        };
        let entries = listed.as_array().and_then(|all| all.iter().map(parts).collect());
        entries.ok_or(InvalidColumns)
    }

    /// Lists the top-level properties that a value must have, since they are required and have no
    /// default.
    pub fn required(&self) -> Vec<&str> {
        required(&self.source, &self.source)
    }

    fn fill(&self, which: Defaults, schemas: Vec<&Value>, value: &mut Value, levels_left: usize) {
        let Some(levels_left) = levels_left.checked_sub(1) else { return };
        let applying = all_subschemas(&self.source, schemas);
        match value {
            Value::Object(fields) => {
                let names: IndexSet<_> = applying
                    .iter()
                    .flat_map(|subschema| properties(subschema))
                    .map(|(name, _)| name)
                    .collect();
                for name in names {
                    let schemas: Vec<_> = applying
                        .iter()
                        .filter_map(|subschema| subschema.get("properties")?.get(name))
                        .collect();
                    if let Some(field) = fields.get_mut(name) {
                        self.fill(which, schemas, field, levels_left);
                    } else if let Some(default) =
                        schemas.iter().find_map(|schema| default_of(&self.source, schema))
                        && match which {
                            Defaults::All => true,
                            Defaults::Required => {
                                listed_as_required(&applying).any(|it| it == name)
                            }
                            Defaults::NotNull => !default.is_null(),
                        }
                    {
                        // The depth is limited, since a recursive schema with a default would be
                        // filled forever.
                        self.fill(
                            which,
                            schemas,
                            fields.entry(name).or_insert(default.clone()),
                            levels_left.min(3),
                        );
                    }
                }
            }
            Value::Array(items) => {
                let schemas: Vec<_> =
                    applying.iter().filter_map(|subschema| subschema.get("items")).collect();
                items
                    .iter_mut()
                    .for_each(|item| self.fill(which, schemas.clone(), item, levels_left));
            }
            _ => {}
        }
    }
}

/// Lists the properties that one schema declares directly.
pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// Lists the required properties of `schema` that have no default. References point into `root`.
pub fn required<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a str> {
    let all = subschemas(root, schema);
    let has_default = |name: &str| {
        let mut listed = all.iter().filter_map(|subschema| subschema.get("properties")?.get(name));
        listed.any(|property| default_of(root, property).is_some())
    };
    listed_as_required(&all).filter(|name| !has_default(name)).collect()
}

fn listed_as_required<'a>(subschemas: &[&'a Value]) -> impl Iterator<Item = &'a str> {
    let names =
        subschemas.iter().filter_map(|subschema| subschema.get("required")?.as_array()).flatten();
    names.filter_map(Value::as_str)
}

/// Whether a property at any depth under these schemas has a default.
fn has_defaults_inside<'a>(root: &'a Value, schemas: &[&'a Value]) -> bool {
    let mut seen = HashSet::new();
    let mut left = schemas.to_vec();
    while let Some(schema) = left.pop() {
        for subschema in
            subschemas(root, schema).into_iter().filter(|it| seen.insert(std::ptr::from_ref(*it)))
        {
            if properties(subschema).any(|(_, property)| default_of(root, property).is_some()) {
                return true;
            }
            left.extend(
                properties(subschema).map(|(_, property)| property).chain(subschema.get("items")),
            );
        }
    }
    false
}

fn default_of<'a>(root: &'a Value, schema: &'a Value) -> Option<&'a Value> {
    subschemas(root, schema).into_iter().find_map(|subschema| subschema.get("default"))
}

/// Lists a schema and those that always apply with it through local `$ref`s and `allOf`.
pub fn subschemas<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    all_subschemas(root, vec![schema])
}

/// Expands schemas as [`subschemas`] does. Each is listed once, so references may form a cycle.
fn all_subschemas<'a>(root: &'a Value, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut found: Vec<&Value> = Vec::new();
    pending.reverse();
    while let Some(subschema) = pending.pop() {
        if !found.iter().any(|known| std::ptr::eq(*known, subschema)) {
            found.push(subschema);
            let reference = subschema.get("$ref").and_then(Value::as_str);
            pending.extend(
                subschema.get("allOf").and_then(Value::as_array).into_iter().flatten().rev(),
            );
            pending.extend(reference.and_then(|target| root.pointer(target.strip_prefix('#')?)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_reach_nested_objects_lists_and_references() {
        let schema = json!({
            "$defs": {"part": {"properties": {"count": {"default": 1}}}},
            "properties": {
                "parts": {"items": {"$ref": "#/$defs/part"}},
                "options": {"default": {}, "properties": {"unit": {"default": "C"}}},
                "kept": {"default": 5},
            },
        });
        let input = json!({"parts": [{}, {"count": 3}], "kept": null});
        assert_eq!(
            Schema::compile(&schema).unwrap().with_defaults(input.into()).value(),
            &json!({"parts": [{"count": 1}, {"count": 3}], "kept": null, "options": {"unit": "C"}})
        );
    }

    #[test]
    fn a_receiver_with_its_own_defaults_is_sent_only_those_that_it_requires() {
        let schema = json!({
            "properties": {"unit": {"default": "C"}, "rpm": {"default": 9}, "to": {"default": null}},
            "required": ["unit"],
        });
        let mut schema = Schema::compile(&schema).unwrap();
        schema.leave_defaults_to_receiver();
        assert_eq!(schema.with_defaults(json!({}).into()).text(), r#"{"unit":"C"}"#);
        assert_eq!(schema.as_received(json!({}).into()).text(), r#"{"unit":"C","rpm":9}"#);
    }

    #[test]
    fn a_large_value_gets_the_same_defaults() {
        let rows = json!({"items": {"properties": {"n": {"default": 1}}}});
        let schema = json!({"properties": {"unit": {"default": "C"}, "rows": rows, "text": {}}});
        let text = "x".repeat(MAX_TREE_BYTES);
        let input = json!({"text": text, "rows": [{}], "other": [1]});
        assert_eq!(
            Schema::compile(&schema).unwrap().with_defaults(input.into()).text(),
            json!({"text": text, "rows": [{"n": 1}], "other": [1], "unit": "C"}).to_string()
        );
    }

    #[test]
    fn a_schema_that_refers_to_itself_fills_only_so_far() {
        let schema =
            json!({"allOf": [{"$ref": "#"}], "properties": {"x": {"default": {}, "$ref": "#"}}});
        let filled = Schema::compile(&schema).unwrap().with_defaults(json!({}).into());
        assert_eq!(filled.text(), r#"{"x":{"x":{"x":{"x":{}}}}}"#);
    }

    #[test]
    fn formats_are_asserted_and_the_place_is_named() {
        let schema = json!({"properties": {"at": {"format": "date-time"}}});
        let error = Schema::compile(&schema)
            .unwrap()
            .validate(&json!({"at": "soon"}).into())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("at /at: \"soon\""), "{error}");
    }
}
