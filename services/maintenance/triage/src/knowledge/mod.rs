//! The plant's past cases and manuals.
//!
//! Invariant: the log is the truth. Imports and corrections only append to it, and everything
//! else in the folder is derived from it, by whichever process first finds it out of date.

pub(crate) mod correction;
mod document;
mod embeddings;
mod encrypted_directory;
mod entry;
mod index;
mod log;
pub(crate) mod manual;
mod rewrite;
pub(crate) mod search;
mod similarity;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_encryption::{Keys, copy_key_ids};
use belay_protocol::feed::Brokers;

use crate::plant::PlantSettings;
use crate::text::Vocabulary;
use document::Item;
use index::IndexSnapshot;
use log::Backend;

pub(crate) use embeddings::{EmbeddingModel, Embeddings};
pub(crate) use entry::{Accepted, Case, DAY_SECONDS, Entry, Labels, Passage, Repair};
pub(crate) use log::{Cursor, Flush, Log};

/// The number is the version of the log's format.
const FOLDER: &str = "maintenance/knowledge-1";
/// These are the versions of the derived files' format, without a key and with one.
const PLAIN_FILES: u32 = 1;
const SEALED_FILES: u32 = 2;

const LOG: &str = "log.jsonl";
const TICKET_LOG: &str = "tickets.jsonl";
/// This file says which generation of the log the derived files are of.
const GENERATION: &str = "generation";

/// Where a process keeps its data, and the cluster that it is part of, if any.
#[derive(Clone)]
pub struct Storage {
    /// The data folder.
    pub data: PathBuf,
    /// The cluster's brokers, or None with the embedded log.
    pub brokers: Option<Arc<dyn Brokers>>,
    /// The keys that stored data is encrypted with, if any.
    pub keys: Keys,
}

impl Storage {
    /// Returns the log of cases and manuals. Each backend has its own folder, so that a wrong flag
    /// cannot mix two up.
    pub(crate) fn log(&self) -> Log {
        let feed = self.brokers.as_ref().map(|brokers| brokers.internal_topic("knowledge", None));
        let folder = self.data.join(feed.as_ref().map_or_else(embedded_folder, |feed| {
            Path::new(FOLDER).join(format!("kafka-{}", feed.topic()))
        }));
        let backend = feed.map_or_else(|| Backend::File(folder.join(LOG)), Backend::Topic);
        Log { backend, folder, keys: self.keys.clone() }
    }

    /// Deletes the index, the learned models and the vectors, if cases have been removed since they
    /// were made. They are made again when they are next needed.
    pub fn purge_derived(&self) -> Result<()> {
        let log = self.log();
        if log.folder.exists() {
            let _lock = lock(&log.folder, "indexing")?;
            remove_outdated(&log)?;
        }
        Ok(())
    }

    /// Returns the log of the faults that tickets have reported. Nothing is learnt from it.
    /// `retention` is given to its topic, if that has still to be created.
    pub(crate) fn ticket_log(&self, retention: Option<Duration>) -> Log {
        let log = self.log();
        let backend = match &self.brokers {
            Some(brokers) => Backend::Topic(brokers.internal_topic("reported-faults", retention)),
            None => Backend::File(log.folder.join(TICKET_LOG)),
        };
        Log { backend, ..log }
    }
}

/// Returns where in a data folder the embedded log is, beside all that is derived from it.
pub fn embedded_folder() -> PathBuf {
    Path::new(FOLDER).join("embedded")
}

/// Copies the embedded logs, which may be in use, to another data folder. The rest is rebuilt there.
pub fn copy_log(data: &Path, to: &Path) -> Result<()> {
    let storage = Storage { data: data.to_owned(), brokers: None, keys: Keys::default() };
    let to = to.join(embedded_folder());
    for (log, name) in [(storage.log(), LOG), (storage.ticket_log(None), TICKET_LOG)] {
        // Whole entries never change, so no lock is needed beyond that for finding their end.
        let end = log.end()?;
        if end > 0 {
            std::fs::create_dir_all(&to)?;
            std::io::copy(
                &mut File::open(log.folder.join(name))?.take(end),
                &mut File::create(to.join(name))?,
            )?;
            copy_key_ids(&log.folder, &to)?;
        }
    }
    Ok(())
}

/// The plant's cases and manuals: their log, and the index that is built from it.
pub(crate) struct KnowledgeBase {
    pub vocabulary: Vocabulary,
    pub log: Log,
    /// It is None while the log is empty.
    snapshot: Option<IndexSnapshot>,
    /// The generation of the log that the snapshot is of.
    generation: u64,
}

impl KnowledgeBase {
    pub fn open(storage: &Storage, plant: &PlantSettings) -> Result<Self> {
        Ok(Self {
            vocabulary: Vocabulary::load(plant)?,
            log: storage.log(),
            snapshot: None,
            generation: 0,
        })
    }

    /// Returns the version of the derived files, which is in their names.
    fn format(&self) -> u32 {
        if self.log.keys.is_empty() { PLAIN_FILES } else { SEALED_FILES }
    }

