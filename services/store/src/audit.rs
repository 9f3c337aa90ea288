//! Verifies that everything in a store follows from its events, and that those match the log.

use belay_core::{Run, Tier};
use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Result, damaged};
use crate::index_entries::IndexEntries;
use crate::keys::{self, EVENTS, IDS, INDEXES, RUNS};
use crate::store::split_timed_id;
use crate::{Activity, Store, StoreError, group};

const MAX_LISTED: usize = 1000;

/// What a verification checked, and what it found.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    pub runs: u64,
    pub events: u64,
    pub problem_count: u64,
    /// The first problems that were found, up to a limit.
    pub problems: Vec<Problem>,
}

/// One inconsistency, with the run that it concerns, if any.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditProblem")]
pub struct Problem {
    pub run_id: Option<String>,
    pub problem: String,
}

impl Audit {
    /// Counts a problem, and lists it if there is room.
    pub fn add_problem(&mut self, run_id: Option<&str>, problem: impl ToString) {
        self.problem_count += 1;
        if self.problems.len() < MAX_LISTED {
            let run_id = run_id.map(str::to_owned);
            let problem = problem.to_string();
            self.problems.push(Problem { run_id, problem });
        }
    }

    /// Records damage as a problem. Any other failure ends the audit.
    fn catch_damage<T>(&mut self, run_id: Option<&str>, check: Result<T>) -> Result<Option<T>> {
        match check {
            Err(StoreError::Damaged(cause)) => self.add_problem(run_id, cause),
            Err(StoreError::Archive(cause)) => self.add_problem(run_id, cause),
            other => return other.map(Some),
        }
        Ok(None)
    }
}

impl Store {
    /// Rebuilds every run from its first event. Nothing may write to the store meanwhile.
    pub fn audit(&self, partitions: u16, audit: &mut Audit) -> Result<()> {
        audit.runs = 0;
        audit.events = 0;
        let mut live = 0;
        let mut timers = 0;
        let mut queued = 0;
        let problems = audit.problem_count;
        for entry in self.scan(RUNS, b"", None) {
            let Some((key, snapshot)) = audit.catch_damage(None, entry.map_err(Into::into))? else {
                break;
            };
            let (started_at_ms, run_id) = split_timed_id(&key)?;
            let checked = self.check_run(started_at_ms, run_id, &snapshot, partitions);
            audit.runs += 1;
            if let Some(run) = audit.catch_damage(Some(run_id), checked)? {
                audit.events += if run.tier.is_none() { run.seq as u64 } else { 0 };
                live += u64::from(!run.has_ended());
                timers += u64::from(run.next_due_ms().is_some());
                queued += run.lanes().len() as u64;
            }
        }
        if audit.problem_count > problems {
            return Ok(());
        }
        // Whatever is left over belongs to a run that has gone missing.
        let one = |_: &[u8]| Ok(1);
        let events = |stored: &[u8]| Ok(group::split(&self.unpack(stored)?).count() as u64);
        for (what, found, expected) in [
            ("run ids", self.count(IDS, b"", one), audit.runs),
            ("events", self.count(EVENTS, b"", events), audit.events),
            ("live runs", self.count(INDEXES, keys::LIVE, one), live),
            ("timers", self.count(INDEXES, keys::TIMERS, one), timers),
            ("places in queues", self.count(INDEXES, keys::QUEUED, one), queued),
        ] {
            if let Some(found) = audit.catch_damage(None, found)?.filter(|found| *found != expected)
            {
                audit.add_problem(
                    None,
                    format!("the store has {found} {what}, and its runs {expected}"),
                );
            }
        }
        Ok(())
    }

