//! The spellings of dates and times, as `strptime` formats for jiff.
//!
//! A text is first rewritten into one of a few spellings, so that the formats stay few. All text
//! here is in lower case, with single spaces.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use regex::Regex;

const DAY_FIRST: [&str; 2] = ["%d-%m-%y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m-%d-%y", "%m-%d-%Y"];
#[rustfmt::skip]
const UNAMBIGUOUS: [&str; 13] = [
    "%Y-%m-%d", "%Y-%b-%d", "%Y-%B-%d",
    "%d-%b-%y", "%d-%b-%Y", "%d-%B-%y", "%d-%B-%Y",
    "%b-%d-%y", "%b-%d-%Y", "%B-%d-%y", "%B-%d-%Y",
    "%y 年%m 月%d", "%Y 年%m 月%d",
];
const TIMES: [&str; 4] = ["%T%.f", "%T%.f %:::z", "%T%.f %p", "%T%.f %p %:::z"];

static DATE_REWRITES: LazyLock<Rewrites> = LazyLock::new(|| {
    Rewrites::new(&[
        // Weekdays and ordinals add nothing.
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
        (r"([0-9])(st|nd|rd|th)", "$1"),
        // The parts of a date are separated by `-`.
        (r"^([0-9]{4})([0-9]{2})([0-9]{2})", "$1-$2-$3 "),
        (r"^([0-9]{1,2})[-/. ]*([a-zä]+)[-/., ]*", "$1-$2-"),
        (r"^([0-9a-zä]+) ?[-/. ] ?([0-9a-zä]+) ?[-/., ] ?", "$1-$2-"),
        // jiff knows the months only by their English names and three-letter forms.
        (r"(?:(jan)uar|(feb)ruar|(ju[nl])i|(sep)t)-", "$1$2$3$4-"),
        (r"märz?|mrz", "mar"),
        (r"mai", "may"),
        (r"okt", "oct"),
        (r"dez", "dec"),
        // A spreadsheet shows the serial number 0 as day 0 of 1900, which is a placeholder.
        (
            r"^((0+-[0-9a-z]+|[0-9a-z]+-0+)-(0+|1900)|(0000|1900)-[0-9a-z]+-0+)([ t].*)?$",
            "1900-1-1",
        ),
    ])
});

static TIME_REWRITES: LazyLock<Rewrites> = LazyLock::new(|| {
    Rewrites::new(&[
        // The words and marks around a time add nothing.
        (r"^ ?[日号]?[t, _:-]*(at )?(\(?(星期|周).\)? ?)?", ""),
        (r"秒? uhr|秒", ""),
        // The half of the day is `am` or `pm`, after the time.
        (r"上午|凌晨|早上|a\.?m\.?", "am"),
        (r"下午|晚上|p\.?m\.?", "pm"),
        (r"^([ap]m) ?([0-9:.,时点分]+)", "$2$1"),
        // A time has hours, minutes and seconds. As a number, `093000` has lost its first digit.
        (r"^([0-9]{3}|[0-9]{5})([^0-9]|$)", "0$1$2"),
        (r"^([0-9]{1,2})[:.时点h]?([0-9]{2})[:.分]?([0-9]{2})", "$1:$2:$3"),
        (r"^([0-9]{1,2})[:.时点h]?([0-9]{2})分?([^0-9:.,]|$)", "$1:$2:00$3"),
        (r"^([0-9]{1,2})(?:[时点]| ?([ap]m))", "$1:00:00$2"),
        (r",([0-9])", ".$1"),
        // SAP ends a day at 24:00, and an hour past 12 needs no `pm`.
        (r"^24:00:00(\.0+)?", "23:59:59"),
        (r"^((?:1[3-9]|2[0-3]):[0-9:.]+) ?[ap]m", "$1"),
        // An offset is `+08` or `+08:00`.
        (r"(z|utc|gmt)$", "+00"),
        (r"(?:z|utc|gmt)? ?([-+])([0-9](:?[0-9]{2})?)$", "${1}0$2"),
        (r"(?:z|utc|gmt)? ?([-+][0-9]{2}):?([0-9]{2})$", "$1:$2"),
        (r"(?:z|utc|gmt) ?([-+])", "$1"),
    ])
});

/// Patterns with their replacements, each of which is applied once, in order.
struct Rewrites(Vec<(Regex, &'static str)>);

impl Rewrites {
    fn new(rules: &[(&str, &'static str)]) -> Self {
        let compile = |pattern| Regex::new(pattern).expect("the pattern is valid");
        Self(rules.iter().map(|(pattern, to)| (compile(*pattern), *to)).collect())
    }

    fn apply(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (pattern, to) in &self.0 {
            if let Cow::Owned(changed) = pattern.replace(&text, *to) {
                text = changed;
            }
        }
        text
    }
}

/// Reads the date that a text starts with, day first and month first, each with the text after it.
pub(super) fn parse_date(text: &str) -> [Option<(Date, String)>; 2] {
    let text = DATE_REWRITES.apply(text);
    let parse = |format: &&str| {
        let (fields, length) = BrokenDownTime::parse_prefix(format, &text).ok()?;
        let rest = text.get(length..).filter(|rest| !rest.starts_with(char::is_numeric))?;
        // jiff takes a year of any length, but the `14` of `14-03-26` is not the year 14.
        let year = fields.to_string(if format.contains("%y") { "%y" } else { "%Y" }).ok()?;
        text[..length].contains(&year).then_some((fields.to_date().ok()?, rest.to_owned()))
    };
    match UNAMBIGUOUS.iter().find_map(parse) {
        Some(found) => [Some(found.clone()), Some(found)],
        None => [DAY_FIRST, MONTH_FIRST].map(|formats| formats.iter().find_map(parse)),
    }
}

/// Reads what follows a date. Returns `None` if that is neither a time nor empty.
pub(super) fn parse_time(text: &str) -> Option<(Option<Time>, Option<Offset>)> {
    let text = TIME_REWRITES.apply(text);
    if text.is_empty() {
        return Some((None, None));
    }
    let fields = TIMES.iter().find_map(|format| BrokenDownTime::parse(format, &text).ok())?;
    Some((Some(fields.to_time().ok()?), fields.offset()))
}
