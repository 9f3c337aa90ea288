//! Whether readings were past the plant's limits for longer than a spike.

use super::state::State;
use super::{Finding, SUSTAINED, Side, Timeline};
use crate::batch::Reading;
use crate::settings::Limits;

impl Limits {
    pub(super) fn on(self, side: Side) -> Option<f64> {
        if side == Side::High { self.max } else { self.min }
    }
}

/// Returns the limits that were exceeded. The last reading holds until `end_us`.
pub(super) fn findings(
    limits: Limits,
    readings: &[Reading],
    end_us: i64,
    sustained_us: i64,
    timeline: &Timeline,
) -> Vec<Finding> {
    let enough = readings.iter().filter(|it| it.is_good()).take(SUSTAINED).count().max(1);
    let is_passed = |side: Side, limit: f64| {
        let ends = readings.iter().skip(1).map(|next| next.at_us).chain([end_us]);
        let mut count = 0;
        let mut held_us = 0;
        readings.iter().zip(ends).filter(|(it, _)| it.is_good()).any(|(reading, until_us)| {
            // A pump that is stopped has no pressure, and that is no fault.
            let is_past = side.sign() * (reading.value - limit) > 0.0
                && (side == Side::High || timeline.at(reading.at_us) != State::Stopped);
            count = if is_past { count + 1 } else { 0 };
            held_us = if is_past { held_us + until_us - reading.at_us } else { 0 };
            count >= enough || (is_past && held_us >= sustained_us)
        })
    };
    let passed = |side| limits.on(side).filter(|limit| is_passed(side, *limit));
    let above = passed(Side::High).map(|limit| Finding::AboveLimit { limit });
    let below = passed(Side::Low).map(|limit| Finding::BelowLimit { limit });
    above.into_iter().chain(below).collect()
}