    /// Reports each run whose events differ from those in `log`, a store built from the log alone.
    /// This store may lack the runs that are not in scope.
    pub fn compare(
        &self,
        log: &Store,
        is_in_scope: &dyn Fn(&str) -> bool,
        audit: &mut Audit,
    ) -> Result<()> {
        for (store, other, lack) in [(log, self, "the store"), (self, log, "the log")] {
            for entry in store.scan(IDS, b"", None) {
                let Some((id, _)) = audit.catch_damage(None, entry.map_err(Into::into))? else {
                    break;
                };
                let run_id = String::from_utf8_lossy(&id);
                if std::ptr::eq(store, log) && !is_in_scope(&run_id) {
                    continue;
                }
                // A run that has moved to another tier is skipped, as the log may no longer have it.
                let started_at_ms = self.started_at_ms(&run_id)?;
                let has_moved =
                    started_at_ms.map(|at_ms| self.has_moved(at_ms, &run_id)).transpose();
                if audit
                    .catch_damage(Some(&run_id), has_moved)?
                    .is_none_or(|moved| moved == Some(true))
                {
                    continue;
                }
                if other.started_at_ms(&run_id)?.is_none() {
                    audit.add_problem(Some(&run_id), format!("{lack} does not have it"));
                } else if std::ptr::eq(store, log) {
                    audit.catch_damage(Some(&run_id), self.compare_run(log, &run_id))?;
                }
            }
        }
        Ok(())
    }

    fn compare_run(&self, log: &Store, run_id: &str) -> Result<()> {
        let events = |store: &Store| -> Result<Vec<_>> {
            let started_at_ms = store.started_at_ms(run_id)?.unwrap_or_default();
            store
                .events_from(started_at_ms, run_id, 1, usize::MAX)
                .map(|next| Ok(next?.0))
                .collect()
        };
        let ours = events(self)?;
        let theirs = events(log)?;
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        if same < ours.len().max(theirs.len()) {
            return Err(damaged(format!("the store and the log differ at event {}", same + 1)));
        }
        Ok(())
    }

    fn check_run(
        &self,
        started_at_ms: Millis,
        run_id: &str,
        snapshot: &[u8],
        partitions: u16,
    ) -> Result<Run> {
        let mut rebuilt = None;
        let run = self.resume(started_at_ms, run_id, snapshot)?.0;
        let mut apply = |event: &_| Run::apply(&mut rebuilt, event).map_err(damaged);
        match &run.tier {
            None => self
                .events_from(started_at_ms, run_id, 1, usize::MAX)
                .try_for_each(|next| apply(&next?.0))?,
            Some(Tier::Archived(_)) => {
                self.events(&run, 1, usize::MAX)?.iter().try_for_each(apply)?
            }
            Some(Tier::Summary) => {}
        }
        let run = self.with_result(run)?;
        if let Some((whole, by)) = rebuilt.as_mut().zip(run.superseded_by.clone()) {
            whole.supersede(by);
        }
        let is_rebuilt = match (&run.tier, rebuilt) {
            (Some(Tier::Summary), _) => true,
            (Some(tier), Some(mut whole)) => {
                whole.move_to(tier.clone()) && whole.snapshot() == run.snapshot()
            }
            (_, whole) => whole.as_ref() == Some(&run),
        };
        if !is_rebuilt {
            return Err(damaged("its snapshot is not what its events lead to"));
        }
        let IndexEntries { activity, due_ms, class, labels, places } = IndexEntries::of(&run);
        for key in class.iter().chain(&labels) {
            if self.db.get(key)?.is_none() {
                return Err(damaged("an index does not list it, so searches would miss it"));
            }
        }
        let mut is_indexed = false;
        for partition in 0..partitions {
            let listed: Option<Activity> =
                self.get(INDEXES, &keys::live(partition, started_at_ms, run_id))?;
            let timer = due_ms.map(|due_ms| self.db.get(keys::timer(partition, due_ms, run_id)));
            is_indexed = listed == activity && timer.transpose()? != Some(None);
            for place in &places {
                is_indexed &= self.db.get(place.key(partition))?.is_some();
            }
            if is_indexed {
                if activity.is_some() && self.definition(partition, &run.definition)?.is_none() {
                    return Err(damaged("the workflow that it started with is missing"));
                }
                break;
            }
        }
        if !is_indexed || self.started_at_ms(run_id)? != Some(started_at_ms) {
            return Err(damaged("an index does not list it, so it could be stranded"));
        }
        Ok(run)
    }

