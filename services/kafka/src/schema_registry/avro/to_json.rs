//! Turns an Avro value into JSON, with logical types in the forms that expressions read.

use anyhow::{Result, bail};
use apache_avro::Schema;
use apache_avro::schema::NamesRef;
use apache_avro::types::Value as Avro;
use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;
use chrono::{DateTime, Datelike, NaiveTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Number, Value, json};

use super::definition;

/// A decimal with more places than this, or a larger exponent, is written with its exponent.
const MAX_PLAIN_SCALE: u64 = 400;

pub(super) fn convert<'a>(value: Avro, schema: &'a Schema, names: &NamesRef<'a>) -> Result<Value> {
    let inner = |value, schema| convert(value, schema, names);
    Ok(match (value, definition(schema, names)) {
        (Avro::Union(index, value), Schema::Union(union)) => {
            inner(*value, union.get_variant(index as usize)?)?
        }
        (Avro::Record(fields), Schema::Record(record)) => (fields.into_iter().zip(&record.fields))
            .map(|((name, value), field)| Ok((name, inner(value, &field.schema)?)))
            .collect::<Result<_>>()?,
        (Avro::Array(items), Schema::Array(array)) => {
            items.into_iter().map(|item| inner(item, &array.items)).collect::<Result<_>>()?
        }
        (Avro::Map(entries), Schema::Map(map)) => {
            // A record that is read again must give the same text.
            let mut entries = Vec::from_iter(entries);
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            let entries =
                entries.into_iter().map(|(key, value)| Ok((key, inner(value, &map.types)?)));
            entries.collect::<Result<_>>()?
        }
        (Avro::Decimal(digits), Schema::Decimal(form)) => {
            decimal(&BigDecimal::new(digits.into(), form.scale as i64))
        }
        (value, _) => scalar(value)?,
    })
}

fn scalar(value: Avro) -> Result<Value> {
    Ok(match value {
        Avro::Null => Value::Null,
        Avro::Boolean(truth) => truth.into(),
        Avro::Int(number) => number.into(),
        Avro::Long(number) => number.into(),
        // Widening 0.1 itself would give 0.10000000149.
        Avro::Float(number) => real(number.to_string().parse()?),
        Avro::Double(number) => real(number),
        Avro::BigDecimal(number) => decimal(&number),
        Avro::String(text) | Avro::Enum(_, text) => text.into(),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => BASE64_STANDARD.encode(bytes).into(),
        Avro::Uuid(uuid) => uuid.to_string().into(),
        Avro::Date(days) => {
            let time = DateTime::from_timestamp(i64::from(days) * 86_400, 0);
            written(time, days.into(), |time| time.date_naive().to_string())
        }
        Avro::TimeMillis(ms) => time_of_day(TimeDelta::milliseconds(ms.into())),
        Avro::TimeMicros(us) => time_of_day(TimeDelta::microseconds(us)),
        Avro::TimestampMillis(ms) => written(DateTime::from_timestamp_millis(ms), ms, instant),
        Avro::TimestampMicros(us) => written(DateTime::from_timestamp_micros(us), us, instant),
        Avro::TimestampNanos(ns) => instant(DateTime::from_timestamp_nanos(ns)).into(),
        Avro::LocalTimestampMillis(ms) => written(DateTime::from_timestamp_millis(ms), ms, local),
        Avro::LocalTimestampMicros(us) => written(DateTime::from_timestamp_micros(us), us, local),
        Avro::LocalTimestampNanos(ns) => local(DateTime::from_timestamp_nanos(ns)).into(),
        Avro::Duration(span) => json!({
            "months": u32::from(span.months()),
            "days": u32::from(span.days()),
            "milliseconds": u32::from(span.millis()),
        }),
        _ => bail!("a value does not have the type that its schema gives it"),
    })
}

/// JSON has no number for NaN or an infinity.
fn real(number: f64) -> Value {
    Number::from_f64(number).map_or_else(|| number.to_string().into(), Value::Number)
}

/// Gives a number if that keeps every digit, and otherwise text.
fn decimal(number: &BigDecimal) -> Value {
    let is_plain = number.fractional_digit_count().unsigned_abs() <= MAX_PLAIN_SCALE;
    let text = if is_plain { number.to_plain_string() } else { number.to_scientific_notation() };
    let is_exact =
        |parsed: &Number| parsed.to_string().parse().is_ok_and(|it: BigDecimal| it == *number);
    text.parse()
        .ok()
        .filter(|it| is_plain && is_exact(it))
        .map_or_else(|| text.into(), Value::Number)
}

/// Producers mark "never" with times that no calendar has, and those stay numbers.
fn written(time: Option<DateTime<Utc>>, count: i64, write: fn(DateTime<Utc>) -> String) -> Value {
    time.filter(|it| (1..=9999).contains(&it.year())).map_or(count.into(), |it| write(it).into())
}

fn instant(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

fn local(time: DateTime<Utc>) -> String {
    instant(time).trim_end_matches('Z').to_owned()
}

fn time_of_day(since_midnight: TimeDelta) -> Value {
    (NaiveTime::MIN + since_midnight).to_string().into()
}
