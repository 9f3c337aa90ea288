use std::f64::consts::TAU;

use super::*;

const BAD: f64 = f64::NAN;
const DAY_S: i64 = 86_400;
const HOUR: f64 = 1.0 / 24.0;

/// Seeded, and evenly spread from -1 to 1.
fn noise(seed: u64) -> impl Iterator<Item = f64> + Clone {
    let states = std::iter::successors(Some(seed), |it| {
        Some(it.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
    });
    states.skip(2).map(|state| (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0)
}

fn around(level: f64, count: usize) -> Vec<f64> {
    noise(count as u64).take(count).map(|it| level + it).collect()
}

fn reading(second: i64, value: f64) -> Reading {
    Reading { at_us: second * SECOND_US, value }
}

/// The window starts at time zero. The history is the week before it, and the record's first week.
fn signal_data<'a>(name: &'a str, all: &[Reading], window_s: i64) -> SignalData<'a> {
    let time = 0..window_s * SECOND_US;
    let (before, during) = all.split_at(all.partition_point(|it| it.at_us < 0));
    let mut recorded = WindowReadings::new(Grid::over(&time));
    recorded.add(during.to_vec());
    let week_us = 7 * DAY_S * SECOND_US;
    let is_read = |it: &&Reading| it.at_us >= -week_us || it.at_us < all[0].at_us + week_us;
    let readings = before.iter().filter(is_read).copied().collect();
    SignalData {
        name,
        source: Origin::File,
        details: SignalMetadata::default(),
        recorded,
        history: History { readings, recent_from_us: -week_us, is_pinned: false },
        limits: Limits::default(),
        previous: before.last().copied(),
        last_us: all.last().map(|last| last.at_us),
        time,
        is_recording: true,
    }
}

/// One reading a second, and a window of a minute.
fn judge(before: &[f64], values: &[f64], limits: Limits) -> Signal {
    let seconds = -(before.len() as i64)..;
    let all: Vec<_> =
        seconds.zip([before, values].concat()).map(|it| reading(it.0, it.1)).collect();
    SignalData { limits, ..signal_data("t", &all, 60) }.judge(&Timeline::default()).0
}

/// A name, the size of its noise, and its value by the days since the start of a four-hour window.
type Source<'a> = (&'a str, f64, &'a dyn Fn(f64) -> f64);

/// Each signal has a reading every five minutes.
fn machine(days: i64, sources: &[Source]) -> Vec<Signal> {
    let all = sources.iter().zip(1..).map(|((name, size, value), seed)| {
        let seconds = (-days * DAY_S..4 * 3600).step_by(300).zip(noise(seed));
        let noisy =
            |(second, noise)| reading(second, value(second as f64 / 86_400.0) + size * noise);
        signal_data(name, &seconds.map(noisy).collect::<Vec<_>>(), 4 * 3600)
    });
    let all: Vec<_> = all.collect();
    let active = activity_signals(&Vec::from_iter(all.iter().map(|it| (it.name, None))));
    let timeline = Timeline::of(all.iter().filter(|it| active.contains(&it.name)));
    let (mut signals, profiles): (Vec<_>, Vec<_>) =
        all.iter().map(|it| it.judge(&timeline)).unzip();
    joint::compare(&mut signals, &profiles, false);
    signals
}

/// Each signal's findings, or else its quality.
fn verdicts(signals: &[Signal]) -> String {
    let verdict = |signal: &Signal| {
        let kinds = signal.findings.iter().map(|it| serde_json::json!(it)["kind"].to_string());
        let kinds = kinds.collect::<Vec<_>>().join("+");
        if kinds.is_empty() { serde_json::json!(signal.quality).to_string() } else { kinds }
    };
    signals.iter().map(verdict).collect::<Vec<_>>().join(" ").replace('"', "")
}

#[track_caller]
fn check(days: i64, sources: &[Source], expected: &str) {
    assert_eq!(verdicts(&machine(days, sources)), expected);
}

fn between(range: Range<f64>, inside: f64, outside: f64) -> impl Fn(f64) -> f64 {
    move |day| if range.contains(&day) { inside } else { outside }
}

fn hour_of(day: f64) -> f64 {
    (day * 24.0 + 1e-6).rem_euclid(24.0)
}

