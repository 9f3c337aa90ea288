//! A contract's `rate_limit`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{InvalidName, check_name};

const MICROS_PER_UNIT: [(&str, f64); 3] = [("s", 1e6), ("m", 60e6), ("h", 3600e6)];
/// The pause between two calls is from a microsecond to a day.
const INTERVALS_US: std::ops::RangeInclusive<f64> = 1.0..=86_400e6;

/// A rate, and the name under which contracts share it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct RateLimit {
    pub rate: Rate,
    pub name: Option<String>,
}

/// A number of calls in a second, a minute or an hour.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Rate {
    /// The rate as it was written.
    pub text: String,
    /// The time from one call to the next, in microseconds.
    #[serde(skip)]
    pub interval_us: i64,
}

/// Why a value is not a rate limit.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRateLimit {
    #[error("{0} is not a rate such as 5/s, 300/m or 1000/h")]
    NotARate(Value),
    #[error("{0} is not between one call a day and a million a second")]
    OutOfRange(Value),
    #[error("a rate limit has `rate` and `name`, and no `{0}`")]
    UnknownKey(String),
    #[error(transparent)]
    Name(#[from] InvalidName),
}

impl TryFrom<Value> for RateLimit {
    type Error = InvalidRateLimit;

    fn try_from(written: Value) -> Result<Self, InvalidRateLimit> {
        let Some(fields) = written.as_object() else {
            return Ok(Self { rate: Rate::read(&written)?, name: None });
        };
        if let Some(key) = fields.keys().find(|key| !["rate", "name"].contains(&key.as_str())) {
            return Err(InvalidRateLimit::UnknownKey(key.clone()));
        }
        let name = Some(&written["name"]).filter(|name| !name.is_null());
        let name = name.map(|name| name.as_str().map_or_else(|| name.to_string(), str::to_owned));
        name.as_deref().map(check_name).transpose()?;
        Ok(Self { rate: Rate::read(&written["rate"])?, name })
    }
}

impl Rate {
    fn read(written: &Value) -> Result<Self, InvalidRateLimit> {
        let parse = |text: &str| {
            let (calls, unit) = text.split_once('/')?;
            let (_, micros) = MICROS_PER_UNIT.iter().find(|(name, _)| *name == unit.trim())?;
            Some(micros / calls.trim().parse::<f64>().ok()?)
        };
        match written.as_str().and_then(|text| Some((text, parse(text)?))) {
            Some((text, interval_us)) if INTERVALS_US.contains(&interval_us) => {
                Ok(Self { text: text.to_owned(), interval_us: interval_us.ceil() as i64 })
            }
            Some(_) => Err(InvalidRateLimit::OutOfRange(written.clone())),
            None => Err(InvalidRateLimit::NotARate(written.clone())),
        }
    }

    /// Returns how many calls a second it allows.
    pub fn per_second(&self) -> f64 {
        1e6 / self.interval_us as f64
    }
}

impl JsonSchema for RateLimit {
    fn schema_name() -> Cow<'static, str> {
        "RateLimit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rate = json_schema!({"type": "string", "description": "Such as 5/s, 300/m or 1000/h."});
        let name = json_schema!({
            "type": ["string", "null"], "description": "Contracts with the same name share one limit."
        });
        json_schema!({"anyOf": [rate, {
            "type": "object", "properties": {"rate": rate, "name": name},
            "required": ["rate"], "additionalProperties": false,
        }]})
    }
}
