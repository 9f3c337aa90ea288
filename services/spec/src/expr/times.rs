//! Times, plain dates and durations, as tickets and workflows write them.

use std::sync::{Arc, LazyLock};

use cel::extractors::Arguments;
use cel::{ExecutionError, Value};
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use regex::Regex;

const LOCAL_FORMATS: [&str; 4] =
    ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"];
const NANOSECONDS: [(&str, f64); 7] =
    [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12), ("d", 8.64e13)];

type Outcome = Result<Value, ExecutionError>;

/// Implements `timestamp(time)` and `timestamp(time, zone)`. The zone applies to text with no
/// offset.
pub(super) fn timestamp(Arguments(arguments): Arguments) -> Outcome {
    let (time, _) = time_and_zone(&arguments).map_err(|it| refusal("timestamp", it))?;
    Ok(Value::Timestamp(time))
}

/// Implements `date(time)` and `date(time, zone)`, which give the day as `2027-05-03`, in UTC
/// unless a zone is named.
pub(super) fn date(Arguments(arguments): Arguments) -> Outcome {
    let (time, zone) = time_and_zone(&arguments).map_err(|it| refusal("date", it))?;
    Ok(Value::String(Arc::new(time.with_timezone(&zone).date_naive().to_string())))
}

/// Converts a time to UTC, in which standard CEL reads its hours and other parts whatever its
/// offset.
pub(super) fn in_utc(value: Value) -> Outcome {
    Ok(match value {
        Value::Timestamp(time) => Value::Timestamp(time.to_utc().fixed_offset()),
        other => other,
    })
}

/// Implements `duration`. The interpreter's own has no days, and silently stops at an unknown unit.
pub(super) fn duration(value: Value) -> Outcome {
    let span = match &value {
        Value::Duration(span) => Some(*span),
        Value::String(text) => read_duration(text.trim()),
        _ => None,
    };
    span.map(Value::Duration).ok_or_else(|| {
        refusal("duration", "it needs a text such as '250ms', '1h30m' or '30d', under 292 years")
    })
}

fn read_duration(text: &str) -> Option<TimeDelta> {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([0-9.]+) ?([a-z]+) ?").expect("the pattern is sound"));
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = 0_i128;
    while rest != "0" {
        let (part, [amount, unit]) = PART.captures(rest)?.extract();
        let (_, scale) = NANOSECONDS.iter().find(|(name, _)| *name == unit)?;
        let amount = amount.parse::<f64>().ok().filter(|amount| *amount < 1e19)?;
        total += amount.trunc() as i128 * *scale as i128 + (amount.fract() * scale).round() as i128;
        rest = &rest[part.len()..];
        if rest.is_empty() || total > i64::MAX.into() {
            break;
        }
    }
    let span = TimeDelta::nanoseconds(total.try_into().ok()?);
    Some(if text.starts_with('-') { -span } else { span })
}

fn time_and_zone(arguments: &[Value]) -> Result<(DateTime<FixedOffset>, Tz), String> {
    let (time, zone) = match arguments {
        [time] => (time, None),
        [time, Value::String(name)] => {
            let unknown = |_| format!("there is no time zone `{name}`; name one as 'Europe/Oslo'");
            (time, Some(name.parse().map_err(unknown)?))
        }
        _ => return Err("it needs a time, and may have the name of a zone".to_owned()),
    };
    let time = match time {
        Value::Timestamp(time) => *time,
        Value::String(text) => read_time(text.trim(), zone)?,
        // CEL's times end with the year 9999, which also catches milliseconds given as seconds.
        Value::Int(seconds @ -62_135_596_800..=253_402_300_799) => {
            DateTime::from_timestamp(*seconds, 0).unwrap_or_default().fixed_offset()
        }
        _ => return Err("it needs a text, or the seconds since 1970".to_owned()),
    };
    Ok((time, zone.unwrap_or(Tz::UTC)))
}

fn read_time(text: &str, zone: Option<Tz>) -> Result<DateTime<FixedOffset>, String> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(time);
    }
    // The parser would take the 03 of 03-05-27 for a year.
    let starts_with_a_year = text.find('-') == Some(4);
    let day = text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN));
    let clock = LOCAL_FORMATS.iter().find_map(|it| NaiveDateTime::parse_from_str(text, it).ok());
    let Some(local) = day.or(clock).filter(|_| starts_with_a_year) else {
        return Err(format!("`{text}` is no time such as 2027-05-03 or 2027-05-03T14:00:00Z"));
    };
    let zone = zone.or(day.map(|_| Tz::UTC)).ok_or_else(|| {
        format!("`{text}` has no offset; name its zone, as in timestamp(text, 'Europe/Oslo')")
    })?;
    let time = zone.from_local_datetime(&local).single().ok_or_else(|| {
        format!("the clocks of {zone} skip or repeat `{text}`; write it with its offset")
    })?;
    Ok(time.fixed_offset())
}

fn refusal(function: &str, cause: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, cause)
}