    /// Other abbreviations or code tables give a text other terms, so each vocabulary has its own
    /// folder.
    fn derived_folder(&self) -> PathBuf {
        self.log.folder.join(format!("derived-{}-{}", self.format(), self.vocabulary.fingerprint))
    }

    pub fn derived(&self, name: &str) -> PathBuf {
        self.derived_folder().join(name)
    }

    /// Waits for any other process that does the same job. The kernel frees the lock after a crash.
    pub fn lock(&self, job: &str) -> Result<File> {
        lock(&self.log.folder, job)
    }

    /// Brings the index up to date with the log.
    pub fn catch_up(&mut self) -> Result<()> {
        self.catch_up_with(&mut |_| {})
    }

    /// Brings the index up to date, and gives `progress` the number of entries applied so far.
    pub fn catch_up_with(&mut self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        let position = self.snapshot.as_ref().map_or(0, |snapshot| snapshot.state.position);
        let end = self.log.end()?;
        let may_be_rewritten = self.log.may_be_rewritten(position, end);
        if end == position && (!may_be_rewritten || self.log.generation()? == self.generation) {
            return Ok(());
        }
        let _lock = self.lock("indexing")?;
        // Otherwise an index under a missing key would be taken for a damaged one, and deleted.
        let keys = &self.log.keys;
        keys.check_folder(&self.log.folder)?;
        let generation = remove_outdated(&self.log)?;
        let end = self.log.end()?;
        let index = self.derived("index");
        // An index that is damaged, or is ahead of the log and so belongs to another, is rebuilt.
        let kept = IndexSnapshot::open(&index, keys)
            .ok()
            .filter(|snapshot| snapshot.state.position <= end);
        let mut snapshot = match kept {
            Some(snapshot) => snapshot,
            None => remove_derived(&self.log, &["derived-"])
                .and_then(|()| IndexSnapshot::create(&index, keys))?,
        };
        snapshot.apply(&self.log, end, &self.vocabulary, progress)?;
        // The key is recorded last, so that a wrong one which could not open the log is not
        // required from here on.
        keys.record_in(&self.log.folder)?;
        self.snapshot = Some(snapshot);
        self.generation = generation;
        Ok(())
    }

    /// Returns a number that changes whenever a labelled case does. It is zero if there has never
    /// been one.
    pub fn labels_edition(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.state.labels_edition)
    }

    /// Returns how many cases and how many passages there are.
    pub fn counts(&self) -> (usize, usize) {
        self.snapshot
            .as_ref()
            .map_or((0, 0), |snapshot| (snapshot.case_count, snapshot.passage_count))
    }

    pub fn labelled_cases(&self) -> Result<Vec<Case>> {
        self.snapshot.as_ref().map_or(Ok(Vec::new()), IndexSnapshot::labelled_cases)
    }

    /// Whether the history has a case of this id that says what was done.
    pub fn is_closed(&self, id: &str) -> Result<bool> {
        let key = Case { id: id.to_owned(), has_own_id: true, ..Case::default() }.key_of(0);
        let stored = self.snapshot.as_ref().map_or(Ok(None), |snapshot| snapshot.get(&key))?;
        Ok(stored.is_some_and(|it| matches!(it.item, Item::Case(case) if case.action.is_some())))
    }

    /// Whether importing the case would change nothing.
    pub fn has_imported(&self, case: &Case) -> Result<bool> {
        let stored = self.snapshot.as_ref().map_or(Ok(None), |snapshot| snapshot.get(&case.key))?;
        Ok(stored.is_some_and(|stored| stored.imported().is_some_and(|had| had == case)))
    }

    pub fn has_manual(&self, passages: &[Passage]) -> Result<bool> {
        let Some(snapshot) = &self.snapshot else { return Ok(false) };
        for passage in passages {
            let stored = snapshot.get(&passage.key())?.map(|stored| stored.item);
            if !matches!(stored, Some(Item::Passage(had)) if had == *passage) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Deletes the files and folders whose names start in one of these ways.
fn remove_derived(log: &Log, starts: &[&str]) -> Result<()> {
    for entry in std::fs::read_dir(&log.folder)?.flatten() {
        if starts.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start)) {
            match entry.file_type()?.is_dir() {
                true => std::fs::remove_dir_all(entry.path())?,
                false => std::fs::remove_file(entry.path())?,
            }
        }
    }
    Ok(())
}

/// Deletes all that was derived from an earlier generation of the log, which had cases that have
/// been removed since. It returns the present generation. The caller holds the lock for indexing.
fn remove_outdated(log: &Log) -> Result<u64> {
    let generation = log.generation()?;
    let file = log.folder.join(GENERATION);
    let known = std::fs::read_to_string(&file).map_or(Some(0), |text| text.parse().ok());
    if known != Some(generation) {
        remove_derived(log, &["derived-", "vectors-"])?;
        std::fs::write(file, generation.to_string())?;
    }
    Ok(generation)
}

fn lock(folder: &Path, job: &str) -> Result<File> {
    let path = folder.join(format!("{job}.lock"));
    let file = std::fs::create_dir_all(folder).and_then(|()| File::create(&path));
    let locked = file.and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("{} cannot be written", folder.display()))
}
