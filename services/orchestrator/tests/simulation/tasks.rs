//! The tasks of appended batches, which travel outside transactions, and so can be lost or late.

use std::collections::{BTreeSet, VecDeque};

use belay_orchestrator::replica::{CommitId, TaskFences};
use belay_protocol::{Attempt, Task};

use crate::rng::SeededRng;

enum Record {
    Task(Box<Task>, CommitId),
    Fence(CommitId),
}

#[derive(Default)]
pub struct TaskTopic {
    /// The tasks that an owner has still to send, as if it were frozen.
    on_their_way: Vec<(Task, CommitId)>,
    records: VecDeque<Record>,
    fences: TaskFences,
    /// The attempts that are committed, and whose tasks are not in the topic.
    missing: Vec<(Attempt, CommitId)>,
    /// The attempts that have been reported as lost, and so must never start.
    given_up: BTreeSet<Attempt>,
}

impl TaskTopic {
    /// Takes the tasks of a commit, which are sent only if their owner has learnt of it.
    pub fn commit(&mut self, tasks: &[Task], offset: i64, are_sent: bool) {
        let commit = CommitId { log: 0, partition: 0, offset };
        self.missing.extend(tasks.iter().map(|task| (task.attempt.clone(), commit)));
        self.on_their_way.extend(tasks.iter().filter(|_| are_sent).map(|it| (it.clone(), commit)));
    }

    /// Lets tasks arrive, and returns an attempt that the search for lost tasks has given up.
    pub fn pass_time(&mut self, rng: &SeededRng, is_chaotic: bool) -> Option<Attempt> {
        for (task, commit) in self.on_their_way.extract_if(.., |_| !is_chaotic || rng.one_in(2)) {
            self.missing.retain(|(attempt, _)| *attempt != task.attempt);
            self.records.push_back(Record::Task(Box::new(task), commit));
        }
        let (attempt, commit) = self.missing.pop_if(|_| rng.one_in(4))?;
        self.records.push_back(Record::Fence(commit));
        self.given_up.insert(attempt.clone());
        Some(attempt)
    }

    /// Reads the next task as a worker does, and says whether it may start.
    pub fn read(&mut self) -> Option<(Task, bool)> {
        loop {
            match self.records.pop_front()? {
                Record::Fence(fence) => self.fences.pass(fence),
                Record::Task(task, commit) => {
                    let may_start = !self.fences.stop(commit);
                    let is_given_up = self.given_up.contains(&task.attempt);
                    assert!(
                        !(may_start && is_given_up),
                        "{:?} ran beside its successor",
                        task.attempt
                    );
                    return Some((*task, may_start));
                }
            }
        }
    }
}
