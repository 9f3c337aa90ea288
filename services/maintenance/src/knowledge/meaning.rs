//! The embedding model, and a vector for each distinct text in the library.
//!
//! A search never waits for a download, or for more than a few texts to be embedded. It is lexical
//! until the model and every vector are there, and says why.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use belay_learning::{Embedder, Vectors, fingerprint, hub};
use serde::{Deserialize, Serialize};
use tantivy::DocAddress;

use super::document::TEXT_HASH;
use super::index::Shelves;
use super::{Library, PLAIN_FILES};
use crate::Progress;
use crate::plant::Plant;

/// Texts in one pass through the model, and the most that a search embeds before it answers.
const BATCH: usize = 32;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(600);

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

struct Loaded {
    embedder: Arc<Embedder>,
    vectors: Vectors,
    /// The position of the library at which every text last had its vector.
    whole_at: u64,
}

pub(crate) struct Meaning {
    source: Option<Source>,
    loaded: Option<Loaded>,
    /// A download, or the embedding of many texts.
    background: Option<JoinHandle<Result<()>>>,
    failed_at: Option<Instant>,
}

/// How near each text is to one query.
pub(super) struct Nearness<'a> {
    pub vectors: &'a Vectors,
    pub cosines: Vec<f32>,
}

impl Meaning {
    pub fn new(plant: &Plant) -> Self {
        let source = plant.embedding_model.as_ref().map(|name| match plant.folder.join(name) {
            folder if folder.is_dir() || !hub::is_name(name) => Source::Folder(folder),
            _ => Source::Hub(name.clone()),
        });
        Self { source, loaded: None, background: None, failed_at: None }
    }

    /// Downloads the model and embeds every text, on all cores. False if no model is set.
    pub fn prepare(&mut self, library: &Library, progress: &mut dyn Progress) -> Result<bool> {
        let folder = match &self.source {
            None => return Ok(false),
            Some(Source::Folder(folder)) => folder.clone(),
            Some(Source::Hub(name)) => hub::cached(name).map_or_else(
                || download(name, &mut |done, all| progress.step("Downloading", done, all)),
                Ok,
            )?,
        };
        let Loaded { embedder, vectors, .. } = Loaded::from(&folder, library)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let progress = &mut |done, all| progress.step("Embedding", done, all);
        library.shelves.iter().try_for_each(|it| {
            embed_all(it, &embedder, vectors.reopen(), &library.log.folder, cores, progress)
        })?;
        Ok(true)
    }

    pub(super) fn near(
        &mut self,
        query: &str,
        library: &Library,
    ) -> Result<Nearness<'_>, LexicalBecause> {
        if self.source.is_none() {
            return Err(LexicalBecause::NoModel);
        }
        if self.failed_at.is_some_and(|at| at.elapsed() < TRY_AGAIN_AFTER) {
            return Err(LexicalBecause::ModelUnavailable);
        }
        let embedded = self.catch_up(library).and_then(|is_whole| {
            let loaded = self.loaded.as_ref().filter(|_| is_whole);
            loaded.map(|loaded| loaded.embedder.embed(&[query])).transpose()
        });
        match (embedded, &self.loaded) {
            (Ok(Some(query)), Some(Loaded { vectors, .. })) => {
                Ok(Nearness { cosines: vectors.cosines(&query[0]), vectors })
            }
            (Ok(_), Some(_)) => Err(LexicalBecause::StillEmbedding),
            (Ok(_), None) => Err(LexicalBecause::ModelUnavailable),
            (Err(cause), _) => {
                eprintln!("search is lexical: {cause:#}");
                self.failed_at = Some(Instant::now());
                Err(LexicalBecause::ModelUnavailable)
            }
        }
    }

    /// Whether the model and every vector are there. If not, they are on their way.
    fn catch_up(&mut self, library: &Library) -> Result<bool> {
        if let Some(job) = self.background.take_if(|job| job.is_finished()) {
            job.join().map_err(|_| anyhow!("embedding has panicked"))??;
        }
        let (None, Some(source)) = (&self.background, &self.source) else { return Ok(false) };
        let loaded = match (&mut self.loaded, source) {
            (Some(loaded), _) => loaded,
            (none, Source::Folder(folder)) => none.insert(Loaded::from(folder, library)?),
            (none, Source::Hub(name)) => match hub::cached(name) {
                Some(folder) => none.insert(Loaded::from(&folder, library)?),
                None => {
                    let name = name.clone();
                    let job = move || download(&name, &mut |_, _| {}).map(drop);
                    self.background = Some(std::thread::spawn(job));
                    return Ok(false);
                }
            },
        };
        let shelves = library.shelves.as_ref();
        let Some(shelves) = shelves.filter(|it| it.state.position != loaded.whole_at) else {
            return Ok(true);
        };
        loaded.vectors.refresh()?;
        let missing = missing(shelves, &loaded.vectors)?;
        if missing.len() > BATCH {
            let shelves = shelves.clone();
            let embedder = loaded.embedder.clone();
            let vectors = loaded.vectors.reopen();
            let folder = library.log.folder.clone();
            let job = move || embed_all(&shelves, &embedder, vectors, &folder, 1, &mut |_, _| {});
            self.background = Some(std::thread::spawn(job));
            return Ok(false);
        }
        embed(&missing, shelves, &loaded.embedder, &mut loaded.vectors, 1)?;
        loaded.whole_at = shelves.state.position;
        Ok(true)
    }
}

