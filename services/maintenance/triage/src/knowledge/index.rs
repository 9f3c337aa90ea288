//! The log's entries in a tantivy index. Each commit says how much of the log it holds.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use belay_encryption::Keys;
use serde::{Deserialize, Serialize};
use tantivy::collector::{Count, DocSetCollector};
use tantivy::schema::Value;
use tantivy::{DocAddress, Index, IndexWriter, ReloadPolicy, Searcher, TantivyDocument};

use super::document::{FIELDS, Item, Keyword, StoredDocument};
use super::encrypted_directory::directory;
use super::{Case, Entry, Log, Passage};
use crate::text::Vocabulary;

const WRITER_MEMORY_BYTES: usize = 32 << 20;

/// How much of the log an index holds, saved with each commit.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub position: u64,
    entries: u64,
    pub labels_edition: u64,
}

/// The index as it was at one commit.
#[derive(Clone)]
pub(super) struct IndexSnapshot {
    pub searcher: Searcher,
    pub state: State,
    pub case_count: usize,
    pub passage_count: usize,
}

impl IndexSnapshot {
    pub fn create(folder: &Path, keys: &Keys) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        Self::of(&Index::create(
            directory(folder, keys)?,
            FIELDS.schema.clone(),
            Default::default(),
        )?)
    }

    pub fn open(folder: &Path, keys: &Keys) -> Result<Self> {
        Self::of(&Index::open(directory(folder, keys)?)?)
    }

    fn of(index: &Index) -> Result<Self> {
        let state = index.load_metas()?.payload.as_deref().map(serde_json::from_str).transpose()?;
        let reader: tantivy::IndexReader =
            index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        let searcher = reader.searcher();
        let count = |keyword: Keyword| searcher.search(&keyword.query(), &Count);
        let case_count = count(Keyword::Case)?;
        let passage_count = count(Keyword::Passage)?;
        Ok(Self { searcher, state: state.unwrap_or_default(), case_count, passage_count })
    }

    /// Indexes the log up to `end`, committing as it goes so that little is lost at a stop. The
    /// caller holds the lock.
    pub fn apply(
        &mut self,
        log: &Log,
        end: u64,
        vocabulary: &Vocabulary,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let index = self.searcher.index().clone();
        let State { position, entries: before, .. } = self.state;
        if position == end {
            return Ok(());
        }
        let mut writer = index.writer_with_num_threads(1, WRITER_MEMORY_BYTES)?;
        log.read(position, end, &mut |entries, position| {
            let state = State { position, ..self.write(entries, &writer, vocabulary)? };
            let mut commit = writer.prepare_commit()?;
            commit.set_payload(&serde_json::to_string(&state)?);
            commit.commit()?;
            *self = Self::of(&index)?;
            progress(state.entries - before);
            Ok(())
        })?;
        writer.wait_merging_threads()?;
        Self::of(&index).map(|merged| *self = merged)
    }

    fn write(
        &self,
        entries: Vec<Entry>,
        writer: &IndexWriter,
        vocabulary: &Vocabulary,
    ) -> Result<State> {
        let mut state = self.state;
        let mut changed = BTreeMap::<String, StoredDocument>::new();
        for entry in entries {
            if let Entry::Passage(Passage { manual, number: 0, .. }) = &entry {
                writer.delete_term(Keyword::Manual(manual).term());
                changed.retain(
                    |_, it| !matches!(&it.item, Item::Passage(old) if old.manual == *manual),
                );
            }
            let key = entry.key();
            let before = changed.remove(&key).map_or_else(|| self.get(&key), |it| Ok(Some(it)))?;
            if before.is_some() {
                writer.delete_term(Keyword::Key(&key).term());
            }
            state.entries += 1;
            let was_labelled = before.as_ref().is_some_and(StoredDocument::is_labelled);
            let after = StoredDocument::after(entry, state.entries, before);
            if was_labelled || after.is_labelled() {
                state.labels_edition = state.entries;
            }
            changed.insert(key, after);
        }
        for (key, stored) in changed {
            writer.add_document(stored.document(&key, vocabulary)?)?;
        }
        Ok(state)
    }

    pub fn stored(&self, address: DocAddress) -> Result<StoredDocument> {
        let document: TantivyDocument = self.searcher.doc(address)?;
        let stored = document.get_first(FIELDS.stored).and_then(|stored| stored.as_str());
        Ok(serde_json::from_str(stored.context("the index has an empty document")?)?)
    }

    pub fn get(&self, key: &str) -> Result<Option<StoredDocument>> {
        let found = self.searcher.search(&Keyword::Key(key).query(), &DocSetCollector)?;
        found.into_iter().next().map(|address| self.stored(address)).transpose()
    }

    pub fn labelled_cases(&self) -> Result<Vec<Case>> {
        let mut addresses =
            Vec::from_iter(self.searcher.search(&Keyword::Labelled.query(), &DocSetCollector)?);
        addresses.sort();
        let cases = addresses.into_iter().map(|address| match self.stored(address)?.item {
            Item::Case(case) => Ok(Some(*case)),
            Item::Passage(_) => Ok(None),
        });
        cases.filter_map(Result::transpose).collect()
    }
}
