//! Dates and times as people and their programs write them.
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

use crate::cells::narrow;

const WORDS_FOR_NONE: [&str; 10] = ["", "-", "#", "n/a", "#n/a", "na", "nat", "null", "none", "无"];
/// What spreadsheets, databases and SAP put where there is no date.
const PLACEHOLDERS: [(i16, i8, i8); 5] =
    [(1, 1, 1), (1899, 12, 30), (1899, 12, 31), (1900, 1, 1), (9999, 12, 31)];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// As much as was written. It shows itself in ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Written {
    pub date: Date,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unclear {
    /// A stand-in for an empty cell, such as `0/1/00` or `00.00.0000`.
    NoDate,
    Unreadable,
    DayOrMonth,
}

pub(crate) fn read(text: &str, order: Option<DateOrder>) -> Result<Written, Unclear> {
    Readings::of(text)?.choose(order)
}

/// Reads a time by itself. SAP also writes `PT14H30M00S`, and a spreadsheet a fraction of a day.
pub(crate) fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let text = plain(text);
    let since_midnight = match text.replace(',', ".").parse::<f64>() {
        Ok(part @ 0.0..1.0) => SignedDuration::from_secs((part * 86_400.0).round() as i64),
        _ if text.starts_with("pt") => text.parse().ok()?,
        _ => return formats::parse_time(&text).and_then(|(time, offset)| Some((time?, offset))),
    };
    Some((Time::midnight().checked_add(since_midnight).ok()?, None))
}

/// A text read both ways. The two are equal unless it starts with two small numbers.
#[derive(Clone, Copy)]
pub(crate) struct Readings {
    day_first: Option<Written>,
    month_first: Option<Written>,
}

impl Readings {
    pub fn of(text: &str) -> Result<Self, Unclear> {
        let text = plain(text);
        let is_zero = |c: char| c == '0' || (c.is_ascii_punctuation() || c == ' ');
        if WORDS_FOR_NONE.contains(&&*text) || text.chars().all(is_zero) {
            return Err(Unclear::NoDate);
        }
        match odata(&text).or_else(|| since_epoch(&text)).or_else(|| serial(&text)) {
            Some(written) if is_placeholder(written.date) => Err(Unclear::NoDate),
            Some(written) => Ok(Self { day_first: Some(written), month_first: Some(written) }),
            None => Self::spelt(&text),
        }
    }

    fn spelt(text: &str) -> Result<Self, Unclear> {
        let dates = formats::parse_date(text);
        if dates.iter().flatten().any(|(date, _)| is_placeholder(*date)) {
            return Err(Unclear::NoDate);
        }
        let [day_first, month_first] = dates.map(|found| {
            let (date, rest) = found.filter(|(date, _)| (1900..=2200).contains(&date.year()))?;
            let (time, offset) = formats::parse_time(&rest)?;
            Some(Written { date, time, offset })
        });
        Ok(Self { day_first, month_first })
    }

    pub fn choose(self, order: Option<DateOrder>) -> Result<Written, Unclear> {
        match order {
            Some(DateOrder::DayFirst) => self.day_first,
            Some(DateOrder::MonthFirst) => self.month_first,
            None if self.is_ambiguous() => return Err(Unclear::DayOrMonth),
            None => self.day_first.or(self.month_first),
        }
        .ok_or(Unclear::Unreadable)
    }

    pub fn is_ambiguous(self) -> bool {
        self.day_first.zip(self.month_first).is_some_and(|(one, other)| one != other)
    }

    /// The order that it must be in, if it could not be in the other.
    pub fn shown_order(self) -> Option<DateOrder> {
        match (self.day_first, self.month_first) {
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, Some(_)) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

impl Written {
    fn in_utc(at: Timestamp) -> Self {
        Self { offset: Some(Offset::UTC), ..Offset::UTC.to_datetime(at).into() }
    }
}

impl From<DateTime> for Written {
    fn from(local: DateTime) -> Self {
        Self { date: local.date(), time: Some(local.time()), offset: None }
    }
}

/// A local midnight is left out, since that is how workbooks and databases hold a plain date.
impl fmt::Display for Written {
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

/// In lower case, with single ordinary spaces and no full-width forms.
fn plain(text: &str) -> String {
    narrow(text).to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_placeholder(date: Date) -> bool {
    PLACEHOLDERS.contains(&(date.year(), date.month(), date.day()))
}

/// `/Date(1773446400000)/`, in which SAP sends a plain date as its midnight in UTC.
fn odata(text: &str) -> Option<Written> {
    let inner = text.trim_matches(['/', '\\']).strip_prefix("date(")?.strip_suffix(')')?;
    let end = inner.rfind(['+', '-']).filter(|sign| *sign > 0).unwrap_or(inner.len());
    // The end of 9999, which SAP uses for "never", is past the last timestamp.
    let since = SignedDuration::from_millis(inner[..end].parse().ok()?);
    let written =
        Written::from(DateTime::constant(1970, 1, 1, 0, 0, 0, 0).checked_add(since).ok()?);
    let is_plain_date = end == inner.len() && written.time == Some(Time::midnight());
    Some(match is_plain_date {
        true => Written { time: None, ..written },
        false => Written { offset: Some(Offset::UTC), ..written },
    })
}

/// Seconds, or thousandths, millionths or billionths, which from 2001 to 2286 differ in length.
fn since_epoch(text: &str) -> Option<Written> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<9}");
    if ![10, 13, 16, 19].contains(&whole.len()) || !digits.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    Timestamp::from_nanosecond(digits[..19].parse().ok()?).ok().map(Written::in_utc)
}

/// Days since 1899-12-30, as a spreadsheet shows a date that has lost its format: 1954 to 2091.
fn serial(text: &str) -> Option<Written> {
    let days: f64 = text.replace(',', ".").parse().ok()?;
    let since = (20_000.0..70_000.0).contains(&days).then(|| (days * 86_400.0).round() as i64)?;
    let start = DateTime::constant(1899, 12, 30, 0, 0, 0, 0);
    let written = Written::from(start.checked_add(SignedDuration::from_secs(since)).ok()?);
    Some(Written { time: written.time.filter(|_| days.fract() != 0.0), ..written })
}
