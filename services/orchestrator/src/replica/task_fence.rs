//! Keeps a task that comes late from being run.
//!
//! The tasks of an [appended](super::Bundle) batch are sent after it, and no transaction fences
//! them. An owner that was frozen could send one after its successor has had the step done. So each
//! names its commit, and before lost tasks are sent again a **fence** is written among the tasks. A
//! worker starts no task that comes after a fence and is of a commit up to the fence's.

use std::collections::BTreeMap;
use std::fmt;

/// Names a commit among those of all partitions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommitId {
    /// A part of the id of the events stream, since one that is made anew uses the offsets again.
    pub log: u32,
    pub partition: u16,
    pub offset: i64,
}

impl CommitId {
    /// Reads what `to_string` has written.
    pub fn parse(text: &str) -> Option<Self> {
        let (log, rest) = text.split_once('.')?;
        let (partition, offset) = rest.split_once('.')?;
        let log = u32::from_str_radix(log, 16).ok()?;
        Some(Self { log, partition: partition.parse().ok()?, offset: offset.parse().ok()? })
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, text: &mut fmt::Formatter) -> fmt::Result {
        write!(text, "{:x}.{}.{}", self.log, self.partition, self.offset)
    }
}

/// The fences that a reader of one sequence of tasks has passed: the latest for each partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFences(BTreeMap<u16, CommitId>);

impl TaskFences {
    /// Records a fence.
    pub fn pass(&mut self, fence: CommitId) {
        if !self.stop(fence) {
            self.0.insert(fence.partition, fence);
        }
    }

    /// Whether a task of this commit has come too late to be started.
    pub fn stop(&self, commit: CommitId) -> bool {
        let fence = self.0.get(&commit.partition);
        fence.is_some_and(|fence| fence.log == commit.log && commit.offset <= fence.offset)
    }

    /// Lists the fences, for the next reader of these tasks.
    pub fn iter(&self) -> impl Iterator<Item = &CommitId> {
        self.0.values()
    }
}
