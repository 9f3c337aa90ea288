//! Opens the store, and configures RocksDB.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, Env, LruCacheOptions, Options,
};

use crate::error::{Result, damaged};
use crate::keys::{self, CHUNKS, EVENTS, FORMAT_VERSION, IDS, INDEXES, RUNS};
use crate::{Archive, Keys, Store, StoreError};

const FAMILIES: [&str; 5] = [INDEXES, IDS, RUNS, EVENTS, CHUNKS];
const MEMTABLE_BYTES: usize = 12 << 20;
const SMALL_MEMTABLE_BYTES: usize = 4 << 20;
/// Runs are ordered by time, so each compaction rewrites the newest file, and a smaller one costs less.
const FILE_BYTES: u64 = 16 << 20;
const BLOCK_CACHE_BYTES: usize = 16 << 20;

/// A write that a crash cut short was never acknowledged, and is dropped. RocksDB's default would
/// also silently drop everything after damage in the middle of its write-ahead log.
const STRICT_RECOVERY: DBRecoveryMode = DBRecoveryMode::TolerateCorruptedTailRecords;

/// A project's encryption keys and archive, with which its store is opened.
#[derive(Clone, Default)]
pub struct StoreOptions {
    pub keys: Keys,
    pub archive: Option<Arc<dyn Archive>>,
}

impl Store {
    /// Opens the store for writing, and creates it if there is none.
    pub fn open(path: &Path, store_options: &StoreOptions) -> Result<Self> {
        exists(path)?;
        Self::open_with(path, options(STRICT_RECOVERY), store_options)
    }

    /// Opens the store as it was before the first damage in its write-ahead log. Later writes are
    /// dropped.
    pub fn salvage(path: &Path, store_options: &StoreOptions) -> Result<Self> {
        Self::open_with(path, options(DBRecoveryMode::PointInTime), store_options)
    }

    /// Opens the store as it is now, without taking a lock or changing a file.
    fn open_read_only(path: &Path, store_options: &StoreOptions) -> Result<Self> {
        let options = options(STRICT_RECOVERY);
        let db = DB::open_cf_with_opts_for_read_only(&options, path, families(&options), false)?;
        let store = Self::of(db, store_options)?;
        store.has_current_format(path)?;
        Ok(store)
    }

    /// Creates an empty store that is never written to disk.
    pub fn in_memory() -> Result<Self> {
        let mut options = options(STRICT_RECOVERY);
        options.set_env(&Env::mem_env()?);
        options.set_max_file_opening_threads(1);
        Self::open_with(Path::new("/memory"), options, &StoreOptions::default())
    }

    /// Opens the store read-only, or returns `None` if there is none.
    pub fn open_if_any(path: &Path, store_options: &StoreOptions) -> Result<Option<Self>> {
        exists(path)?.then(|| Self::open_read_only(path, store_options)).transpose()
    }

    /// Empties and reopens a store that is only a replica of a log.
    pub fn reset(self) -> Result<Self> {
        let path = self.db.path().to_owned();
        let store_options = self.store_options();
        drop(self);
        Self::empty(&path, &store_options)
    }

    /// Makes a read-only copy of the store from hard links, in a folder that must not exist yet.
    pub fn freeze(&self, path: &Path) -> Result<Self> {
        Checkpoint::new(&self.db)?.create_checkpoint(path)?;
        Self::open_read_only(path, &self.store_options())
    }

    /// Frees the disk space of deleted data now, which RocksDB would otherwise do later.
    pub fn compact(&self) {
        for name in FAMILIES {
            self.db.compact_range_cf(self.family(name), None::<&[u8]>, None::<&[u8]>);
        }
    }

    fn store_options(&self) -> StoreOptions {
        StoreOptions { keys: self.keys.clone(), archive: self.archive.clone() }
    }

    fn empty(path: &Path, store_options: &StoreOptions) -> Result<Self> {
        std::fs::remove_dir_all(path).map_err(|error| StoreError::Disk(error.to_string()))?;
        Self::open(path, store_options)
    }

    fn open_with(path: &Path, options: Options, store_options: &StoreOptions) -> Result<Self> {
        let store = Self::of(open_when_unlocked(path, &options)?, store_options)?;
        if !store.has_current_format(path)? {
            store.db.put(keys::FORMAT, FORMAT_VERSION.to_string())?;
        }
        store.index_legacy_outputs()?;
        Ok(store)
    }

    /// A missing key is refused now, and not when some old run happens to be read.
    fn of(db: DB, store_options: &StoreOptions) -> Result<Self> {
        let StoreOptions { keys, archive } = store_options.clone();
        let store = Self {
            db,
            keys,
            archive,
            collector: Default::default(),
            open_requests: Default::default(),
        };
        for entry in store.scan(INDEXES, keys::SEALED_WITH, None) {
            store.keys.require(&entry?.0[keys::SEALED_WITH.len()..])?;
        }
        Ok(store)
    }