#[test]
fn only_good_data_is_called_normal() {
    let then = |count, tail: &[f64]| [&around(60.0, count), tail].concat();
    for (values, expected) in [
        (around(60.0, 60), (Quality::Good, Some(false))),
        (then(58, &[65_535.0, 60.0]), (Quality::Good, Some(false))),
        (then(57, &[75.0, 76.0, 75.0]), (Quality::Good, Some(true))),
        (then(30, &around(56.0, 30)), (Quality::Good, Some(true))),
        (vec![60.0; 60], (Quality::Flat, None)),
        (then(25, &[60.2; 35]), (Quality::Flat, None)),
        (vec![0.0; 60], (Quality::Flat, Some(true))),
        (around(60.0, 40), (Quality::Stale, None)),
        (then(59, &[BAD]), (Quality::Bad, None)),
        ([vec![BAD; 20], around(60.0, 40)].concat(), (Quality::Bad, None)),
        (vec![60.0], (Quality::Sparse, None)),
        (vec![], (Quality::Missing, None)),
    ] {
        let signal = judge(&then(400, &[-9999.0, 60.0]), &values, Limits::default());
        assert_eq!((signal.quality, signal.abnormal), expected, "{values:?}");
    }
}

#[test]
fn without_a_baseline_a_limit_or_a_change_still_counts() {
    let hot = around(87.0, 60);
    assert_eq!(judge(&[], &hot, Limits::default()).abnormal, None);
    assert_eq!(judge(&[], &around(87.0, 90), Limits::default()).quality, Quality::Steady);
    let limits = Limits { min: Some(90.0), max: Some(95.0) };
    assert_eq!(judge(&[], &hot, limits).findings, [Finding::BelowLimit { limit: 90.0 }]);
    let rising = judge(&[], &[around(60.0, 70), around(87.0, 20)].concat(), Limits::default());
    assert!(matches!(rising.findings[..], [Finding::AboveBaseline { baseline: 59.0..61.0 }]));
}

#[test]
fn a_fault_that_began_in_the_baseline_is_not_taken_for_usual() {
    let before = [around(60.0, 200), around(80.0, 100)].concat();
    assert_eq!(judge(&before, &around(80.0, 60), Limits::default()).abnormal, Some(true));
    assert_eq!(judge(&before, &around(60.0, 60), Limits::default()).abnormal, Some(false));
    for (days, since) in [(7, -5.0), (60, -30.0)] {
        check(days, &[("vibration", 0.2, &between(since..1.0, 7.5, 2.5))], "above_baseline");
    }
    let recurring = |day: f64| if (-4.0..-2.0).contains(&day) || day > -0.5 { 7.5 } else { 2.5 };
    check(7, &[("vibration", 0.2, &recurring)], "above_baseline");
    check(60, &[("vibration", 0.2, &between(-60.0..-30.0, 7.5, 2.5))], "good");
}

#[test]
fn a_window_too_long_to_hold_keeps_its_count_and_its_fault() {
    let values = [around(60.0, 600_000), around(70.0, 500)].concat();
    let signal = judge(&around(60.0, 400), &values, Limits { min: None, max: Some(65.0) });
    assert_eq!((signal.count, signal.findings.len()), (600_500, 2));
}

#[test]
fn drift_and_swings_are_seen_and_a_daily_cycle_is_not() {
    check(56, &[("temp", 1.0, &|day| 75.0 + day.max(-42.0) / 3.0)], "above_baseline");
    check(56, &[("flow", 1.0, &|day| 60.0 - day.max(-42.0) / 2.0)], "below_baseline");
    check(56, &[("temp", 1.0, &|day| 60.0 + 6.0 * (TAU * (day + 0.1)).sin())], "good");
    check(56, &[("run_hours", 0.0, &|day| 9000.0 + 24.0 * day)], "no_reference");
    for since in [0.0, -5.0] {
        let hunting = |day: f64| 41.0 + f64::from(day >= since) * 4.0 * (TAU * day * 41.0).sin();
        check(8, &[("position", 0.7, &hunting)], "swinging");
    }
}

