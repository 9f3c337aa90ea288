//! Converts a workbook's typed cell to the text that it would have in a clean CSV file.

use calamine::{Data, ExcelDateTime};
use jiff::SignedDuration;

use crate::table::{Cell, CellType};
use belay_numbers::significant_digits;

/// A spreadsheet keeps this many digits of a number, and zeros in place of the others.
const KEPT_DIGITS: usize = 15;
/// Up to here, a double holds every integer.
const EXACT_INTEGERS_BELOW: f64 = (1_u64 << 53) as f64;

/// `format` is the cell's number format, which only xlsx gives.
pub(super) fn cell(value: &Data, format: Option<&str>) -> Cell {
    let text = match value {
        Data::Empty => String::new(),
        Data::Int(whole) => return number(*whole as f64, format),
        Data::Float(real) => return number(*real, format),
        Data::String(text) => text.trim().replace("\r\n", "\n"),
        Data::Bool(truth) => truth.to_string().to_uppercase(),
        Data::DateTime(moment) => date(moment, format),
        Data::DateTimeIso(text) => text.trim_end_matches("T00:00:00").replace('T', " "),
        Data::DurationIso(text) => (text.parse::<SignedDuration>())
            .map_or_else(|_| text.clone(), |length| format_time(length.as_secs(), true)),
        Data::Error(error) => error.to_string(),
    };
    text.into()
}

fn number(value: f64, format: Option<&str>) -> Cell {
    // A format such as `000000` is how a sheet keeps the zeros at the front of an id.
    let digits = format.filter(|code| code.bytes().all(|byte| byte == b'0')).map_or(0, str::len);
    let text = match value.fract() == 0.0 {
        true => format!("{:0digits$}", value + 0.0),
        // A spreadsheet shows 15 digits, which hides that 0.1 + 0.2 is not quite 0.3.
        false => format!("{value:.14e}").parse().unwrap_or(value).to_string(),
    };
    // The last digits that were kept may themselves be zeros.
    let is_rounded =
        value.abs() >= EXACT_INTEGERS_BELOW && significant_digits(&text).len() > KEPT_DIGITS - 3;
    Cell { text, cell_type: if is_rounded { CellType::Rounded } else { CellType::Number } }
}

fn date(moment: &ExcelDateTime, format: Option<&str>) -> String {
    let shows_seconds = format.is_none_or(|code| code.contains("ss") || code.contains("SS"));
    if moment.is_duration() || moment.as_f64() < 1.0 {
        return format_time((moment.as_f64() * 86_400.0).round() as i64, shows_seconds);
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let seconds = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    match (seconds, milli) {
        (0, 0) => date,
        (_, 0) => format!("{date} {}", format_time(seconds, shows_seconds)),
        _ => format!("{date} {}.{milli:03}", format_time(seconds, true)),
    }
}

fn format_time(seconds: i64, shows_seconds: bool) -> String {
    let sign = if seconds < 0 { "-" } else { "" };
    let seconds = seconds.unsigned_abs();
    let minutes = format!("{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
    match seconds % 60 {
        0 if !shows_seconds => minutes,
        seconds => format!("{minutes}:{seconds:02}"),
    }
}
