//! The plant's past cases and manuals.
//!
//! Invariant: the log is the truth. Imports and corrections only append to it, and everything
//! else in the folder is derived from it, by whichever process first finds it out of date.

pub(crate) mod correction;
mod document;
mod encrypted_directory;
mod entry;
mod index;
mod log;
pub(crate) mod manual;
mod meaning;
pub(crate) mod search;
mod similarity;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use belay_encryption::{Keys, copy_key_ids};
use belay_protocol::feed::Brokers;

use crate::plant::Plant;
use crate::text::Vocabulary;
use document::Item;
use index::Shelves;
use log::Backend;

pub(crate) use entry::{Case, Entry, Labels, Passage};
pub(crate) use log::{Cursor, Log};
pub(crate) use meaning::{Embeddings, Meaning};

/// The numbers are the versions of the formats.
const FOLDER: &str = "maintenance/knowledge-1";
const PLAIN_FILES: u32 = 1;
const SEALED_FILES: u32 = 2;

const LOG: &str = "log.jsonl";
const TICKET_LOG: &str = "tickets.jsonl";

/// Where a process keeps its data, and the cluster that it is part of, if any.
#[derive(Clone)]
pub struct Home {
    pub data: PathBuf,
    pub brokers: Option<Arc<dyn Brokers>>,
    pub keys: Keys,
}

impl Home {
    /// Each log has a folder of its own, so that a wrong flag can never mix two up.
    pub(crate) fn log(&self) -> Log {
        let feed = self.brokers.as_ref().map(|brokers| brokers.internal_topic("knowledge", None));
        let folder = self.data.join(feed.as_ref().map_or_else(embedded_folder, |feed| {
            Path::new(FOLDER).join(format!("kafka-{}", feed.topic()))
        }));
        let backend = feed.map_or_else(|| Backend::File(folder.join(LOG)), Backend::Topic);
        Log { backend, folder, keys: self.keys.clone() }
    }

    /// Returns the log of the faults that tickets have reported. Nothing is learnt from it.
    pub(crate) fn ticket_log(&self) -> Log {
        let log = self.log();
        let backend = match &self.brokers {
            Some(brokers) => Backend::Topic(brokers.internal_topic("reported-faults", None)),
            None => Backend::File(log.folder.join(TICKET_LOG)),
        };
        Log { backend, ..log }
    }
}

/// Where in a data folder the embedded log is, beside all that is derived from it.
pub fn embedded_folder() -> PathBuf {
    Path::new(FOLDER).join("embedded")
}

/// Copies the embedded logs, which may be in use, to another data folder. The rest is rebuilt there.
pub fn copy_log(data: &Path, to: &Path) -> Result<()> {
    let home = Home { data: data.to_owned(), brokers: None, keys: Keys::default() };
    let to = to.join(embedded_folder());
    for (log, name) in [(home.log(), LOG), (home.ticket_log(), TICKET_LOG)] {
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

pub(crate) struct Library {
    pub vocabulary: Vocabulary,
    pub log: Log,
    /// None while the log is empty.
    shelves: Option<Shelves>,
}

impl Library {
    pub fn open(home: &Home, plant: &Plant) -> Result<Self> {
        Ok(Self { vocabulary: Vocabulary::load(plant)?, log: home.log(), shelves: None })
    }

    /// The version of the derived files, which is in their names.
    fn format(&self) -> u32 {
        if self.log.keys.is_empty() { PLAIN_FILES } else { SEALED_FILES }
    }

    /// Texts read differently under other abbreviations or tables, so those have their own folder.
    fn derived_folder(&self) -> PathBuf {
        self.log.folder.join(format!("derived-{}-{}", self.format(), self.vocabulary.fingerprint))
    }

    pub fn derived(&self, name: &str) -> PathBuf {
        self.derived_folder().join(name)
    }

    /// Waits for any other process that does the same job. The kernel frees it after a crash.
    pub fn lock(&self, job: &str) -> Result<File> {
        lock(&self.log.folder, job)
    }

    /// Afterwards it shows all that was in the log when it was called.
    pub fn catch_up(&mut self) -> Result<()> {
        self.catch_up_with(&mut |_| {})
    }

    /// `progress` gets the number of entries applied so far.
    pub fn catch_up_with(&mut self, progress: &mut dyn FnMut(u64)) -> Result<()> {
        if self.log.end()? == self.shelves.as_ref().map_or(0, |shelves| shelves.state.position) {
            return Ok(());
        }
        let _lock = self.lock("indexing")?;
        // Otherwise an index under a missing key would be taken for a damaged one, and deleted.
        let keys = &self.log.keys;
        keys.check_folder(&self.log.folder)?;
        let end = self.log.end()?;
        let index = self.derived("index");
        // An index that is damaged, or is ahead of the log and so belongs to another, is rebuilt.
        let kept = Shelves::open(&index, keys).ok().filter(|shelves| shelves.state.position <= end);
        let mut shelves = match kept {
            Some(shelves) => shelves,
            None => self.remove_derived().and_then(|()| Shelves::create(&index, keys))?,
        };
        shelves.apply(&self.log, end, &self.vocabulary, progress)?;
        // Only now, so that a wrong key which could not open the log is not required from here on.
        keys.record_in(&self.log.folder)?;
        self.shelves = Some(shelves);
        Ok(())
    }

    fn remove_derived(&self) -> Result<()> {
        let entries = std::fs::read_dir(&self.log.folder)?.flatten();
        let mut derived =
            entries.filter(|it| it.file_name().to_string_lossy().starts_with("derived-"));
        Ok(derived.try_for_each(|folder| std::fs::remove_dir_all(folder.path()))?)
    }

    /// Changes whenever a labelled case does. Zero if there has never been one.
    pub fn labels_edition(&self) -> u64 {
        self.shelves.as_ref().map_or(0, |shelves| shelves.state.labels_edition)
    }

    /// Of cases and of passages.
    pub fn counts(&self) -> (usize, usize) {
        self.shelves.as_ref().map_or((0, 0), |shelves| (shelves.case_count, shelves.passage_count))
    }

    pub fn labelled_cases(&self) -> Result<Vec<Case>> {
        self.shelves.as_ref().map_or(Ok(Vec::new()), Shelves::labelled_cases)
    }

    /// Whether the history has a case of this id that says what was done.
    pub fn is_closed(&self, id: &str) -> Result<bool> {
        let key = Case { id: id.to_owned(), has_own_id: true, ..Case::default() }.key_of(0);
        let stored = self.shelves.as_ref().map_or(Ok(None), |shelves| shelves.get(&key))?;
        Ok(stored.is_some_and(|it| matches!(it.item, Item::Case(case) if case.action.is_some())))
    }

    /// Whether importing it would change nothing.
    pub fn has_imported(&self, case: &Case) -> Result<bool> {
        let stored = self.shelves.as_ref().map_or(Ok(None), |shelves| shelves.get(&case.key))?;
        Ok(stored.is_some_and(|stored| stored.imported().is_some_and(|had| had == case)))
    }

    pub fn has_manual(&self, passages: &[Passage]) -> Result<bool> {
        let Some(shelves) = &self.shelves else { return Ok(false) };
        for passage in passages {
            let stored = shelves.get(&passage.key())?.map(|stored| stored.item);
            if !matches!(stored, Some(Item::Passage(had)) if had == *passage) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn lock(folder: &Path, job: &str) -> Result<File> {
    let path = folder.join(format!("{job}.lock"));
    let file = std::fs::create_dir_all(folder).and_then(|()| File::create(&path));
    let locked = file.and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("{} cannot be written", folder.display()))
}