    fn count(
        &self,
        family: &str,
        prefix: &[u8],
        size: impl Fn(&[u8]) -> Result<u64>,
    ) -> Result<u64> {
        self.scan(family, prefix, None).map(|entry| size(&entry?.1)).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use belay_core::{Event, Fact};
    use belay_protocol::Json;

    use super::*;
    use crate::{Durability, WriteBuffer};

    /// Makes a store with one run that started at 7, with events 1 to 3 in a commit each.
    fn store(source: &str) -> Arc<Store> {
        let store = Arc::new(Store::in_memory().unwrap());
        let mut buffer = WriteBuffer::new(store.clone(), 0);
        buffer.define("d", Json::null());
        let workflow = "w".into();
        let definition = "d".into();
        let digest = "x".into();
        let started = Fact::RunStarted {
            token: None,
            arrival: 0,
            workflow,
            definition,
            input: Json::null(),
            digest,
            source: source.into(),
        };
        let entered = Fact::StateEntered { step: 0, state: "a".into(), error: None };
        for (fact, seq) in [started, entered.clone(), entered].into_iter().zip(1..) {
            let event = Event { run_id: "w:1".into(), seq, at_ms: 7, fact };
            let mut run = buffer.take("w:1").unwrap();
            Run::apply(&mut run, &event).unwrap();
            buffer.put("w:1", run, &[event]);
            buffer.write(Durability::Synced, |_| {}).unwrap();
        }
        store
    }

    fn findings(check: impl FnOnce(&mut Audit) -> Result<()>) -> String {
        let mut audit = Audit::default();
        check(&mut audit).unwrap();
        audit.problems.into_iter().map(|found| found.problem).collect()
    }

    #[test]
    fn each_kind_of_damage_is_found() {
        assert_eq!(findings(|audit| store("a").audit(1, audit)), "");
        let other_snapshot = store("b").run("w:1").unwrap().unwrap().snapshot();
        for (family, key, value, expected) in [
            (EVENTS, keys::events(7, "w:1", 2), None, "event 3 of run `w:1` does not follow"),
            (EVENTS, keys::events(7, "w:1", 3), Some(vec![9; 3]), "schema"),
            (RUNS, keys::run(7, "w:1"), Some(other_snapshot), "its snapshot is not"),
            (RUNS, keys::run(7, "w:1"), None, "has 3 events, and its runs 0"),
            (INDEXES, keys::definition(0, "d"), None, "that it started with is missing"),
            (IDS, b"w:1".to_vec(), None, "an index does not list it"),
            (INDEXES, keys::timer(0, 0, "w:1"), None, "an index does not list it"),
            (INDEXES, keys::timer(0, 5, "w:1"), Some(vec![]), "has 2 timers"),
        ] {
            let store = store("a");
            match value {
                Some(value) => store.db.put_cf(store.family(family), key, value).unwrap(),
                None => store.db.delete_cf(store.family(family), key).unwrap(),
            }
            let found = findings(|audit| store.audit(1, audit));
            assert!(found.contains(expected), "{found}");
        }
    }

    #[test]
    fn a_store_is_compared_with_the_log_both_ways() {
        let a = store("a");
        let empty = Store::in_memory().unwrap();
        assert_eq!(findings(|audit| a.compare(&store("a"), &|_| true, audit)), "");
        assert!(
            findings(|audit| a.compare(&store("b"), &|_| true, audit))
                .ends_with("differ at event 1")
        );
        assert_eq!(
            findings(|audit| a.compare(&empty, &|_| true, audit)),
            "the log does not have it"
        );
        assert_eq!(
            findings(|audit| empty.compare(&a, &|_| true, audit)),
            "the store does not have it"
        );
    }
}