    /// An earlier format needs no migration, since every value says how it is to be read.
    fn has_current_format(&self, path: &Path) -> Result<bool> {
        match self.get(INDEXES, keys::FORMAT)? {
            Some(found) if found > FORMAT_VERSION => {
                Err(StoreError::NewerFormat { path: path.to_owned(), found })
            }
            found => Ok(found == Some(FORMAT_VERSION)),
        }
    }
}

/// RocksDB would take a store without its file CURRENT for a new one.
fn exists(path: &Path) -> Result<bool> {
    let mut files = path.read_dir().into_iter().flatten().flatten().map(|file| file.path());
    match path.join("CURRENT").exists() {
        false
            if files.any(|file| file.extension().is_some_and(|it| it == "sst" || it == "log")) =>
        {
            Err(damaged(format!("{} has lost its file CURRENT", path.display())))
        }
        exists => Ok(exists),
    }
}

fn options(recovery: DBRecoveryMode) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_wal_recovery_mode(recovery);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_max_total_wal_size(4 * MEMTABLE_BYTES as u64);
    options.set_keep_log_file_num(2);
    // RocksDB would start 15 threads for each column family, however few files and cores there are.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(16));
    options.set_max_file_opening_threads(cores as i32);
    options
}

/// The cache has two shards. RocksDB would make 32, each smaller than the index of a large file,
/// which would then be read from the disk again for every run.
fn block_cache() -> Cache {
    let mut options = LruCacheOptions::default();
    options.set_capacity(BLOCK_CACHE_BYTES);
    options.set_num_shard_bits(1);
    Cache::new_lru_cache_opts(&options)
}

fn families(shared: &Options) -> [(&'static str, Options); FAMILIES.len()] {
    let cache = block_cache();
    FAMILIES.map(|name| {
        let mut options = shared.clone();
        let mut tables = BlockBasedOptions::default();
        tables.set_block_cache(&cache);
        options.set_write_buffer_size(SMALL_MEMTABLE_BYTES);
        match name {
            // Each new run first asks whether its id is known, and mostly it is not. These filters
            // stay in memory, at 10 bits a run.
            IDS => {
                tables.set_bloom_filter(10.0, false);
                tables.set_block_size(16 << 10);
                options.set_memtable_prefix_bloom_ratio(0.05);
                options.set_memtable_whole_key_filtering(true);
            }
            // Large blocks compress well, since events often repeat each other's values.
            EVENTS | RUNS => {
                options.set_target_file_size_base(FILE_BYTES);
                tables.set_block_size(32 << 10);
                tables.set_cache_index_and_filter_blocks(true);
            }
            // Chunks are compressed already, and each write checks which of them exist.
            CHUNKS => {
                options.set_compression_type(DBCompressionType::None);
                tables.set_bloom_filter(10.0, false);
            }
            _ => {}
        }
        if name == EVENTS {
            options.set_write_buffer_size(MEMTABLE_BYTES);
        }
        options.set_block_based_table_factory(&tables);
        (name, options)
    })
}

/// A process that is ending may free the data folder a moment before it has closed its store.
fn open_when_unlocked(path: &Path, options: &Options) -> Result<DB> {
    const PATIENCE: Duration = Duration::from_secs(10);
    const PAUSE: Duration = Duration::from_millis(50);
    // RocksDB has no kind of error for this, and names the file.
    let is_locked = |error: &rocksdb::Error| error.as_ref().contains("/LOCK: ");
    let began = Instant::now();
    loop {
        match DB::open_cf_with_opts(options, path, families(options)) {
            Err(error) if is_locked(&error) && began.elapsed() < PATIENCE => sleep(PAUSE),
            opened => return Ok(opened?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_opens_once_its_last_holder_has_closed_it() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(folder.path(), &StoreOptions::default());
        let first = open().unwrap();
        std::thread::scope(|threads| {
            let second = threads.spawn(open);
            sleep(Duration::from_millis(200));
            drop(first);
            second.join().unwrap().unwrap();
        });
    }

    #[test]
    fn a_store_from_a_newer_belay_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store_options = &StoreOptions::default();
        Store::open(folder.path(), store_options).unwrap().db.put(keys::FORMAT, "3").unwrap();
        for opened in [
            Store::open(folder.path(), store_options),
            Store::open_read_only(folder.path(), store_options),
        ] {
            assert!(matches!(opened, Err(StoreError::NewerFormat { found: 3, .. })));
        }
    }
}
