//! Converts between JSON and CEL values.

use std::collections::HashMap;
use std::fmt;

use belay_protocol::Json;
use belay_protocol::json::whole_double;
use cel::Value as Cel;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value as the interpreter holds it.
pub(super) type Bound = Box<dyn Val>;

/// Converts straight from the text, so that a large value is never also held as a JSON tree.
pub(super) fn to_cel(json: &Json) -> Bound {
    serde_json::from_str::<Read>(json.text()).expect("any JSON is a CEL value").0
}

pub(super) fn map<'a>(fields: impl IntoIterator<Item = (&'a str, Bound)>) -> Bound {
    let fields = fields.into_iter().map(|(name, value)| (CelMapKey::from(name.to_owned()), value));
    Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
}

pub(super) fn to_json(value: &Cel) -> Result<Json, String> {
    Json::try_of(&Written(value)).map_err(|cause| cause.to_string())
}

struct Read(Bound);

impl<'de> Deserialize<'de> for Read {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader).map(Self)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Bound;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Bound, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Bound, E> {
        Ok(Box::new(CelBool::from(truth)))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Bound, E> {
        Ok(Box::new(CelInt::from(number)))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Bound, E> {
        match i64::try_from(number) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => Ok(Box::new(CelUInt::from(number))),
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Bound, E> {
        match whole_double(number) {
            Some(whole) => self.visit_i64(whole),
            None => Ok(Box::new(CelDouble::from(number))),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Bound, E> {
        Ok(Box::new(CelString::from(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Bound, A::Error> {
        let mut list = Vec::new();
        while let Some(Read(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(Box::new(CelList::from(list)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Bound, A::Error> {
        let mut map = HashMap::new();
        while let Some((name, Read(field))) = fields.next_entry::<String, _>()? {
            map.insert(CelMapKey::from(name), field);
        }
        Ok(Box::new(CelMap::from(map)))
    }
}

struct Written<'v>(&'v Cel);

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unfit = |what: &dyn fmt::Display| {
            Err(S::Error::custom(format!("it gave {what}, which JSON cannot hold")))
        };
        match self.0 {
            Cel::Null => serializer.serialize_unit(),
            Cel::Bool(truth) => serializer.serialize_bool(*truth),
            Cel::Int(whole) => serializer.serialize_i64(*whole),
            Cel::UInt(whole) => serializer.serialize_u64(*whole),
            Cel::Float(real) if real.is_finite() => serializer.serialize_f64(*real),
            Cel::Float(real) => unfit(real),
            Cel::String(text) => serializer.serialize_str(text),
            Cel::Timestamp(time) => serializer.serialize_str(&time.to_rfc3339()),
            Cel::Duration(span) => format!("{}ms", span.num_milliseconds()).serialize(serializer),
            Cel::List(items) => serializer.collect_seq(items.iter().map(Written)),
            Cel::Map(map) => {
                let mut fields: Vec<_> = map.map.iter().collect();
                fields.sort_by_key(|(key, _)| *key);
                // The keys 1 and '1' are one key in JSON.
                let fields = fields.into_iter().map(|(key, it)| (key.to_string(), Written(it)));
                fields.collect::<indexmap::IndexMap<_, _>>().serialize(serializer)
            }
            other => unfit(&other.type_of()),
        }
    }
}
