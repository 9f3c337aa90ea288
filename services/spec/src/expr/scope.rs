//! The names that an expression can read.

use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::{Json, Millis, StepError};
use cel::common::types::{CelBool, CelInt, CelString, CelTimestamp};
use chrono::DateTime;
use compact_str::CompactString;

use super::values::{Bound, map, to_cel};

/// The name of the variable that holds the current time.
pub const NOW: &str = "now";
/// The name of the variable that holds a schedule's time. A scope is given it as text in RFC 3339.
pub const SCHEDULED_AT: &str = "scheduled_at";
/// The names of all the variables.
pub const VARIABLES: [&str; 10] =
    ["input", "result", "steps", "error", "errors", "stale", "visits", "run", "item", NOW];

/// A map by the names of states or agents. Short names lie in its nodes, so that a search does not
/// wait for memory at each key.
pub type ByName<T> = BTreeMap<CompactString, T>;

/// Everything that one expression can read.
pub struct Scope<'a> {
    pub run_id: String,
    pub variables: Variables<'a>,
    pub item: Option<&'a Json>,
    /// Further variables, which hide any others of the same name.
    pub named: &'a [(&'a str, Json)],
}

/// The variables that a workflow in progress gives to its expressions, under the same names.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    /// The name of the present state, which only messages use.
    pub state: &'a str,
    pub input: &'a Json,
    pub result: Option<&'a Json>,
    pub steps: &'a ByName<Json>,
    pub error: Option<&'a StepError>,
    pub errors: &'a BTreeMap<String, StepError>,
    pub stale: &'a BTreeSet<String>,
    pub visits: u32,
    pub now_ms: Option<Millis>,
}

static NULL: Json = Json::null();

impl<'a> Scope<'a> {
    /// Makes a scope outside any workflow, which has only these values.
    pub fn of(run_id: &str, named: &'a [(&'a str, Json)]) -> Self {
        let variables = Variables {
            state: "",
            input: &NULL,
            result: None,
            steps: const { &BTreeMap::new() },
            error: None,
            errors: const { &BTreeMap::new() },
            stale: const { &BTreeSet::new() },
            visits: 0,
            now_ms: None,
        };
        Self { run_id: run_id.to_owned(), variables, item: None, named }
    }

    /// Sets the time that `now` reads.
    pub fn at_time(mut self, now_ms: Millis) -> Self {
        self.variables.now_ms = Some(now_ms);
        self
    }

    /// Returns a variable that is already held as JSON.
    fn document(&self, variable: &str) -> Option<&Json> {
        if let Some((_, value)) = self.named.iter().find(|(name, _)| *name == variable) {
            return Some(value);
        }
        match variable {
            "input" => Some(self.variables.input),
            "result" => Some(self.variables.result.unwrap_or(&NULL)),
            "item" => self.item,
            _ => None,
        }
    }

    /// Returns the value at a plain path such as `steps.quote.price`, if the run holds one there.
    pub(super) fn follow(&self, path: &[String]) -> Option<&Json> {
        let (start, fields) = match path {
            [steps, state, fields @ ..] if steps == "steps" => {
                (self.variables.steps.get(state.as_str())?, fields)
            }
            [variable, fields @ ..] => (self.document(variable)?, fields),
            [] => return None,
        };
        fields.iter().try_fold(start, |value, field| value.field(field))
    }

    /// Returns all the users' data that reading this path can reach, each with the key that it is
    /// under.
    pub(super) fn reached_by<'p>(&self, path: &'p [String]) -> Vec<(&'p str, Json)> {
        let (start, fields) = match path {
            [name] if name == "steps" => return vec![("", Json::of(&self.variables.steps))],
            [name, ..] if name == "error" => return vec![("", Json::of(&self.variables.error))],
            [name, ..] if name == "errors" => {
                return vec![("", Json::of(&self.variables.errors))];
            }
            [name, state, fields @ ..] if name == "steps" => {
                (self.variables.steps.get(state.as_str()), fields)
            }
            [name, fields @ ..] => (self.document(name), fields),
            [] => return Vec::new(),
        };
        let reached = start.and_then(|start| {
            let mut fields = fields.iter();
            fields.try_fold(("", start), |(_, value), key| Some((key.as_str(), value.field(key)?)))
        });
        reached.map(|(key, value)| (key, value.clone())).into_iter().collect()
    }

    /// Converts the variables to CEL values. Only what is read is converted, so that a large result
    /// costs nothing where it is not used.
    pub(super) fn bind<'r>(
        &self,
        reads: impl Iterator<Item = (&'r str, Option<&'r str>)>,
    ) -> Vec<(&'r str, Bound)> {
        let mut fields: BTreeMap<&str, Vec<Option<&str>>> = BTreeMap::new();
        reads.for_each(|(variable, field)| fields.entry(variable).or_default().push(field));
        let bound = fields.into_iter().filter_map(|(variable, fields)| {
            let is_read = |name: &str| fields.contains(&None) || fields.contains(&Some(name));
            Some((variable, self.variable(variable, is_read)?))
        });
        bound.collect()
    }

    fn variable(&self, name: &str, is_read: impl Fn(&str) -> bool) -> Option<Bound> {
        let pick = |fields: &mut dyn Iterator<Item = (&str, &Json)>| {
            let read = fields.filter(|(name, _)| is_read(name));
            map(read.map(|(name, value)| (name, to_cel(value))))
        };
        let yes = || Box::new(CelBool::from(true)) as Bound;
        Some(match name {
            "steps" => pick(&mut self.variables.steps.iter().map(|(name, it)| (&**name, it))),
            "error" => to_cel(&Json::of(&self.variables.error)),
            "errors" => to_cel(&Json::of(&self.variables.errors)),
            "stale" => map(self.variables.stale.iter().map(|name| (name.as_str(), yes()))),
            "visits" => Box::new(CelInt::from(i64::from(self.variables.visits))),
            "run" => map([("id", Box::new(CelString::from(self.run_id.clone())) as Bound)]),
            SCHEDULED_AT => {
                let time = DateTime::parse_from_rfc3339(self.document(name)?.value().as_str()?);
                Box::new(CelTimestamp::from(time.ok()?))
            }
            NOW => {
                let now = DateTime::from_timestamp_millis(self.variables.now_ms?)?;
                Box::new(CelTimestamp::from(now.fixed_offset()))
            }
            _ => {
                let document = self.document(name)?;
                let Some(fields) = document.fields() else { return Some(to_cel(document)) };
                pick(&mut fields.iter().map(|(name, it)| (&**name, it)))
            }
        })
    }
}
