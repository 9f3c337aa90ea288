//! Reads the time of a reading, also in the hour that repeats when the clocks go back.

use belay_records::time::{self, Calendar};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset};

use crate::SECOND_US;

/// A time in microseconds since 1970. Its two values differ only for a local time that occurs
/// twice.
#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub first_us: i64,
    pub second_us: i64,
}

/// Follows one signal's times, to tell the first pass of a repeated hour from the second.
#[derive(Default)]
pub(crate) struct Sequence {
    last_us: Option<i64>,
    /// The latest interval between readings. It is negative if the newest reading comes first.
    step_us: i64,
    /// Whether the last time was in the pass that comes second in this sequence.
    has_turned: bool,
}

impl Time {
    pub fn exactly(at_us: i64) -> Self {
        Self { first_us: at_us, second_us: at_us }
    }

    /// Parses a time. A number's size shows whether it counts seconds, ms, µs or ns.
    pub fn read(written: &str, calendar: &Calendar) -> Result<Self, String> {
        let written = written.trim();
        let whole = written.parse::<i64>().ok();
        let at_us = match written.parse::<f64>() {
            Ok(count @ 1e8..1e11) => (count * 1e6).round() as i64,
            Ok(count @ 1e11..1e14) => (count * 1e3).round() as i64,
            Ok(count @ 1e14..1e17) => whole.unwrap_or(count as i64),
            Ok(count @ 1e17..) => whole.map_or((count / 1e3) as i64, |ns| ns / 1000),
            _ => match written.parse::<Timestamp>() {
                Ok(at) => at.as_microsecond(),
                Err(_) => return Self::local(written, calendar),
            },
        };
        Ok(Self::exactly(at_us))
    }

    fn local(written: &str, calendar: &Calendar) -> Result<Self, String> {
        let moment = time::parse(written, calendar);
        let at = moment
            .map_err(|unclear| unclear.explain(&format!("{written:.40}"), crate::plant_file::NAME))?
            .at;
        let mut time = Self::exactly(at.as_microsecond());
        let zone = &calendar.timezone;
        if let AmbiguousOffset::Fold { before, after } =
            zone.to_ambiguous_timestamp(zone.to_datetime(at)).offset()
        {
            // A time with an offset of its own reads the same in any zone.
            let elsewhere = Calendar { timezone: Offset::MAX.to_time_zone(), ..calendar.clone() };
            if time::parse(written, &elsewhere).is_ok_and(|other| other.at != at) {
                time.second_us += i64::from(before.seconds() - after.seconds()) * SECOND_US;
            }
        }
        Ok(time)
    }

    pub fn is_repeated(self) -> bool {
        self.first_us != self.second_us
    }
}

impl Sequence {
    /// Resolves a live message's time to the pass in which it arrived, unless it had been queued.
    pub fn resolve_live(&mut self, time: Time, arrived_us: Option<i64>) -> i64 {
        let near_us = (time.second_us - time.first_us) / 4;
        let is_near = |at_us: &i64| arrived_us.is_some_and(|it| (at_us - it).abs() <= near_us);
        let Some(at_us) = [time.first_us, time.second_us].into_iter().find(is_near) else {
            return self.resolve(time);
        };
        self.last_us = Some(at_us);
        self.has_turned = at_us == time.second_us;
        at_us
    }

    /// Resolves a time to the pass that keeps the sequence in order. A small step back is jitter.
    pub fn resolve(&mut self, time: Time) -> i64 {
        let repeat_us = time.second_us - time.first_us;
        let (direction, met_first, met_second) = match self.step_us {
            ..0 => (-1, time.second_us, time.first_us),
            _ => (1, time.first_us, time.second_us),
        };
        let has_turned_back = self.last_us.is_some_and(|last_us| {
            direction * (last_us - met_first) >= repeat_us / 4
                || (self.has_turned && (last_us - met_second).abs() < repeat_us)
                || (last_us == met_first && self.step_us.abs() >= repeat_us)
        });
        let at_us = if has_turned_back { met_second } else { met_first };
        self.has_turned = has_turned_back && time.is_repeated();
        if let Some(last_us) = self.last_us.replace(at_us)
            && last_us != at_us
            && !time.is_repeated()
        {
            self.step_us = at_us - last_us;
        }
        at_us
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repeated_hour_keeps_its_order_at_any_rate_and_in_either_direction() {
        let calendar: Calendar = serde_json::from_str(r#"{"timezone": "Europe/Berlin"}"#).unwrap();
        let start: Timestamp = "2025-10-25T21:00:00Z".parse().unwrap();
        for minutes in [1, 30, 60] {
            for direction in [1, -1] {
                let mut seconds: Vec<_> = (0..8 * 3600).step_by(minutes * 60).collect();
                seconds.sort_by_key(|second| direction * second);
                let mut sequence = Sequence::default();
                for second in seconds {
                    let at = start + jiff::SignedDuration::from_secs(second);
                    let written = calendar.timezone.to_datetime(at).to_string();
                    let placed = sequence.resolve(Time::read(&written, &calendar).unwrap());
                    assert_eq!(placed, at.as_microsecond(), "{written} {minutes} {direction}");
                }
            }
        }
        assert!(!Time::read("26.10.2025 02:30 +02:00", &calendar).unwrap().is_repeated());
    }
}
