//! Keeps each reply in a file, by the hash of its request. Losing any of it only costs a call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use belay_encryption::Keys;
use belay_protocol::Json;
use belay_spec::chat::Reply;
use belay_spec::{Model, units};
use serde_json::Value;

/// This folder holds one folder for each model.
const FOLDER: &str = "replies-1";
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

pub(super) struct Cache {
    folder: PathBuf,
    keep: Duration,
    keys: Keys,
    next_sweep: Mutex<Instant>,
}

impl Cache {
    pub fn open(models_folder: &Path, model: &str, keep: units::Duration) -> Self {
        Self {
            folder: models_folder.join(FOLDER).join(model),
            keep: Duration::from_millis(keep.ms as u64),
            keys: Keys::inherited().unwrap_or_default(),
            next_sweep: Mutex::new(Instant::now()),
        }
    }

    pub fn get(&self, request: &Value) -> Option<Reply> {
        let digest = Json::from(request.clone()).digest();
        let mut files = self.keys.aliases(&digest).map(|name| self.folder.join(name));
        let stored = fs::read(files.find(|file| is_fresh(file, self.keep))?).ok()?;
        serde_json::from_slice(&self.keys.open(stored).ok()?).ok()
    }

    pub fn put(&self, request: &Value, reply: &Reply) {
        self.sweep();
        let file = self.folder.join(self.keys.alias(&Json::from(request.clone()).digest()));
        let written = fs::create_dir_all(&self.folder).and_then(|()| {
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(draft.path(), self.keys.seal(Json::of(reply).text().as_bytes()))?;
            draft.persist(file).map_err(|failed| failed.error)
        });
        if let Err(cause) = written {
            eprintln!("a reply was not cached in {}: {cause}", self.folder.display());
        }
    }

    fn sweep(&self) {
        let mut next = self.next_sweep.lock().unwrap_or_else(PoisonError::into_inner);
        if *next <= Instant::now() {
            *next = Instant::now() + SWEEP_EVERY;
            if let Err(cause) = delete_older(&self.folder, self.keep) {
                eprintln!("old replies stay in {}: {cause}", self.folder.display());
            }
        }
    }
}

/// Deletes the replies that are older than their model's `cache` or than `max_age`, and all those
/// of a model that no longer has a cache.
pub fn expire_replies(
    models_folder: &Path,
    models: &BTreeMap<String, Model>,
    max_age: Option<units::Duration>,
) -> io::Result<()> {
    for folder in entries(&models_folder.join(FOLDER))? {
        let folder = folder?;
        let model = folder.file_name().to_str().and_then(|name| models.get(name));
        let cache_ms = model.and_then(|model| model.cache).map_or(0, |keep| keep.ms);
        let keep_ms = max_age.map_or(cache_ms, |age| age.ms.min(cache_ms));
        delete_older(&folder.path(), Duration::from_millis(keep_ms as u64))?;
    }
    Ok(())
}

fn delete_older(folder: &Path, keep: Duration) -> io::Result<()> {
    for file in entries(folder)? {
        let file = file?.path();
        if !is_fresh(&file, keep) {
            unless_gone(fs::remove_file(file))?;
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<fs::DirEntry>> + use<>> {
    Ok(unless_gone(fs::read_dir(folder))?.into_iter().flatten())
}

/// Several processes delete from one cache.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn is_fresh(file: &Path, keep: Duration) -> bool {
    let written = file.metadata().and_then(|file| file.modified());
    written.is_ok_and(|at| at.elapsed().unwrap_or_default() < keep)
}
