//! The records of one agent that a worker has fetched and not yet started.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use anyhow::{Result, anyhow};
use belay_orchestrator::replica::CommitId;
use belay_orchestrator::replica::records::read_versioned;
use belay_protocol::Task;
use rdkafka::Message;

use super::loader::TaskLoader;
use crate::task_fences;

/// These limits are far above what the orchestrators send ahead, since a pause costs a fetch.
const MAX_RECORDS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    records: VecDeque<Fetched>,
    bytes: usize,
}

struct Fetched {
    partition: i32,
    offset: i64,
    bytes: usize,
    content: Content,
    /// The commit that a task names, or that a fence is for.
    commit: Option<CommitId>,
}

/// What a record has turned out to be.
pub(super) enum Entry {
    /// A task, with its commit if it was sent outside a transaction.
    Task(Box<Task>, Option<CommitId>),
    Fence(CommitId),
    Unreadable,
}

enum Content {
    Record(Vec<u8>),
    Fence,
    /// Another thread is reading the task's parts or large values.
    Loading(Receiver<Result<Option<Task>>>),
    /// There is no task if the record was malformed.
    Read(Option<Box<Task>>),
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_RECORDS || self.bytes >= MAX_BYTES
    }

    pub fn is_half_empty(&self) -> bool {
        self.len() < MAX_RECORDS / 2 && self.bytes < MAX_BYTES / 2
    }

    pub fn push(&mut self, record: &impl Message) {
        let payload = record.payload().unwrap_or_default();
        self.bytes += payload.len();
        let fence = task_fences::read(payload);
        self.records.push_back(Fetched {
            partition: record.partition(),
            offset: record.offset(),
            bytes: payload.len(),
            content: if fence.is_some() {
                Content::Fence
            } else {
                Content::Record(payload.to_vec())
            },
            commit: fence.or_else(|| task_fences::commit_of(record)),
        });
    }

    /// Returns the partition and the offset of the first record.
    pub fn front(&self) -> Option<(i32, i64)> {
        self.records.front().map(|first| (first.partition, first.offset))
    }

    pub fn remove_partition(&mut self, partition: i32) {
        self.records.retain(|fetched| fetched.partition != partition);
        self.bytes = self.records.iter().map(|fetched| fetched.bytes).sum();
    }

    /// Begins to read the first record's task, and returns whether that is done. The calling thread
    /// is unparked when it is.
    pub fn read_front(&mut self, loader: &Arc<TaskLoader>, topic: &str) -> Result<bool> {
        let Some(Fetched { partition, offset, content, .. }) = self.records.front_mut() else {
            return Ok(false);
        };
        let location = || format!("{topic}[{partition}]@{offset}");
        let task = match content {
            Content::Read(_) | Content::Fence => return Ok(true),
            Content::Record(record) => match loader.cluster.resolve_at_once(record)? {
                Some(whole) => read_versioned(&whole, location)?,
                None => {
                    *content = Content::Loading(loader.load(std::mem::take(record), location()));
                    return Ok(false);
                }
            },
            Content::Loading(loaded) => match loaded.try_recv() {
                Err(TryRecvError::Empty) => return Ok(false),
                outcome => outcome.map_err(|_| anyhow!("{} was not read", location()))??,
            },
        };
        *content = Content::Read(task.map(Box::new));
        Ok(true)
    }

    /// Removes the first record, which must have been read.
    pub fn pop(&mut self) -> Option<Entry> {
        let Fetched { bytes, content, commit, .. } = self.records.pop_front()?;
        self.bytes -= bytes;
        Some(match (content, commit) {
            (Content::Read(Some(task)), _) => Entry::Task(task, commit),
            (Content::Fence, Some(fence)) => Entry::Fence(fence),
            _ => Entry::Unreadable,
        })
    }
}
