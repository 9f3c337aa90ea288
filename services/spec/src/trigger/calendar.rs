//! The times of a cron line in a time zone.

use belay_protocol::Millis;
use chrono::{DateTime, SecondsFormat};
use chrono_tz::{TZ_VARIANTS, Tz};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};

use crate::plan::SpecError;
use crate::suggest::choose_among;

const CRON_FORM: &str =
    "write the minute, hour, day, month and weekday, as in \"30 2 * * MON-FRI\"";

/// A cron line with its zone.
///
/// A time of day that the clocks skip comes at the end of the gap, and one that they repeat comes
/// once. A line with `*` or a step in its time follows the clocks.
#[derive(Debug)]
pub struct Calendar {
    line: String,
    cron: Cron,
    zone: Tz,
}

impl Calendar {
    /// Parses a line and a zone. `at` is the JSON pointer of the trigger that has them.
    pub(super) fn parse(line: &str, zone: &str, at: &str) -> Result<Self, Vec<SpecError>> {
        let wrong_line = |cause: String| SpecError::new(format!("{at}/cron"), cause, CRON_FORM);
        let parser =
            CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = (parser.build().parse(line))
            .map_err(|cause| wrong_line(format!("`{line}` is not a cron line: {cause}")));
        let zone = zone.parse::<Tz>().map_err(|_| {
            let closest = choose_among(zone, TZ_VARIANTS.iter().map(|known| known.name()));
            let fix = if closest.ends_with('?') { &closest } else { "name one as Europe/Oslo" };
            SpecError::new(format!("{at}/timezone"), format!("there is no time zone `{zone}`"), fix)
        });
        let calendar = match (cron, zone) {
            (Ok(cron), Ok(zone)) => Self { line: line.to_owned(), cron, zone },
            (cron, zone) => return Err(cron.err().into_iter().chain(zone.err()).collect()),
        };
        match calendar.next_after(0) {
            Some(_) => Ok(calendar),
            None => Err(vec![wrong_line(format!("`{line}` names a day that never comes"))]),
        }
    }

    /// Returns the cron line as it was written.
    pub fn line(&self) -> &str {
        &self.line
    }

    /// Returns the name of the zone.
    pub fn zone(&self) -> &'static str {
        self.zone.name()
    }

    /// Returns the first time after this moment.
    pub fn next_after(&self, at_ms: Millis) -> Option<Millis> {
        let next = self.cron.find_next_occurrence(&self.local(at_ms)?, false);
        Some(next.ok()?.timestamp_millis())
    }

    /// Returns the last time at or before this moment.
    pub fn latest_by(&self, at_ms: Millis) -> Option<Millis> {
        let latest = self.cron.find_previous_occurrence(&self.local(at_ms)?, true);
        Some(latest.ok()?.timestamp_millis())
    }

    /// Writes a time in RFC 3339, with the zone's offset.
    pub fn write(&self, at_ms: Millis) -> String {
        self.local(at_ms).map(|time| time.to_rfc3339()).unwrap_or_default()
    }

    fn local(&self, at_ms: Millis) -> Option<DateTime<Tz>> {
        Some(DateTime::from_timestamp(at_ms.div_euclid(1000), 0)?.with_timezone(&self.zone))
    }
}

/// Reads a time in RFC 3339.
pub fn read_time(text: &str) -> Option<Millis> {
    Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis())
}

/// Writes a time in RFC 3339, in UTC and to the second.
pub fn write_time(at_ms: Millis) -> String {
    let time = DateTime::from_timestamp_millis(at_ms).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
