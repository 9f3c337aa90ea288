//! Converts between written dates and timestamps, in the user's time zone.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::dates;
pub use crate::dates::DateOrder;

/// The time zone and the date order in which a user writes times.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Calendar {
    #[serde(deserialize_with = "time_zone")]
    pub timezone: TimeZone,
    pub date_order: Option<DateOrder>,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { timezone: TimeZone::UTC, date_order: None }
    }
}

/// A parsed date or time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub at: Timestamp,
    /// Only the date was given, and `at` is its start.
    pub is_whole_day: bool,
}

/// Why a text gives no timestamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeError {
    Unreadable,
    AmbiguousDate,
}

impl TimeError {
    /// Returns the cause and the fix. `settings_file` is where the caller's user sets `date_order`.
    pub fn explain(self, written: &str, settings_file: &str) -> String {
        match self {
            Self::Unreadable => {
                format!("`{written}` is not a date; write it as 2026-03-14 or 2026-03-14 09:30")
            }
            Self::AmbiguousDate => {
                format!(
                    "`{written}` may be day or month first; give --date-order, or set date_order in {settings_file}"
                )
            }
        }
    }
}

/// Parses a date or a time. One without an offset is in the calendar's time zone.
pub fn parse(written: &str, calendar: &Calendar) -> Result<Moment, TimeError> {
    let dates::ParsedDate { date, time, offset } = dates::read(written, calendar.date_order)
        .map_err(|error| match error {
            dates::DateError::Ambiguous => TimeError::AmbiguousDate,
            dates::DateError::Placeholder | dates::DateError::Unreadable => TimeError::Unreadable,
        })?;
    let zone = offset.map_or_else(|| calendar.timezone.clone(), Offset::to_time_zone);
    let at = zone.to_timestamp(date.to_datetime(time.unwrap_or_default()));
    Ok(Moment { at: at.map_err(|_| TimeError::Unreadable)?, is_whole_day: time.is_none() })
}

/// Formats a timestamp in RFC 3339, in the calendar's time zone.
pub fn local(at: Timestamp, calendar: &Calendar) -> String {
    at.display_with_offset(calendar.timezone.to_offset(at)).to_string()
}

/// Deserialises a time zone from its IANA name.
pub fn time_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
    let name = String::deserialize(deserializer)?;
    TimeZone::get(&name)
        .map_err(|_| D::Error::custom(format!("`{name}` is not a time zone such as Asia/Shanghai")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_in_the_users_zone() {
        let calendar: Calendar = serde_json::from_str(r#"{"timezone": "Asia/Shanghai"}"#).unwrap();
        for written in [
            "2026-03-14 21:05",
            "2026-03-14T13:05:00.000Z",
            "2026-03-14T08:05:00-05:00",
            "3/14/26 9:05 PM",
            "46095.878472",
            "1773493500",
        ] {
            assert_eq!(
                parse(written, &calendar).map(|m| local(m.at, &calendar)),
                Ok("2026-03-14T21:05:00+08:00".into())
            );
        }
    }

    #[test]
    fn day_and_month_are_never_guessed() {
        assert_eq!(parse("03/04/2026", &Calendar::default()), Err(TimeError::AmbiguousDate));
        assert_eq!(parse("0/1/00", &Calendar::default()), Err(TimeError::Unreadable));
        let advice = TimeError::AmbiguousDate.explain("03/04/2026", "site.toml");
        assert!(advice.ends_with("give --date-order, or set date_order in site.toml"), "{advice}");
        let calendar: Calendar = serde_json::from_str(r#"{"date_order": "day_first"}"#).unwrap();
        let april = Moment { at: "2026-04-03T00:00:00Z".parse().unwrap(), is_whole_day: true };
        assert_eq!(parse("03/04/2026", &calendar), Ok(april));
    }
}
