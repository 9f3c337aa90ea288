//! The JSON values that flow through a run.

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

/// Well under the 128 levels that the parser takes, since stored records wrap the value further.
pub(crate) const MAX_DEPTH: usize = 64;

/// An immutable value beside its compact text: cheap to clone, and serialised only once.
///
/// It is written as itself in JSON, and as a string in Avro.
#[derive(Clone)]
pub struct Json(Arc<(Value, Box<RawValue>)>);

impl Json {
    pub fn null() -> Self {
        static NULL: LazyLock<Json> = LazyLock::new(|| Value::Null.into());
        NULL.clone()
    }

    /// Any of Belay's own types as a value.
    pub fn of(value: &impl Serialize) -> Self {
        serde_json::to_value(value).expect("Belay's types have only string keys").into()
    }

    pub fn value(&self) -> &Value {
        &self.0.0
    }

    pub fn text(&self) -> &str {
        self.0.1.get()
    }

    /// A hash of the content, whatever the order of its keys, and with 1.0 equal to 1.
    pub fn digest(&self) -> String {
        let mut plain = Vec::with_capacity(self.text().len());
        serde_json::to_writer(&mut plain, &Plain(self.value())).expect("a Value always serialises");
        digest(&[str::from_utf8(&plain).expect("JSON is text")])
    }

    /// Says which limit the value is past, if any.
    pub fn within(&self, max_bytes: usize) -> Result<(), String> {
        let bytes = self.text().len();
        if bytes > max_bytes {
            return Err(format!(
                "is {bytes} bytes of JSON, and the limit is {max_bytes}; \
                 pass a path or a URL in place of the content"
            ));
        }
        if deeper_than(self.value(), MAX_DEPTH) {
            return Err(format!("nests more than {MAX_DEPTH} levels deep; flatten it"));
        }
        Ok(())
    }
}

/// The number as an integer, if it is whole and a double holds it exactly.
pub(crate) fn whole(number: &Number) -> Option<i64> {
    let is_whole = |real: &f64| real.fract() == 0.0 && real.abs() <= (1_u64 << 53) as f64;
    number.as_i64().or_else(|| number.as_f64().filter(is_whole).map(|real| real as i64))
}

/// Written with its keys in order, and whole numbers without a fraction.
struct Plain<'a>(&'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => {
                whole(number).map_or(number.clone(), Number::from).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Plain)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().map(|(key, it)| (key, Plain(it))).collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(fields)
            }
            other => other.serialize(serializer),
        }
    }
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|v| deeper_than(v, levels - 1)),
        Value::Object(map) => levels == 0 || map.values().any(|v| deeper_than(v, levels - 1)),
        _ => false,
    }
}

/// 96 bits of hash in hex. Lengths are hashed too, so moving a boundary changes the result.
pub(crate) fn digest(parts: &[&str]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_hex()[..24].to_owned()
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        let text = serde_json::value::to_raw_value(&value).expect("a Value always serialises");
        Self(Arc::new((value, text)))
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::null()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.0.1.serialize(serializer)
        } else {
            serializer.serialize_str(self.text())
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return Value::deserialize(deserializer).map(Self::from);
        }
        // Belay wrote this text, so it is compact already.
        let text = String::deserialize(deserializer)?;
        let both =
            serde_json::from_str(&text).and_then(|it| Ok((it, RawValue::from_string(text)?)));
        both.map(|both| Self(Arc::new(both))).map_err(D::Error::custom)
    }
}