#[test]
fn a_stop_is_no_fault_and_hides_none() {
    let stop = || HOUR..2.0 * HOUR;
    check(8, &[("vibration", 0.05, &between(stop(), 0.06, 2.5))], "good");
    let temp = |day: f64| match hour_of(day) {
        hour @ 12.0.. => 20.0 + 40.0 * (12.0 - hour).exp(),
        hour => 60.0 - 40.0 * (-1.5 * hour).exp(),
    };
    let current = |day| if hour_of(day) < 12.0 { 14.0 } else { 0.2 };
    check(8, &[("current", 0.2, &current), ("temp", 0.5, &temp)], "good good");
    let hotter = |day: f64| temp(day) * if day > -2.0 { 1.3 } else { 1.0 };
    check(8, &[("current", 0.2, &current), ("temp", 0.5, &hotter)], "good above_baseline");
    let current = between(-1.0..1.0, 0.0, 14.0);
    let flow = between(-1.0..1.0, 0.0, 80.0);
    check(8, &[("current", 0.1, &current), ("flow", 1.0, &flow)], "stopped stopped");
    check(8, &[("current", 0.1, &|_| 14.0), ("flow", 1.0, &flow)], "good below_baseline");
}

#[test]
fn each_speed_has_its_own_baseline() {
    let speed = |day| if hour_of(day) < 3.0 { 1480.0 } else { 740.0 };
    let healthy = |day| speed(day) / 300.0;
    check(8, &[("rpm", 3.0, &speed), ("vibration", 0.1, &healthy)], "good good");
    check(8, &[("VT101", 0.1, &healthy)], "good");
    let faulty = |day: f64| if day > 0.0 { 1480.0 / 300.0 } else { healthy(day) };
    check(8, &[("rpm", 3.0, &speed), ("vibration", 0.1, &faulty)], "good above_baseline");
    let new_speed = |day: f64| if day >= 0.0 { 1100.0 } else { speed(day) };
    let vibration = |day| new_speed(day) / 300.0;
    check(
        8,
        &[("rpm", 3.0, &new_speed), ("vibration", 0.1, &vibration)],
        "no_reference no_reference",
    );
}

#[test]
fn signals_that_leave_their_joint_pattern_are_found_though_each_is_in_range() {
    let a = |day: f64| 50.0 + 20.0 * (day * 71.0).sin();
    let b = |day: f64| 50.0 + 20.0 * (day * 113.0).sin();
    for (since, expected) in [(9.0, "good"), (0.0, "out_of_step"), (-4.0, "out_of_step")] {
        let sum = |day: f64| a(day) + b(day) + if day >= since { 8.0 } else { 0.0 };
        let signals = machine(7, &[("a", 0.5, &a), ("b", 0.5, &b), ("sum", 0.5, &sum)]);
        assert_eq!(verdicts(&signals[2..]), expected);
    }
}

#[test]
fn readings_weigh_by_the_time_that_they_stand() {
    let steady = (-300..48).zip(noise(1)).map(|(n, noise)| reading(300 * n, 60.0 + noise));
    let mut burst: Vec<_> = steady.clone().chain((1..6).map(|n| reading(n, 90.0))).collect();
    burst.push(reading(6, 60.0));
    burst.sort_by_key(|reading| reading.at_us);
    assert_eq!(
        signal_data("t", &burst, 4 * 3600).judge(&Timeline::default()).0.abnormal,
        Some(false)
    );

    for (last, is_recording, expected) in
        [(60.0, true, Some(false)), (90.0, true, Some(true)), (60.0, false, None)]
    {
        let all: Vec<_> = steady.clone().take(290).chain([reading(-60, last)]).collect();
        let mut held = SignalData { is_recording, ..signal_data("t", &all, 3600) };
        held.details.is_on_change = true;
        assert_eq!(held.judge(&Timeline::default()).0.abnormal, expected, "{last}");
    }
}

#[test]
fn only_a_long_and_level_history_rules_a_fault_out() {
    let rules_out = |days, value: &dyn Fn(f64) -> f64| {
        let signal = machine(days, &[("temp", 0.5, value)]).remove(0);
        assert_eq!(signal.abnormal, Some(false));
        signal.rules_out
    };
    assert_eq!(rules_out(8, &|_| 60.0), Side::BOTH);
    assert_eq!(rules_out(1, &|_| 60.0), []);
    assert_eq!(rules_out(60, &|day| 66.0 + day / 10.0), [Side::Low]);
}
