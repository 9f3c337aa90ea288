//! Runs the real replicas, engine and store on a log in memory that fails as Kafka can.
//!
//! Everything follows from the seed, which a failure prints. `BELAY_SEEDS=FIRST..END` chooses other
//! seeds.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod broker;
mod clients;
mod cluster;
mod invariants;
mod placement;
mod rng;
mod schedules;
mod takeover;
mod tasks;

use std::collections::BTreeMap;
use std::iter::repeat_with;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use broker::{CommitFailure, Scenario};
use cluster::SimulationResult;

const SEEDS: u64 = 50;

fn simulate(seed: u64, scenario: Scenario) -> SimulationResult {
    let outcome = catch_unwind(|| cluster::simulate(seed, scenario));
    outcome.unwrap_or_else(|_| panic!("seed {seed} fails under {scenario:?}"))
}

#[test]
fn the_invariants_hold_under_any_chaos() {
    let seeds = std::env::var("BELAY_SEEDS").map_or(0..SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("write BELAY_SEEDS as FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let is_a_sample = seeds.end - seeds.start >= SEEDS;
    let mut seen = BTreeMap::new();
    let cores = std::thread::available_parallelism().unwrap().get();
    // The threads share the seeds, so that one that fails can leave none to the others.
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let own = repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|it| seeds.contains(it));
        let seen = own.flat_map(|seed| simulate(seed, Scenario::Chaos).seen);
        let outcome = catch_unwind(AssertUnwindSafe(|| Vec::from_iter(seen)));
        next.store(seeds.end, Relaxed);
        outcome.unwrap_or_else(|failure| resume_unwind(failure))
    };
    std::thread::scope(|threads| {
        for thread in (0..cores).map(|_| threads.spawn(work)).collect::<Vec<_>>() {
            for (what, count) in thread.join().unwrap() {
                *seen.entry(what).or_insert(0) += count;
            }
        }
    });
    println!("{seen:#?}");
    // The invariants prove little unless every kind of failure was really injected.
    for what in [
        "agent full",
        "append did not count",
        "append passed a marker",
        "clock jumped",
        "command repeated",
        "commit lost",
        "commit landed late",
        "commit landed unknown",
        "copy given up",
        "deletion cut short",
        "direct command turned away",
        "late task stopped",
        "grant lost",
        "lease ran out",
        "publish stopped",
        "restored from a snapshot",
        "scheduled run",
        "standby took over",
        "step in doubt",
        "task lost",
        "zombie fenced",
    ] {
        assert!(seen.contains_key(what) || !is_a_sample, "never seen: {what}");
    }
}

#[test]
fn a_crash_at_each_commit_in_turn_loses_nothing() {
    for commit in 0..simulate(0, Scenario::Healthy).commits {
        for failure in
            [CommitFailure::Lost, CommitFailure::AppliedUnacknowledged, CommitFailure::AppliedLate]
        {
            let outcome = simulate(0, Scenario::OneCrash { commit, failure });
            assert_eq!(outcome.seen.get("node crashed"), Some(&1));
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_log() {
    let [first, again, other] = [7, 7, 8].map(|seed| simulate(seed, Scenario::Chaos).log);
    assert!(first == again && first != other);
}

#[test]
fn a_log_that_does_not_fence_is_caught() {
    let fails =
        |seed| catch_unwind(|| cluster::simulate(seed, Scenario::ChaosWithoutFencing)).is_err();
    assert!((0..SEEDS).any(fails));
}
