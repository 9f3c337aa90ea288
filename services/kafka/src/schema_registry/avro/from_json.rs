//! Turns JSON into an Avro value of a schema. It takes the forms that [`super::to_json`] gives.
//!
//! Invariant: nothing is dropped, and no decimal or time is rounded. An error names the place and
//! never the value, which may be a secret.

use apache_avro::schema::{
    DecimalSchema, InnerDecimalSchema, NamesRef, RecordSchema, SchemaKind, UnionSchema,
};
use apache_avro::types::Value as Avro;
use apache_avro::{Days, Decimal, Duration, Millis, Months, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_protocol::json::whole;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::Sign;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use serde_json::{Map, Value};

use super::definition;

const MILLI_NS: i128 = 1_000_000;
const MICRO_NS: i128 = 1_000;
const DAY_NS: i128 = 86_400_000 * MILLI_NS;
/// This bounds the work of scaling a number such as 1e999999999.
const MAX_EXPONENT: u64 = 1000;

/// Where a value departs from its schema.
#[derive(Debug, thiserror::Error)]
#[error("`{path}` {cause}")]
pub(super) struct Mismatch {
    path: String,
    cause: String,
}

#[derive(Clone, Copy)]
struct Converter<'a> {
    names: &'a NamesRef<'a>,
    /// Whether the value is a field's default, in which Avro writes each byte as one character.
    is_default: bool,
}

pub(super) fn convert<'a>(
    value: &Value,
    schema: &'a Schema,
    names: &'a NamesRef<'a>,
) -> Result<Avro, Mismatch> {
    Converter { names, is_default: false }.convert(value, schema, "$")
}

impl<'a> Converter<'a> {
    fn convert(self, value: &Value, schema: &'a Schema, path: &str) -> Result<Avro, Mismatch> {
        match (value, definition(schema, self.names)) {
            (_, Schema::Union(union)) => self.union(value, union, path),
            (Value::Object(fields), Schema::Record(record)) => self.record(fields, record, path),
            (Value::Array(items), Schema::Array(array)) => (items.iter().enumerate())
                .map(|(index, item)| self.convert(item, &array.items, &format!("{path}[{index}]")))
                .collect::<Result<_, _>>()
                .map(Avro::Array),
            (Value::Object(entries), Schema::Map(map)) => (entries.iter())
                .map(|(key, it)| {
                    Ok((key.clone(), self.convert(it, &map.types, &format!("{path}.*"))?))
                })
                .collect::<Result<_, _>>()
                .map(Avro::Map),
            (_, schema) => self
                .scalar(value, schema)
                .ok_or_else(|| mismatch(path, format!("must be {}", describe(schema)))),
        }
    }

    /// Takes the first branch that fits. Of the mismatches, the deepest is the most telling.
    fn union(self, value: &Value, union: &'a UnionSchema, path: &str) -> Result<Avro, Mismatch> {
        let mut closest = mismatch(path, "fits no branch of its union".to_owned());
        for (index, branch) in union.variants().iter().enumerate() {
            match self.convert(value, branch, path) {
                Ok(converted) => return Ok(Avro::Union(index as u32, Box::new(converted))),
                Err(_) if matches!(branch, Schema::Null) => {}
                Err(other) if other.path.len() >= closest.path.len() => closest = other,
                Err(_) => {}
            }
        }
        Err(closest)
    }

    fn record(
        self,
        given: &Map<String, Value>,
        record: &'a RecordSchema,
        path: &str,
    ) -> Result<Avro, Mismatch> {
        if let Some(name) =
            given.keys().find(|name| record.fields.iter().all(|it| it.name != **name))
        {
            return Err(mismatch(&format!("{path}.{name}"), "is not in the schema".to_owned()));
        }
        let fields = record.fields.iter().map(|field| {
            let path = format!("{path}.{}", field.name);
            let value = match (given.get(&field.name), &field.default) {
                (Some(value), _) => self.convert(value, &field.schema, &path),
                (None, Some(default)) => {
                    Self { is_default: true, ..self }.convert(default, &field.schema, &path)
                }
                (None, None) => (self.convert(&Value::Null, &field.schema, &path))
                    .map_err(|_| mismatch(&path, "is missing".to_owned())),
            };
            Ok((field.name.clone(), value?))
        });
        fields.collect::<Result<_, _>>().map(Avro::Record)
    }

