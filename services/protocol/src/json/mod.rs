//! The JSON values that flow through a run.

mod compact;
mod scan;
mod size;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use compact::Form;
pub use scan::{LongNumber, check_numbers};
pub use size::JsonSize;

/// The deepest nesting that a value may have. It is well under the parser's 128 levels, since
/// stored records wrap the value further.
pub const MAX_DEPTH: usize = 64;
/// The largest value that is freely parsed into a tree. A tree can take 36 times the memory of its
/// text, so a larger value stays text where possible.
pub const MAX_TREE_BYTES: usize = 64 << 10;
const WELL_FORMED: &str = "the text of a Json is well formed";

/// The limit that a value exceeds. Its text follows a subject, as in "the input is …".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LimitError {
    #[error(
        "is {bytes} bytes of JSON, and the limit is {max_bytes}; \
         pass a path or a URL in place of the content"
    )]
    TooLarge { bytes: usize, max_bytes: usize },
    #[error("nests more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
}

/// An immutable JSON value held as compact text. It is cheap to clone, and parsed only as far as it
/// is read.
///
/// It is written as itself in JSON, and as a string in Avro.
#[derive(Clone, Default)]
pub struct Json(
    /// Null is `None`, since threads would contend for the reference count of one shared null.
    Option<Arc<Shared>>,
);

/// The fields of an object, in order.
pub type Fields<T = Json> = IndexMap<String, T, ahash::RandomState>;

struct Shared {
    text: Box<RawValue>,
    tree: OnceLock<Box<Value>>,
    members: OnceLock<Box<Members>>,
}

/// The top level of an object or a list, with its members still unparsed.
enum Members {
    Fields(Fields),
    Items(Vec<Json>),
}

impl Json {
    /// Returns JSON's `null`.
    pub const fn null() -> Self {
        Self(None)
    }

    /// Serialises one of Belay's own types, which cannot fail.
    pub fn of(value: &impl Serialize) -> Self {
        Self::try_of(value).expect("Belay's types have only string keys")
    }

    /// Serialises a value that JSON may be unable to hold.
    pub fn try_of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(Self::from_compact)
    }

    /// Parses JSON that comes from outside, and refuses a number that parsing would round.
    pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
        let parsed = serde_json::from_slice(bytes)?;
        check_numbers(bytes).map_err(serde_json::Error::custom)?;
        Ok(parsed)
    }

    fn from_compact(text: Box<RawValue>) -> Self {
        let shared = |text| Shared { text, tree: OnceLock::new(), members: OnceLock::new() };
        Self((text.get() != "null").then(|| Arc::new(shared(text))))
    }

    fn raw(&self) -> &RawValue {
        self.0.as_ref().map_or(RawValue::NULL, |shared| &shared.text)
    }

    /// Returns the whole value as a tree. If it may be large, prefer [`Self::field`] and the like.
    pub fn value(&self) -> &Value {
        let Some(shared) = &self.0 else { return &Value::Null };
        shared.tree.get_or_init(|| serde_json::from_str(self.text()).expect(WELL_FORMED))
    }

    /// Returns the compact text, without parsing it.
    pub fn text(&self) -> &str {
        self.raw().get()
    }

    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_object(&self) -> bool {
        self.text().starts_with('{')
    }

    pub fn is_list(&self) -> bool {
        self.text().starts_with('[')
    }

    /// Returns an object's fields in order, or `None` for any other value.
    pub fn fields(&self) -> Option<&Fields> {
        match self.is_object().then(|| self.members())?? {
            Members::Fields(fields) => Some(fields),
            Members::Items(_) => None,
        }
    }

    /// Returns one field of an object.
    pub fn field(&self, name: &str) -> Option<&Json> {
        self.fields()?.get(name)
    }

    /// Returns a list's items, or `None` for any other value.
    pub fn items(&self) -> Option<&[Json]> {
        match self.is_list().then(|| self.members())?? {
            Members::Items(items) => Some(items),
            Members::Fields(_) => None,
        }
    }

    /// Returns the length of a list, without allocating its items.
    pub fn count_items(&self) -> Option<usize> {
        serde_json::from_str::<Vec<IgnoredAny>>(self.text()).ok().map(|items| items.len())
    }

    fn members(&self) -> Option<&Members> {
        let members = self.0.as_ref()?.members.get_or_init(|| {
            Box::new(if self.is_object() {
                let fields: Fields<Box<RawValue>> =
                    serde_json::from_str(self.text()).expect(WELL_FORMED);
                let fields = fields.into_iter().map(|(name, it)| (name, Self::from_compact(it)));
                Members::Fields(fields.collect())
            } else {
                let items: Vec<_> = serde_json::from_str(self.text()).expect(WELL_FORMED);
                Members::Items(items.into_iter().map(Self::from_compact).collect())
            })
        });
        Some(members)
    }

    /// Hashes the content, ignoring the order of keys and treating 1.0 as equal to 1.
    pub fn digest(&self) -> String {
        let mut source = serde_json::Deserializer::from_str(self.text());
        digest(&[&compact::write(&mut source, Form::Canonical).expect(WELL_FORMED)])
    }

    /// Checks the value against a size limit and against [`MAX_DEPTH`].
    pub fn within(&self, max_bytes: usize) -> Result<(), LimitError> {
        let bytes = self.text().len();
        if bytes > max_bytes {
            return Err(LimitError::TooLarge { bytes, max_bytes });
        }
        if self.is_deeper_than(MAX_DEPTH) {
            return Err(LimitError::TooDeep);
        }
        Ok(())
    }

    /// Whether lists and objects nest more than `levels` deep.
    pub fn is_deeper_than(&self, levels: usize) -> bool {
        scan::is_deeper_than(self.text(), levels)
    }
}