impl Loaded {
    fn from(folder: &Path, library: &Library) -> Result<Self> {
        ensure!(
            folder.is_dir(),
            "embedding_model must be a folder or a hub's OWNER/NAME, and there is no folder {}",
            folder.display()
        );
        let embedder = Embedder::load(folder)?;
        let identity = embedder.identity()?;
        let file = |format| library.log.folder.join(format!("vectors-{format}-{identity:016x}"));
        let vectors =
            Vectors::new(file(library.format()), embedder.width(), library.log.keys.clone());
        if library.format() != PLAIN_FILES {
            vectors.take_over(&file(PLAIN_FILES))?;
        }
        Ok(Self { embedder: Arc::new(embedder), vectors, whole_at: 0 })
    }
}

fn download(name: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<PathBuf> {
    hub::download(name, progress).with_context(|| format!("{name} cannot be downloaded"))
}

/// One document for each text that has no vector.
fn missing(shelves: &Shelves, vectors: &Vectors) -> Result<Vec<DocAddress>> {
    let (mut missing, mut seen) = (Vec::new(), HashSet::new());
    for (number, segment) in (0..).zip(shelves.searcher.segment_readers()) {
        let hashes = segment.fast_fields().u64(TEXT_HASH)?.first_or_default_col(0);
        let mut is_new = |hash| vectors.row(hash).is_none() && seen.insert(hash);
        let documents = segment.doc_ids_alive().filter(|doc| is_new(hashes.get_val(*doc)));
        missing.extend(documents.map(|doc| DocAddress::new(number, doc)));
    }
    Ok(missing)
}

fn embed_all(
    shelves: &Shelves,
    embedder: &Embedder,
    mut vectors: Vectors,
    folder: &Path,
    threads: usize,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let _lock = super::lock(folder, "embedding")?;
    vectors.refresh()?;
    let (missing, mut done) = (missing(shelves, &vectors)?, 0);
    for documents in missing.chunks(4 * BATCH * threads) {
        embed(documents, shelves, embedder, &mut vectors, threads)?;
        done += documents.len() as u64;
        progress(done, missing.len() as u64);
    }
    Ok(())
}

fn embed(
    documents: &[DocAddress],
    shelves: &Shelves,
    embedder: &Embedder,
    vectors: &mut Vectors,
    threads: usize,
) -> Result<()> {
    let work = |share: &[DocAddress]| -> Result<Vec<_>> {
        let mut embedded = Vec::new();
        for batch in share.chunks(BATCH) {
            let texts = batch.iter().map(|address| Ok(shelves.stored(*address)?.item.text()));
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
