use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::batch::{Batch, Origin};

fn keys(bytes: &[&str]) -> Keys {
    Keys::parse(&Vec::from_iter(bytes.iter().map(|byte| byte.repeat(32))).join(","))
        .unwrap_or_default()
}

fn batch(origin: Origin, times: impl IntoIterator<Item = i64>, value: f64) -> Batch {
    let mut batch = Batch::default();
    for at_us in times {
        batch.add(origin, ("P1", "t"), Reading { at_us, value }).unwrap();
    }
    batch
}

fn read(store: &Store, mut time: Range<i64>) -> Vec<(i64, f64)> {
    let view = store.view("P1").unwrap();
    let mut all = Vec::new();
    let mut all_series: Vec<_> = view.signals.values().flatten().collect();
    all_series.sort_by_key(|series| series.origin as u8);
    while !time.is_empty() {
        all.extend(
            view.page(&all_series, &mut time, 1).unwrap().iter().map(|it| (it.at_us, it.value)),
        );
    }
    all
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn late_repeated_and_conflicting_readings_read_back_as_from_a_map(
        writes in prop::collection::vec((0..3000i64, 1..700i64, 1..5usize, 0..4u8), 1..12),
        window in (0..2000i64, 0..4000i64),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), &Default::default()).unwrap();
        let [mut imported, mut live] = [BTreeMap::<i64, Vec<f64>>::new(), BTreeMap::new()];
        for (turn, (start, length, step, kind)) in writes.into_iter().enumerate() {
            // The key is set, and later rotated, between the writes.
            if let Some(rotated) = [(2, &["0a"][..]), (5, &["0b", "0a"])].iter().find(|it| it.0 == turn) {
                store = Store::open(folder.path(), &keys(rotated.1)).unwrap();
            }
            let times = (start..start + length).rev().step_by(step);
            let value = (turn % 3) as f64;
            let (origin, model) =
                if kind == 0 { (Origin::File, &mut imported) } else { (Origin::Mqtt, &mut live) };
            let replaces = kind == 0 && step == 1;
            store.commit(&Batch { replaces, ..batch(origin, times.clone(), value) }).unwrap();
            for at in times {
                let values = model.entry(at).or_default();
                values.retain(|_| !replaces);
                values.extend((!values.contains(&value)).then_some(value));
            }
            if kind == 1 {
                store.delete_before(0).unwrap();
            }
        }
        imported.extend(live);
        let time = window.0..window.0 + window.1;
        let expected: Vec<_> = imported.range(time.clone())
            .flat_map(|(at, values)| values.iter().map(|value| (*at, *value))).collect();
        prop_assert_eq!(read(&store, time), expected);
    }
}

#[test]
fn writers_that_open_and_write_at_once_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|threads| {
        for writer in 0..4 {
            let data = folder.path();
            threads.spawn(move || {
                let mut store = Store::open(data, &keys(&["0a"])).unwrap();
                for start in (0..120_000).step_by(12_000) {
                    let times = (start + writer..start + 12_000).step_by(4);
                    store.commit(&batch(Origin::Mqtt, times, 1.0)).unwrap();
                }
            });
        }
    });
    assert_eq!(
        read(&Store::open(folder.path(), &keys(&["0a"])).unwrap(), 0..i64::MAX).len(),
        120_000
    );
}

#[test]
fn retention_spares_imports_and_pinned_periods() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path(), &Default::default()).unwrap();
    store.commit(&batch(Origin::File, [1], 1.0)).unwrap();
    store.commit(&batch(Origin::Kafka, [2], 2.0)).unwrap();
    store.delete_before(crate::now_us() - 60_000_000).unwrap();
    assert_eq!(read(&store, 0..9), [(1, 1.0), (2, 2.0)]);
    store.delete_before(i64::MAX).unwrap();
    assert_eq!(read(&store, 0..9), [(1, 1.0)]);
    store.commit(&batch(Origin::Mqtt, 1000..2000, 3.0)).unwrap();
    store.keep("p1", &(1300..1400)).unwrap();
    store.delete_before(i64::MAX).unwrap();
    assert_eq!(read(&store, 1000..2000), Vec::from_iter((1250..1500).map(|at| (at, 3.0))));
}

#[test]
fn with_a_key_no_name_note_or_value_is_in_the_clear() {
    let folder = tempfile::tempdir().unwrap();
    let value = f64::from_le_bytes(*b"pressure");
    let mut store = Store::open(folder.path(), &keys(&["0a"])).unwrap();
    let mut batch = Batch::default();
    for origin in [Origin::File, Origin::Mqtt] {
        batch.add(origin, ("boiler", "steamflow"), Reading { at_us: 1, value }).unwrap();
    }
    batch.set_metadata("births/gateway/boiler".into(), &"steamflow");
    store.commit(&batch).unwrap();

    let files = std::fs::read_dir(folder.path().join(FOLDER)).unwrap();
    let bytes: Vec<_> =
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    for word in ["boiler", "steamflow", "pressure"] {
        assert!(!String::from_utf8_lossy(&bytes).contains(word), "{word}");
    }
    for wrong in [keys(&[]), keys(&["0b"])] {
        assert!(Store::open(folder.path(), &wrong).is_err());
    }
}

#[test]
fn a_note_has_one_value_as_the_key_is_set_and_rotated() {
    let folder = tempfile::tempdir().unwrap();
    for (turn, keys) in [keys(&[]), keys(&["0a"]), keys(&["0b", "0a"])].iter().enumerate() {
        let mut store = Store::open(folder.path(), keys).unwrap();
        assert_eq!(store.metadata("births/a/pump").unwrap(), turn.checked_sub(1));
        let mut batch = Batch::default();
        batch.set_metadata("births/a/pump".into(), &turn);
        batch.set_metadata("births/b/fan".into(), &turn);
        store.commit(&batch).unwrap();
        assert_eq!(store.metadata_under("births/a/").unwrap(), [("pump".to_owned(), turn)]);
    }
}

#[test]
fn a_plain_time_that_starts_like_a_sealed_value_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let at_us = i64::from_le_bytes(*b"\xbe\x1aS\xff\0\0\x06\0");
    let mut store = Store::open(folder.path(), &keys(&[])).unwrap();
    store.commit(&batch(Origin::File, [at_us], 1.0)).unwrap();
    assert_eq!(read(&store, 0..i64::MAX), [(at_us, 1.0)]);
}