    fn scalar(self, value: &Value, schema: &Schema) -> Option<Avro> {
        Some(match schema {
            Schema::Null => value.is_null().then_some(Avro::Null)?,
            Schema::Boolean => Avro::Boolean(value.as_bool()?),
            Schema::Int => Avro::Int(integer(value)?),
            Schema::Long => Avro::Long(integer(value)?),
            Schema::Float => Avro::Float(Some(value.as_f64()? as f32).filter(|it| it.is_finite())?),
            Schema::Double => Avro::Double(value.as_f64()?),
            Schema::String => Avro::String(value.as_str()?.to_owned()),
            Schema::Bytes => Avro::Bytes(self.bytes(value)?),
            Schema::Fixed(fixed) => {
                Avro::Fixed(fixed.size, self.bytes(value).filter(|it| it.len() == fixed.size)?)
            }
            Schema::Enum(choices) => {
                let index = choices.symbols.iter().position(|symbol| value == symbol.as_str())?;
                Avro::Enum(index as u32, choices.symbols[index].clone())
            }
            Schema::Uuid(_) => Avro::Uuid(value.as_str()?.parse().ok()?),
            Schema::Decimal(_) if self.is_default => {
                Avro::Decimal(Decimal::new(self.bytes(value)?).ok()?)
            }
            Schema::Decimal(form) => Avro::Decimal(decimal(&number(value)?, form)?),
            Schema::BigDecimal => Avro::BigDecimal(number(value)?),
            Schema::Date => Avro::Date(count(value, DAY_NS, since_epoch_day)?),
            Schema::TimeMillis => Avro::TimeMillis(count(value, MILLI_NS, since_midnight)?),
            Schema::TimeMicros => Avro::TimeMicros(count(value, MICRO_NS, since_midnight)?),
            Schema::TimestampMillis => Avro::TimestampMillis(count(value, MILLI_NS, since_epoch)?),
            Schema::TimestampMicros => Avro::TimestampMicros(count(value, MICRO_NS, since_epoch)?),
            Schema::TimestampNanos => Avro::TimestampNanos(count(value, 1, since_epoch)?),
            Schema::LocalTimestampMillis => {
                Avro::LocalTimestampMillis(count(value, MILLI_NS, since_local_epoch)?)
            }
            Schema::LocalTimestampMicros => {
                Avro::LocalTimestampMicros(count(value, MICRO_NS, since_local_epoch)?)
            }
            Schema::LocalTimestampNanos => {
                Avro::LocalTimestampNanos(count(value, 1, since_local_epoch)?)
            }
            Schema::Duration(_) => Avro::Duration(Duration::new(
                Months::new(integer(value.get("months")?)?),
                Days::new(integer(value.get("days")?)?),
                Millis::new(integer(value.get("milliseconds")?)?),
            )),
            _ => return None,
        })
    }

    fn bytes(self, value: &Value) -> Option<Vec<u8>> {
        let text = value.as_str()?;
        match self.is_default {
            true => text.chars().map(|c| u8::try_from(c).ok()).collect(),
            false => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

fn mismatch(path: &str, cause: String) -> Mismatch {
    Mismatch { path: path.to_owned(), cause }
}

fn describe(schema: &Schema) -> String {
    match schema {
        Schema::Enum(choices) => format!("one of {}", choices.symbols.join(", ")),
        Schema::Decimal(it) => {
            format!("a decimal of {} digits, {} of them after the point", it.precision, it.scale)
        }
        Schema::Bytes | Schema::Fixed(_) => "bytes of the right length, in base64".to_owned(),
        other => format!("of Avro's type {:?}", SchemaKind::from(other)),
    }
}

fn integer<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64().or_else(|| whole(value.as_number()?))?.try_into().ok()
}

fn number(value: &Value) -> Option<BigDecimal> {
    let text =
        value.as_str().map(str::to_owned).or_else(|| Some(value.as_number()?.to_string()))?;
    let parsed: BigDecimal = text.parse().ok()?;
    (parsed.fractional_digit_count().unsigned_abs() <= MAX_EXPONENT).then_some(parsed)
}

fn decimal(number: &BigDecimal, form: &DecimalSchema) -> Option<Decimal> {
    let scaled = number.with_scale(form.scale as i64);
    let is_exact = scaled == *number && scaled.digits() <= form.precision.get() as u64;
    let (digits, _) = is_exact.then(|| scaled.into_bigint_and_exponent())?;
    let bytes = digits.to_signed_bytes_be();
    let padding = match &form.inner {
        InnerDecimalSchema::Fixed(fixed) => fixed.size.checked_sub(bytes.len())?,
        InnerDecimalSchema::Bytes => 0,
    };
    let sign = if digits.sign() == Sign::Minus { 0xff } else { 0 };
    Decimal::new([vec![sign; padding], bytes].concat()).ok()
}

/// Takes Avro's own count of units, or works it out from a time as text.
fn count<T: TryFrom<i64>>(
    value: &Value,
    unit_ns: i128,
    read: fn(&str) -> Option<TimeDelta>,
) -> Option<T> {
    let Some(text) = value.as_str() else { return integer(value) };
    let span = read(text)?;
    let ns = i128::from(span.num_seconds()) * 1000 * MILLI_NS + i128::from(span.subsec_nanos());
    i64::try_from(ns / unit_ns).ok().filter(|_| ns % unit_ns == 0)?.try_into().ok()
}

fn since_epoch(text: &str) -> Option<TimeDelta> {
    Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc() - DateTime::UNIX_EPOCH)
}

fn since_local_epoch(text: &str) -> Option<TimeDelta> {
    Some(text.parse::<NaiveDateTime>().ok()?.and_utc() - DateTime::UNIX_EPOCH)
}

fn since_epoch_day(text: &str) -> Option<TimeDelta> {
    Some(text.parse::<NaiveDate>().ok()? - DateTime::UNIX_EPOCH.date_naive())
}

fn since_midnight(text: &str) -> Option<TimeDelta> {
    Some(text.parse::<NaiveTime>().ok()? - NaiveTime::MIN)
}
