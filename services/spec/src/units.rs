//! Durations such as `30s` and sizes such as `128MB`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const SIZE_UNITS: [(&str, u64); 7] = [
    ("GB", 1 << 30),
    ("MB", 1 << 20),
    ("KB", 1 << 10),
    ("B", 1),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
];
const LONGEST_MS: u64 = 3650 * 86_400_000;

/// A length of time, such as 250ms, 30s, 5m, 2h or 7d.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub struct Duration {
    pub ms: i64,
}

/// An amount of memory, such as 128MB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub struct Size {
    pub bytes: u64,
}

/// A value that is not a valid duration or size.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error("{0} is not a duration such as 250ms, 30s, 5m, 2h or 7d")]
    NotADuration(Value),
    #[error("{0} is longer than the limit of 3650d")]
    TooLong(Value),
    #[error("{0} is not a size such as 512KB, 128MB or 2GB")]
    NotASize(Value),
}

fn parse(written: &Value, units: &[(&str, u64)]) -> Option<u64> {
    let text = written.as_str()?.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (_, scale) = units.iter().find(|(name, _)| *name == unit.trim())?;
    Some((number.parse::<f64>().ok()? * *scale as f64).round() as u64)
}

fn write(amount: u64, units: &[(&str, u64)]) -> String {
    let whole = units.iter().find(|(_, scale)| amount.is_multiple_of(*scale));
    let (name, scale) = whole.expect("every table has a unit of one");
    format!("{}{name}", amount / scale)
}

impl TryFrom<Value> for Duration {
    type Error = UnitError;

    fn try_from(written: Value) -> Result<Self, UnitError> {
        match parse(&written, &TIME_UNITS) {
            Some(ms @ ..=LONGEST_MS) => Ok(Self { ms: ms as i64 }),
            Some(_) => Err(UnitError::TooLong(written)),
            None => Err(UnitError::NotADuration(written)),
        }
    }
}

impl TryFrom<Value> for Size {
    type Error = UnitError;

    fn try_from(written: Value) -> Result<Self, UnitError> {
        let bytes = parse(&written, &SIZE_UNITS).filter(|bytes| *bytes > 0);
        bytes.map(|bytes| Self { bytes }).ok_or(UnitError::NotASize(written))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&write(self.ms as u64, &TIME_UNITS))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&write(self.bytes, &SIZE_UNITS))
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn durations_are_read_and_written_back() {
        for (text, ms, written) in
            [("250ms", 250, "250ms"), ("1.5s", 1500, "1500ms"), ("120 m", 7_200_000, "2h")]
        {
            let duration = Duration::try_from(json!(text)).unwrap();
            assert_eq!((duration.ms, duration.to_string().as_str()), (ms, written));
        }
    }

    #[test]
    fn what_has_no_unit_or_no_end_is_refused() {
        for bad in [json!(30), json!("30"), json!("-1s"), json!("s"), json!("9e9d"), json!("9999d")]
        {
            assert!(Duration::try_from(bad.clone()).is_err(), "{bad}");
        }
        assert!(Size::try_from(json!("0MB")).is_err());
        assert_eq!(Size::try_from(json!("128MB")).unwrap().bytes, 128 << 20);
    }
}
