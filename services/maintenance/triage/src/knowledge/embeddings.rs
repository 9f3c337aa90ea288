//! The embedding model, and a vector for each distinct text in the knowledge base.
//!
//! A search never waits for a download, or for more than a few texts to be embedded. It is lexical
//! until the model and every vector are there, and says why.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use belay_learning::{Embedder, Vector, VectorStore, fingerprint, hub};
use serde::{Deserialize, Serialize};
use tantivy::DocAddress;

use super::document::TEXT_HASH;
use super::index::IndexSnapshot;
use super::{KnowledgeBase, PLAIN_FILES};
use crate::Progress;
use crate::plant::PlantSettings;

/// This many texts go through the model at once. A search embeds no more than this before it
/// answers.
const BATCH: usize = 32;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(600);

/// Why a search did not use embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LexicalBecause {
    NoModel,
    ModelUnavailable,
    StillEmbedding,
}

enum Source {
    Folder(PathBuf),
    Hub(String),
}

/// A loaded model, with the vectors that it has made.
pub(crate) struct Embeddings {
    /// It differs between models whose vectors cannot be compared.
    pub identity: u64,
    embedder: Arc<Embedder>,
    vectors: VectorStore,
    /// The position in the log at which every text last had its vector.
    complete_at: u64,
    /// The generation of the log that the vectors are of.
    generation: u64,
}

/// Fetches and loads the configured model, and keeps its vectors up to date.
pub(crate) struct EmbeddingModel {
    source: Option<Source>,
    may_download: bool,
    loaded: Option<Embeddings>,
    /// A thread that downloads the model, or embeds many texts.
    background: Option<JoinHandle<Result<()>>>,
    failed_at: Option<Instant>,
}

/// The cosine similarity of each stored text to one query.
pub(super) struct QueryCosines<'a> {
    pub vectors: &'a VectorStore,
    pub cosines: Vec<f32>,
}

impl EmbeddingModel {
    pub fn new(plant: &PlantSettings) -> Self {
        let source = plant.embedding_model.as_ref().map(|name| match plant.folder.join(name) {
            folder if folder.is_dir() || !hub::is_name(name) => Source::Folder(folder),
            _ => Source::Hub(name.clone()),
        });
        Self { source, may_download: true, loaded: None, background: None, failed_at: None }
    }

    /// The search downloads the model, so other agents only wait for it to be in the cache.
    pub fn without_download(plant: &PlantSettings) -> Self {
        Self { may_download: false, ..Self::new(plant) }
    }

    /// Returns the model's folder, after a download if need be. It is None if no model is set.
    fn fetch(&self, progress: &mut dyn Progress) -> Result<Option<PathBuf>> {
        let progress = &mut |done, all| progress.step("Downloading", done, all);
        let folder = self.source.as_ref().map(|source| match source {
            Source::Folder(folder) => Ok(folder.clone()),
            Source::Hub(name) => hub::cached(name).map_or_else(|| download(name, progress), Ok),
        });
        folder.transpose()
    }

    /// Downloads the model and embeds every text, on all cores. Returns None if no model is set.
    pub fn prepare(
        &self,
        knowledge: &KnowledgeBase,
        progress: &mut dyn Progress,
    ) -> Result<Option<Embeddings>> {
        let Some(folder) = self.fetch(progress)? else { return Ok(None) };
        let mut embeddings = Embeddings::from(&folder, knowledge)?;
        let Embeddings { embedder, vectors, .. } = &mut embeddings;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let progress = &mut |done, all| progress.step("Embedding", done, all);
        knowledge.snapshot.iter().try_for_each(|it| {
            embed_all(it, embedder, vectors.reopen(), &knowledge.log.folder, cores, progress)
        })?;
        vectors.refresh()?;
        Ok(Some(embeddings))
    }

