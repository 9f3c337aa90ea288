//! The checker's static types.

use belay_spec::schema::{properties, subschemas};
use serde_json::Value;

/// A set of JSON types. Whole and fractional numbers are separate, so that 1.5 is not an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Types(u8);

impl Types {
    pub const NULL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    pub const NUMBER: Self = Self(4 | 8);
    pub const STRING: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const ANY: Self = Self(127);
    const FRACTION: Self = Self(8);
    const NAMED: [(&str, Self); 7] = [
        ("number", Self::NUMBER),
        ("integer", Self::INTEGER),
        ("string", Self::STRING),
        ("boolean", Self::BOOLEAN),
        ("array", Self::ARRAY),
        ("object", Self::OBJECT),
        ("null", Self::NULL),
    ];

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn describe(self) -> String {
        let name = |&(name, types): &(&'static str, Self)| match name {
            "number" => self.overlaps(Self::FRACTION).then_some(name),
            "integer" if self.overlaps(Self::FRACTION) => None,
            _ => self.overlaps(types).then_some(name),
        };
        Self::NAMED.iter().filter_map(name).collect::<Vec<_>>().join(" or ")
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(n) if n.as_f64().is_some_and(|n| n.fract() != 0.0) => Self::FRACTION,
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    fn of_subschema(subschema: &Value) -> Self {
        let named = |name: &Value| {
            Self::NAMED
                .iter()
                .find(|(known, _)| name == known)
                .map_or(Self::ANY, |(_, types)| *types)
        };
        match (subschema.get("type"), subschema.get("enum").and_then(Value::as_array)) {
            (Some(Value::Array(names)), _) => names.iter().map(named).fold(Self(0), Self::or),
            (Some(name), _) => named(name),
            (None, Some(choices)) => choices.iter().map(Self::of_value).fold(Self(0), Self::or),
            (None, None) => Self::ANY,
        }
    }
}

/// What is known about a value before the run.
#[derive(Clone, Debug)]
pub(super) enum Shape<'a> {
    Any,
    Of(Types),
    Literal(&'a Value),
    /// Any value that satisfies all the `subschemas`, whose references point into `root`.
    Schema {
        root: &'a Value,
        subschemas: Vec<&'a Value>,
    },
    /// An object with these fields and no others.
    Object(Vec<(&'a str, Shape<'a>)>),
    List(Box<Shape<'a>>),
    /// A list whose items are written out.
    Tuple(Vec<Shape<'a>>),
}

impl<'a> Shape<'a> {
    pub const STRING: Self = Self::Of(Types::STRING);
    pub const BOOLEAN: Self = Self::Of(Types::BOOLEAN);

    pub fn of(schema: &'a Value) -> Self {
        Self::within(schema, [schema])
    }

    fn within(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        Self::Schema {
            root,
            subschemas: schemas.into_iter().flat_map(|s| subschemas(root, s)).collect(),
        }
    }

    pub fn types(&self) -> Types {
        match self {
            Self::Any => Types::ANY,
            Self::Of(types) => *types,
            Self::Literal(value) => Types::of_value(value),
            Self::Schema { subschemas, .. } => Types(
                subschemas
                    .iter()
                    .fold(Types::ANY.0, |all, subschema| all & Types::of_subschema(subschema).0),
            ),
            Self::Object(_) => Types::OBJECT,
            Self::List(_) | Self::Tuple(_) => Types::ARRAY,
        }
    }

    /// Returns the fields that are declared, whether or not there may be others.
    pub fn listed(&self) -> Vec<&'a str> {
        match self {
            Self::Object(fields) => fields.iter().map(|(name, _)| *name).collect(),
            Self::Schema { subschemas, .. } => {
                let described =
                    subschemas.iter().flat_map(|f| properties(f)).map(|(name, _)| name.as_str());
                let required =
                    subschemas.iter().filter_map(|f| f.get("required")?.as_array()).flatten();
                let mut names: Vec<_> =
                    described.chain(required.filter_map(Value::as_str)).collect();
                names.sort_unstable();
                names.dedup();
                names
            }
            _ => vec![],
        }
    }

    /// Returns the shape of a field. If there can be no such field, the error lists the fields that
    /// exist.
    pub fn field(&self, name: &str) -> Result<Self, Vec<&'a str>> {
        match self {
            _ if !self.types().overlaps(Types::OBJECT) => Err(vec![]),
            Self::Object(fields) => {
                let field = fields.iter().find(|(known, _)| *known == name);
                field.map(|(_, shape)| shape.clone()).ok_or_else(|| self.listed())
            }
            Self::Schema { subschemas, .. }
                if lists_all(subschemas) && !self.listed().contains(&name) =>
            {
                Err(self.listed())
            }
            Self::Schema { root, subschemas } => Ok(Self::within(
                root,
                subschemas.iter().filter_map(|f| f.get("properties")?.get(name)),
            )),
            _ => Ok(Self::Any),
        }
    }

    pub fn item(&self) -> Self {
        match self {
            Self::List(item) => (**item).clone(),
            Self::Schema { root, subschemas }
                if subschemas.iter().all(|f| f.get("prefixItems").is_none()) =>
            {
                Self::within(root, subschemas.iter().filter_map(|subschema| subschema.get("items")))
            }
            _ => Self::Any,
        }
    }
}

/// Whether the schemas declare every field. One with `properties` does, unless it says there are
/// more.
fn lists_all(subschemas: &[&Value]) -> bool {
    const OPENERS: [&str; 8] = [
        "additionalProperties",
        "unevaluatedProperties",
        "patternProperties",
        "dependentSchemas",
        "anyOf",
        "oneOf",
        "if",
        "$dynamicRef",
    ];
    let opens = |subschema: &&Value| {
        let by_anchor =
            subschema.get("$ref").and_then(Value::as_str).is_some_and(|to| !to.starts_with("#/"));
        by_anchor
            || OPENERS.iter().any(|key| subschema.get(key).is_some_and(|value| value != false))
    };
    subschemas.iter().any(|subschema| subschema.get("properties").is_some())
        && !subschemas.iter().any(opens)
}