/// Returns the number as an integer, if it is whole and a double holds it exactly.
pub fn whole(number: &Number) -> Option<i64> {
    number.as_i64().or_else(|| whole_double(number.as_f64()?))
}

/// Returns a double as an integer, if it is whole and small enough to be exact.
pub fn whole_double(real: f64) -> Option<i64> {
    (real.fract() == 0.0 && real.abs() <= (1_u64 << 53) as f64).then_some(real as i64)
}

/// Hashes texts to 96 bits in hexadecimal. Their lengths are hashed too, so moving a boundary
/// changes the result.
pub fn digest(parts: &[&str]) -> String {
    hash_of_parts(parts.iter().copied()).to_hex()[..24].to_owned()
}

/// Returns the whole hash that a [`digest`] is the start of.
pub fn hash_of_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize()
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        let json = Self::of(&value);
        if let Some(shared) = json.0.as_ref().filter(|_| json.text().len() <= MAX_TREE_BYTES) {
            shared.tree.get_or_init(|| Box::new(value));
        }
        json
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text() || self.value() == other.value()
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
            self.raw().serialize(serializer)
        } else {
            serializer.serialize_str(self.text())
        }
    }
}

impl JsonSchema for Json {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = if deserializer.is_human_readable() {
            compact::write(deserializer, Form::AsGiven)?
        } else {
            // Belay wrote this text, so it is compact already.
            String::deserialize(deserializer)?
        };
        RawValue::from_string(text).map(Self::from_compact).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Json, String> {
        Json::parse(text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_text_is_what_a_tree_would_give() {
        for text in [
            r#" { "b" : [ 1, 25.00, -0, 1e3, "\u00e9\n\"" , { } , [ ] ], "a": null } "#,
            r#"{"k": 1, "other": {"k": true, "k": [2]}, "k": 9000}"#,
            "18446744073709551615",
        ] {
            let tree: Value = serde_json::from_str(text).unwrap();
            assert_eq!(parse(text).unwrap().text(), tree.to_string());
        }
    }

    #[test]
    fn a_digest_ignores_the_order_of_keys_and_a_zero_fraction() {
        let json = parse(r#"{"b": [{"y": 1.0, "x": 0.5}], "a": "1.0"}"#).unwrap();
        assert_eq!(json.digest(), digest(&[r#"{"a":"1.0","b":[{"x":0.5,"y":1}]}"#]));
        for sorted in [r#"{"a":1,"a b":2}"#, r#"{"\n":1,"A":2}"#] {
            let fields = parse(sorted).unwrap().value().as_object().unwrap().clone();
            let reversed = Json::from(fields.into_iter().rev().collect::<Value>());
            assert_eq!(reversed.digest(), digest(&[sorted]));
        }
    }

    #[test]
    fn a_number_is_kept_whole_or_refused() {
        for kept in [
            "[18446744073709551615, -9223372036854775808]",
            "[1e20, 6.02214076e23, 0.33333333333333333333333333]",
            r#"["89490200001234567891", "\"89490200001234567891"]"#,
        ] {
            assert!(parse(kept).is_ok(), "{kept}");
        }
        for number in ["89490200001234567891", "-9223372036854775809", "12345678901234567891.00"] {
            let refusal = parse(&format!(r#"{{"a\\": {number}}}"#)).unwrap_err();
            assert!(refusal.contains(number) && refusal.contains("quotes"), "{refusal}");
        }
    }

    #[test]
    fn brackets_in_a_text_are_no_nesting() {
        let nested = |levels| format!("{}\"[{{\"{}", "[".repeat(levels), "]".repeat(levels));
        assert!(parse(&nested(MAX_DEPTH)).unwrap().within(usize::MAX).is_ok());
        assert!(parse(&nested(MAX_DEPTH + 1)).unwrap().within(usize::MAX).is_err());
    }
}
