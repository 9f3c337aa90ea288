//! Reads a YAML file as JSON, and remembers the position of each part.

use std::collections::HashMap;
use std::fmt;

use belay_numbers::TOO_LONG;
use belay_spec::expr::pointer_token;
use belay_spec::plan::SpecError;
use belay_spec::suggest::{Advice, closest_variant, explain};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;
use serde_saphyr::{Location, Spanned};

use super::{Diagnostic, SourceFile};

/// A parsed YAML file, which can turn a JSON pointer into a line and a column.
pub struct Document<'a> {
    source: &'a SourceFile,
    value: Value,
    /// The line and column of each JSON pointer. A field has those of its key.
    positions: HashMap<String, (usize, usize)>,
}

impl<'a> Document<'a> {
    /// Parses a file as YAML 1.2.
    pub fn parse(source: &'a SourceFile) -> Result<Self, Box<Diagnostic>> {
        // As in YAML 1.2, `no` and `on` are words. `00000000` is a device id, not a number.
        let options = serde_saphyr::options! {
            strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false,
        };
        let tree: Node =
            serde_saphyr::from_str_with_options(&source.text, options).map_err(|error| {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or(&message);
                let cause = format!(
                    "this is not valid YAML: {}",
                    cause.split(", set ").next().unwrap_or(cause)
                );
                let fix =
                    "check the indentation, and put quotes around text that holds `: `, `{` or `#`";
                Diagnostic::new(
                    source,
                    error.location().map_or((1, 1), position),
                    cause,
                    fix.to_owned(),
                )
            })?;
        let mut positions = HashMap::new();
        let value = tree.flatten("", &mut positions);
        let too_deep =
            |cause| Diagnostic::new(source, (1, 1), format!("the file {cause}"), "split it".into());
        belay_protocol::Json::from(value.clone()).within(usize::MAX).map_err(too_deep)?;
        Ok(Self { source, value, positions })
    }

    pub(super) fn path(&self) -> &str {
        &self.source.path
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.value.get("name")?.as_str()
    }

    /// Reads the document as a `T`. Each bad key is reported and set aside, so that all are found.
    pub fn typed<T: DeserializeOwned>(&self, found: &mut Vec<Diagnostic>) -> Option<T> {
        let mut value = self.value.clone();
        let mut set_aside: Vec<String> = Vec::new();
        loop {
            let error = match serde_path_to_error::deserialize(&value) {
                Ok(typed) => return Some(typed),
                Err(error) => error,
            };
            let tokens: Vec<_> = (error.path().iter())
                .filter_map(|segment| match segment {
                    Segment::Seq { index } => Some(index.to_string()),
                    Segment::Map { key } => Some(key.clone()),
                    Segment::Enum { .. } | Segment::Unknown => None,
                })
                .collect();
            let message = error.inner().to_string();
            let Advice { cause, fix } = explain(&message);
            let at = pointer(&tokens);
            if let Some(missing) = message.strip_prefix("missing field ") {
                if !set_aside.contains(&format!("{at}/{}", missing.trim_matches('`'))) {
                    found.push(self.diagnose(&at, cause, fix));
                }
                return None;
            }
            let wrong = value.pointer_mut(&at);
            // Retrying the value as text makes serde list the valid choices.
            if message.ends_with("expected string or map")
                && let Some(scalar @ (Value::Bool(_) | Value::Number(_))) = wrong
            {
                *scalar = scalar.to_string().into();
                continue;
            }
            if !set_aside.contains(&at) {
                found.push(self.diagnose(&at, cause, fix));
                // The value is corrected and not removed, since what depends on it would seem wrong
                // too.
                if let (Some(Value::String(word)), Some(meant)) = (wrong, closest_variant(&message))
                {
                    meant.clone_into(word);
                    set_aside.push(at);
                    continue;
                }
            }
            // Removing an item would shift the later ones, so the whole list is removed instead.
            let key = (0..tokens.len()).rfind(|depth| {
                value.pointer(&pointer(&tokens[..*depth])).is_some_and(Value::is_object)
            })?;
            value
                .pointer_mut(&pointer(&tokens[..key]))?
                .as_object_mut()?
                .shift_remove(&tokens[key])?;
            set_aside.push(pointer(&tokens[..=key]));
        }
    }

    /// Reports an error at a JSON pointer, or at the nearest enclosing value that the file has.
    pub fn diagnose(&self, at: &str, cause: String, fix: String) -> Diagnostic {
        let mut around = std::iter::successors(Some(at), |at| Some(at.rsplit_once('/')?.0));
        let position = around.find_map(|at| self.positions.get(at)).copied();
        Diagnostic::new(self.source, position.unwrap_or((1, 1)), cause, fix)
    }

    pub(super) fn locate(&self, error: SpecError) -> Diagnostic {
        self.diagnose(&error.at, error.cause, error.fix)
    }
}

fn pointer(tokens: &[String]) -> String {
    tokens.iter().map(|token| format!("/{}", pointer_token(token))).collect()
}

fn position(location: Location) -> (usize, usize) {
    (location.line() as usize, location.column() as usize)
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn flatten(self, at: &str, positions: &mut HashMap<String, (usize, usize)>) -> Value {
        let mut inner = |token: &str, location, node: Node| {
            let at = format!("{at}/{}", pointer_token(token));
            let value = node.flatten(&at, positions);
            positions.insert(at, position(location));
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| inner(&index.to_string(), item.referenced, item.value))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, node)| (key.value.clone(), inner(&key.value, key.referenced, node)))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, scalar: $type) -> Result<Node, E> {
            Ok(Node::Scalar(scalar.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<Node, E> {
        Err(E::custom(format!("the number {number} {TOO_LONG}, so it needs quotes")))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