    /// Embeds texts without storing their vectors. The result is empty if no model is set.
    pub fn embed_without_storing<'t>(
        &self,
        texts: BTreeSet<&'t str>,
        progress: &mut dyn Progress,
    ) -> Result<HashMap<&'t str, Vector>> {
        let mut vectors = HashMap::new();
        let Some(folder) = self.fetch(progress)? else { return Ok(vectors) };
        let embedder = load(&folder)?;
        let texts = Vec::from_iter(texts);
        for batch in texts.chunks(BATCH) {
            vectors.extend(batch.iter().copied().zip(embedder.embed(batch)?));
            progress.step("Embedding", vectors.len() as u64, texts.len() as u64);
        }
        Ok(vectors)
    }

    /// Returns the model once every text of the knowledge base has its vector.
    pub fn ready(&mut self, knowledge: &KnowledgeBase) -> Result<&Embeddings, LexicalBecause> {
        if self.source.is_none() {
            return Err(LexicalBecause::NoModel);
        }
        if self.failed_at.is_some_and(|at| at.elapsed() < TRY_AGAIN_AFTER) {
            return Err(LexicalBecause::ModelUnavailable);
        }
        self.loaded.take_if(|loaded| loaded.generation != knowledge.generation);
        match (self.catch_up(knowledge), &self.loaded) {
            (Ok(true), Some(embeddings)) => Ok(embeddings),
            (Ok(false), Some(_)) => Err(LexicalBecause::StillEmbedding),
            (Ok(_), None) => Err(LexicalBecause::ModelUnavailable),
            (Err(cause), _) => {
                self.failed_at = Some(Instant::now());
                Err(unavailable(&cause))
            }
        }
    }

    pub(super) fn cosines_to(
        &mut self,
        query: &str,
        knowledge: &KnowledgeBase,
    ) -> Result<QueryCosines<'_>, LexicalBecause> {
        let embeddings = self.ready(knowledge)?;
        let query = embeddings.of(query).map_err(|cause| unavailable(&cause))?;
        Ok(QueryCosines {
            cosines: embeddings.vectors.cosines(&query),
            vectors: &embeddings.vectors,
        })
    }

    /// Returns whether the model and every vector are there, and otherwise starts to get them.
    fn catch_up(&mut self, knowledge: &KnowledgeBase) -> Result<bool> {
        if let Some(job) = self.background.take_if(|job| job.is_finished()) {
            job.join().map_err(|_| anyhow!("embedding has panicked"))??;
        }
        let (None, Some(source)) = (&self.background, &self.source) else { return Ok(false) };
        let loaded = match (&mut self.loaded, source) {
            (Some(loaded), _) => loaded,
            (none, Source::Folder(folder)) => none.insert(Embeddings::from(folder, knowledge)?),
            (none, Source::Hub(name)) => match hub::cached(name) {
                Some(folder) => none.insert(Embeddings::from(&folder, knowledge)?),
                None if !self.may_download => return Ok(false),
                None => {
                    let name = name.clone();
                    let job = move || download(&name, &mut |_, _| {}).map(drop);
                    self.background = Some(std::thread::spawn(job));
                    return Ok(false);
                }
            },
        };
        let snapshot = knowledge.snapshot.as_ref();
        let Some(snapshot) = snapshot.filter(|it| it.state.position != loaded.complete_at) else {
            return Ok(true);
        };
        loaded.vectors.refresh()?;
        let missing = missing(snapshot, &loaded.vectors)?;
        if missing.len() > BATCH {
            let snapshot = snapshot.clone();
            let embedder = loaded.embedder.clone();
            let vectors = loaded.vectors.reopen();
            let folder = knowledge.log.folder.clone();
            let job = move || embed_all(&snapshot, &embedder, vectors, &folder, 1, &mut |_, _| {});
            self.background = Some(std::thread::spawn(job));
            return Ok(false);
        }
        embed(&missing, snapshot, &loaded.embedder, &mut loaded.vectors, 1)?;
        loaded.complete_at = snapshot.state.position;
        Ok(true)
    }
}

