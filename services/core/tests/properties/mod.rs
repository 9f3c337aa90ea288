//! Generated workflows, under results, repeats, timers, crashes, cancels and amends in any order,
//! and then forks and redos of some under the same.
//!
//! Each seed is one run. A failure names its seed; `BELAY_SEEDS=FIRST..END` chooses others.

mod chaos;
mod generate;
mod invariants;

use std::collections::BTreeMap;

use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::redo::RedoTarget;
use belay_core::{Event, ForkRequest, Start};
use belay_protocol::{TraceId, TraceParent};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

const SEEDS: u64 = 300;

pub struct Random(TestRng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

#[test]
fn the_invariants_hold_for_every_workflow_that_passes_check() {
    let seeds = std::env::var("BELAY_SEEDS").map_or(0..SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("write BELAY_SEEDS as FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut seen = BTreeMap::<String, u32>::new();
    for seed in seeds {
        let mut random = Random::new(seed);
        let Some(project) = generate::project(&mut random) else {
            *seen.entry("refused by check".into()).or_default() += 1;
            continue;
        };
        let mut history = Vec::new();
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let plan = &project.plans["w"];
            let input = json!({"id": 1, "x": 1, "y": 1});
            let joined =
                TraceParent { trace_id: TraceId(1), span_id: 2, is_sampled: seed % 4 == 1 };
            let start = Start {
                deferred: seed.is_multiple_of(5),
                trace: (seed % 2 == 1).then_some(joined),
                ..Start::new(plan.hash().to_owned(), input.into(), "test".to_owned())
            };
            let source =
                chaos::run_to_end(InMemoryRun::begin(plan, start, None, 0).unwrap(), &mut random);
            history = source.in_memory.history().iter().map(Event::to_json).collect();
            invariants::check(&source, plan);

            if seed % 6 == 1 {
                let past = History::new(source.in_memory.history(), Some(plan));
                let agent = random
                    .pick(&Vec::from_iter(plan.agents.keys().cloned().map(Some).chain([None])));
                let target = RedoTarget { agent, from: None };
                past.preview_redo(plan, &target, &Default::default()).unwrap();
                let start = past.redo(plan, &target, "job", "test".to_owned()).unwrap();
                let redo = InMemoryRun::begin(plan, start, Some("2"), source.in_memory.now_ms());
                let redo = chaos::run_to_end(redo.unwrap(), &mut random);
                history.extend(redo.in_memory.history().iter().map(Event::to_json));
                invariants::check(&redo, plan);
                invariants::check_fork(source.in_memory.history(), redo.in_memory.history());
            }
            if !seed.is_multiple_of(3) {
                return;
            }
            let patch = Some(json!({random.pick(&["x", "y", "unused"]): 2}).into());
            let from = random.one_in(6).then(|| "a".to_owned());
            let fork = source.in_memory.fork(plan, &ForkRequest { id: "2".into(), from, patch });
            let fork = chaos::run_to_end(fork.unwrap(), &mut random);
            history.extend(fork.in_memory.history().iter().map(Event::to_json));
            invariants::check(&fork, plan);
            invariants::check_fork(source.in_memory.history(), fork.in_memory.history());
        }));
        let told = || history.iter().map(|event| format!("{event}\n")).collect::<String>();
        assert!(checked.is_ok(), "seed {seed} breaks an invariant:\n{}", told());
        for event in &history {
            *seen.entry(event["type"].as_str().unwrap().to_owned()).or_default() += 1;
        }
    }
    // The invariants prove little unless the runs had every kind of event, and some workflows were
    // refused.
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../../schemas/event.avsc")).unwrap();
    assert_eq!(seen.len(), schema["fields"][3]["type"].as_array().unwrap().len() + 1, "{seen:#?}");
}
