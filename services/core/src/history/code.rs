//! Which code made a run's results.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::History;
use crate::redo::CodeHashes;
use crate::{Fact, Work};

/// The hashes of the code that made each agent's results in one run.
#[derive(Default, Serialize, Deserialize)]
pub struct CodeUsed(pub(crate) BTreeMap<String, BTreeSet<u32>>);

impl CodeUsed {
    /// Whether no result says which code made it.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists the agents that made a result with other code than they have today.
    pub fn changed_in(&self, today: &CodeHashes) -> Vec<String> {
        let changed = (self.0.iter())
            .filter(|(agent, used)| today.get(*agent).is_some_and(|it| !used.iter().eq([it])));
        changed.map(|(agent, _)| agent.clone()).collect()
    }
}

impl History<'_> {
    /// Collects the code of the results, both those that were made and those that were reused.
    pub fn code_used(&self) -> CodeUsed {
        let mut used = CodeUsed::default();
        let mut agents = BTreeMap::new();
        for event in self.events {
            match &event.fact {
                Fact::StepOpened { step, work: Work::Call { agent, .. }, .. }
                | Fact::FallbackTaken { step, agent } => drop(agents.insert(step, agent)),
                Fact::StepOpened { step, work: Work::Inner { asked }, .. } => {
                    agents.insert(step, &asked.name);
                }
                Fact::StepSucceeded { step, code_hash, .. } => {
                    if let Some((agent, hash)) = agents.remove(step).zip(*code_hash) {
                        used.0.entry(agent.clone()).or_default().insert(hash);
                    }
                }
                _ => {}
            }
        }
        used
    }
}