impl Embeddings {
    fn from(folder: &Path, knowledge: &KnowledgeBase) -> Result<Self> {
        let embedder = load(folder)?;
        let identity = embedder.identity()?;
        let file = |format| knowledge.log.folder.join(format!("vectors-{format}-{identity:016x}"));
        let vectors = VectorStore::new(
            file(knowledge.format()),
            embedder.width(),
            knowledge.log.keys.clone(),
        );
        if knowledge.format() != PLAIN_FILES {
            vectors.migrate_from(&file(PLAIN_FILES))?;
        }
        Ok(Self {
            identity,
            embedder: Arc::new(embedder),
            vectors,
            complete_at: 0,
            generation: knowledge.generation,
        })
    }

    pub fn of(&self, text: &str) -> Result<Vector> {
        self.embedder.embed(&[text])?.pop().context("the model gave no embedding")
    }

    /// Returns a vector for each text, and embeds only those that have no stored one.
    pub fn of_all<'t>(&self, texts: BTreeSet<&'t str>) -> Result<HashMap<&'t str, Vector>> {
        let vector = |text| self.vectors.get(fingerprint(text)).map_or_else(|| self.of(text), Ok);
        texts.into_iter().map(|text| Ok((text, vector(text)?))).collect()
    }
}

fn load(folder: &Path) -> Result<Embedder> {
    ensure!(
        folder.is_dir(),
        "embedding_model must be a folder or a hub's OWNER/NAME, and there is no folder {}",
        folder.display()
    );
    Embedder::load(folder)
}

fn unavailable(cause: &anyhow::Error) -> LexicalBecause {
    eprintln!("the embedding model is not used: {cause:#}");
    LexicalBecause::ModelUnavailable
}

fn download(name: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<PathBuf> {
    hub::download(name, progress).with_context(|| format!("{name} cannot be downloaded"))
}

/// Returns one document for each text that has no vector.
fn missing(snapshot: &IndexSnapshot, vectors: &VectorStore) -> Result<Vec<DocAddress>> {
    let mut missing = Vec::new();
    let mut seen = HashSet::new();
    for (number, segment) in (0..).zip(snapshot.searcher.segment_readers()) {
        let hashes = segment.fast_fields().u64(TEXT_HASH)?.first_or_default_col(0);
        let mut is_new = |hash| vectors.row(hash).is_none() && seen.insert(hash);
        let documents = segment.doc_ids_alive().filter(|doc| is_new(hashes.get_val(*doc)));
        missing.extend(documents.map(|doc| DocAddress::new(number, doc)));
    }
    Ok(missing)
}

fn embed_all(
    snapshot: &IndexSnapshot,
    embedder: &Embedder,
    mut vectors: VectorStore,
    folder: &Path,
    threads: usize,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let _lock = super::lock(folder, "embedding")?;
    vectors.refresh()?;
    let missing = missing(snapshot, &vectors)?;
    let mut done = 0;
    for documents in missing.chunks(4 * BATCH * threads) {
        embed(documents, snapshot, embedder, &mut vectors, threads)?;
        done += documents.len() as u64;
        progress(done, missing.len() as u64);
    }
    Ok(())
}

fn embed(
    documents: &[DocAddress],
    snapshot: &IndexSnapshot,
    embedder: &Embedder,
    vectors: &mut VectorStore,
    threads: usize,
) -> Result<()> {
    let work = |share: &[DocAddress]| -> Result<Vec<_>> {
        let mut embedded = Vec::new();
        for batch in share.chunks(BATCH) {
            let texts = batch.iter().map(|address| Ok(snapshot.stored(*address)?.item.text()));
            let texts = texts.collect::<Result<Vec<_>>>()?;
            let texts: Vec<_> = texts.iter().map(String::as_str).collect();
            embedded
                .extend(texts.iter().map(|text| fingerprint(text)).zip(embedder.embed(&texts)?));
        }
        Ok(embedded)
    };
    std::thread::scope(|scope| {
        let shares = documents.chunks(documents.len().div_ceil(threads).max(1));
        let jobs: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        jobs.into_iter().try_for_each(|job| {
            vectors.add(&job.join().map_err(|_| anyhow!("embedding has panicked"))??)
        })
    })
}
