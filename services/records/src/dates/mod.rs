//! Parses dates and times as people and their programs write them.
//!
//! Invariant: the order of day and month is never guessed.

mod formats;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::cells::to_half_width;

const NULL_WORDS: [&str; 10] = ["", "-", "#", "n/a", "#n/a", "na", "nat", "null", "none", "无"];
/// The dates that spreadsheets, databases and SAP write where there is no date.
const PLACEHOLDERS: [(i16, i8, i8); 5] =
    [(1, 1, 1), (1899, 12, 30), (1899, 12, 31), (1900, 1, 1), (9999, 12, 31)];

/// Which comes first in a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A date, with its time and offset if they were written. It is displayed in ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ParsedDate {
    pub date: Date,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DateError {
    /// The text stands for an empty cell, as `0/1/00` and `00.00.0000` do.
    Placeholder,
    Unreadable,
    /// The text is a valid date both day first and month first.
    Ambiguous,
}

pub(crate) fn read(text: &str, order: Option<DateOrder>) -> Result<ParsedDate, DateError> {
    Interpretations::of(text)?.choose(order)
}

/// Reads a time by itself. SAP also writes `PT14H30M00S`, and a spreadsheet a fraction of a day.
pub(crate) fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let text = normalize(text);
    let since_midnight = match text.replace(',', ".").parse::<f64>() {
        Ok(part @ 0.0..1.0) => SignedDuration::from_secs((part * 86_400.0).round() as i64),
        _ if text.starts_with("pt") => text.parse().ok()?,
        _ => return formats::parse_time(&text).and_then(|(time, offset)| Some((time?, offset))),
    };
    Some((Time::midnight().checked_add(since_midnight).ok()?, None))
}

/// A text parsed day first and month first. The two differ only if it starts with two small
/// numbers.
#[derive(Clone, Copy)]
pub(crate) struct Interpretations {
    day_first: Option<ParsedDate>,
    month_first: Option<ParsedDate>,
}

impl Interpretations {
    pub fn of(text: &str) -> Result<Self, DateError> {
        let text = normalize(text);
        let is_zero = |c: char| c == '0' || (c.is_ascii_punctuation() || c == ' ');
        if NULL_WORDS.contains(&&*text) || text.chars().all(is_zero) {
            return Err(DateError::Placeholder);
        }
        match parse_odata(&text).or_else(|| parse_unix_time(&text)).or_else(|| parse_serial(&text))
        {
            Some(parsed) if is_placeholder(parsed.date) => Err(DateError::Placeholder),
            Some(parsed) => Ok(Self { day_first: Some(parsed), month_first: Some(parsed) }),
            None => Self::parse_text(&text),
        }
    }

    fn parse_text(text: &str) -> Result<Self, DateError> {
        let dates = formats::parse_date(text);
        if dates.iter().flatten().any(|(date, _)| is_placeholder(*date)) {
            return Err(DateError::Placeholder);
        }
        let [day_first, month_first] = dates.map(|found| {
            let (date, rest) = found.filter(|(date, _)| (1900..=2200).contains(&date.year()))?;
            let (time, offset) = formats::parse_time(&rest)?;
            Some(ParsedDate { date, time, offset })
        });
        Ok(Self { day_first, month_first })
    }

    pub fn choose(self, order: Option<DateOrder>) -> Result<ParsedDate, DateError> {
        match order {
            Some(DateOrder::DayFirst) => self.day_first,
            Some(DateOrder::MonthFirst) => self.month_first,
            None if self.is_ambiguous() => return Err(DateError::Ambiguous),
            None => self.day_first.or(self.month_first),
        }
        .ok_or(DateError::Unreadable)
    }

    pub fn is_ambiguous(self) -> bool {
        self.day_first.zip(self.month_first).is_some_and(|(one, other)| one != other)
    }

    /// Returns the order of day and month, if the date is valid in only one of the two.
    pub fn implied_order(self) -> Option<DateOrder> {
        match (self.day_first, self.month_first) {
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, Some(_)) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

impl ParsedDate {
    fn in_utc(at: Timestamp) -> Self {
        Self { offset: Some(Offset::UTC), ..Offset::UTC.to_datetime(at).into() }
    }
}

impl From<DateTime> for ParsedDate {
    fn from(local: DateTime) -> Self {
        Self { date: local.date(), time: Some(local.time()), offset: None }
    }
}

/// A local midnight is left out, since that is how workbooks and databases hold a plain date.
impl fmt::Display for ParsedDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let date = self.date;
        let time = self.time.unwrap_or_default();
        match self.offset.map(|offset| offset.seconds() / 60) {
            None if time == Time::midnight() => write!(f, "{date}"),
            None => write!(f, "{date}T{time}"),
            Some(0) => write!(f, "{date}T{time}Z"),
            Some(minutes) => {
                let sign = if minutes < 0 { '-' } else { '+' };
                let minutes = minutes.abs();
                write!(f, "{date}T{time}{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        }
    }
}

/// Returns the text in lower case, with single ordinary spaces and no full-width forms.
fn normalize(text: &str) -> String {
    to_half_width(text).to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_placeholder(date: Date) -> bool {
    PLACEHOLDERS.contains(&(date.year(), date.month(), date.day()))
}

/// Parses `/Date(1773446400000)/`. SAP sends a plain date this way, as its midnight in UTC.
fn parse_odata(text: &str) -> Option<ParsedDate> {
    let inner = text.trim_matches(['/', '\\']).strip_prefix("date(")?.strip_suffix(')')?;
    let end = inner.rfind(['+', '-']).filter(|sign| *sign > 0).unwrap_or(inner.len());
    // The end of 9999, which SAP uses for "never", is past the last timestamp.
    let since = SignedDuration::from_millis(inner[..end].parse().ok()?);
    let parsed =
        ParsedDate::from(DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(since).ok()?);
    let is_plain_date = end == inner.len() && parsed.time == Some(Time::midnight());
    Some(match is_plain_date {
        true => ParsedDate { time: None, ..parsed },
        false => ParsedDate { offset: Some(Offset::UTC), ..parsed },
    })
}

/// Parses a Unix time in seconds, milliseconds, microseconds or nanoseconds. From 2001 to 2286, the
/// number of digits tells them apart.
fn parse_unix_time(text: &str) -> Option<ParsedDate> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<9}");
    if ![10, 13, 16, 19].contains(&whole.len()) || !digits.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    Timestamp::from_nanosecond(digits[..19].parse().ok()?).ok().map(ParsedDate::in_utc)
}

/// Parses a spreadsheet's serial date, which counts days from 1899-12-30, from 1954 to 2091.
fn parse_serial(text: &str) -> Option<ParsedDate> {
    let days: f64 = text.replace(',', ".").parse().ok()?;
    let since = (20_000.0..70_000.0).contains(&days).then(|| (days * 86_400.0).round() as i64)?;
    let start = DateTime::constant(1899, 12, 30, 0, 0, 0, 0);
    let parsed = ParsedDate::from(start.checked_add(SignedDuration::from_secs(since)).ok()?);
    Some(ParsedDate { time: parsed.time.filter(|_| days.fract() != 0.0), ..parsed })
}
