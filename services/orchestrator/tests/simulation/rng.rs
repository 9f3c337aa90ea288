//! The simulation's only source of randomness, with a count of each kind of failure that occurred.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

pub struct SeededRng {
    source: RefCell<TestRng>,
    pub seen: RefCell<BTreeMap<&'static str, usize>>,
}

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        let source = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self { source: source.into(), seen: RefCell::default() }
    }

    pub fn below(&self, bound: usize) -> usize {
        self.source.borrow_mut().next_u32() as usize % bound
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn count(&self, what: &'static str) {
        *self.seen.borrow_mut().entry(what).or_default() += 1;
    }
}
