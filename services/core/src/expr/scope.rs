//! The names that an expression can read.

use std::collections::BTreeMap;

use cel::Value as Cel;
use serde_json::Value;

use super::values::{map, to_cel};
use crate::Json;
use crate::run::Flow;

pub(crate) const VARIABLES: [&str; 9] =
    ["input", "result", "steps", "error", "errors", "stale", "visits", "run", "item"];

pub(crate) struct Scope<'a> {
    pub run_id: String,
    pub flow: &'a Flow,
    pub item: Option<&'a Value>,
}

impl Scope<'_> {
    /// The variables that are JSON already.
    fn document(&self, variable: &str) -> Option<&Value> {
        match variable {
            "input" => Some(self.flow.input.value()),
            "result" => Some(self.flow.result().map_or(&Value::Null, Json::value)),
            "item" => self.item,
            _ => None,
        }
    }

    pub(super) fn held(&self, path: &[String]) -> Option<&Json> {
        match path {
            [steps, state] if steps == "steps" => self.flow.results.get(state),
            [input] if input == "input" => Some(&self.flow.input),
            [result] if result == "result" => self.flow.result(),
            _ => None,
        }
    }

    pub(super) fn follow(&self, path: &[String]) -> Option<&Value> {
        let (start, fields) = match path {
            [steps, state, fields @ ..] if steps == "steps" => {
                (self.flow.results.get(state)?.value(), fields)
            }
            [variable, fields @ ..] => (self.document(variable)?, fields),
            [] => return None,
        };
        fields.iter().try_fold(start, |value, field| value.get(field))
    }

    /// Converts only what is read, so that a large result costs nothing where it is not used.
    pub(super) fn bind<'r>(
        &self,
        reads: impl Iterator<Item = (&'r str, Option<&'r str>)>,
    ) -> Vec<(&'r str, Cel)> {
        let mut fields: BTreeMap<&str, Vec<Option<&str>>> = BTreeMap::new();
        reads.for_each(|(variable, field)| fields.entry(variable).or_default().push(field));
        let bound = fields.into_iter().filter_map(|(variable, fields)| {
            let is_read = |name: &str| fields.contains(&None) || fields.contains(&Some(name));
            Some((variable, self.variable(variable, is_read)?))
        });
        bound.collect()
    }

    fn variable(&self, name: &str, is_read: impl Fn(&str) -> bool) -> Option<Cel> {
        let pick = |fields: &mut dyn Iterator<Item = (&String, &Value)>| {
            map(fields
                .filter(|(name, _)| is_read(name))
                .map(|(name, v)| (name.as_str(), to_cel(v))))
        };
        Some(match name {
            "steps" => pick(&mut self.flow.results.iter().map(|(name, v)| (name, v.value()))),
            "error" => to_cel(Json::of(&self.flow.error).value()),
            "errors" => to_cel(Json::of(&self.flow.branch_errors).value()),
            "stale" => map(self.flow.stale.iter().map(|name| (name.as_str(), Cel::Bool(true)))),
            "visits" => Cel::Int(self.flow.visit().into()),
            "run" => map([("id", self.run_id.as_str().into())]),
            _ => match self.document(name)? {
                Value::Object(fields) => pick(&mut fields.iter()),
                other => to_cel(other),
            },
        })
    }
}
