//! What `[storage]` in belay.toml asks of the store: its keys, and a folder or bucket as its archive.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use belay_store::{Archive, StoreOptions};
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use crate::settings::Storage;

/// Retries end this soon because someone may be waiting at `belay show`.
const RETRY_FOR: Duration = Duration::from_secs(15);

/// The store is read from threads with and without a runtime, so the archive has its own.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("archive").enable_all().build()
});

/// Makes the options that a store is opened with.
pub fn store_options(storage: &Storage, project: &Path) -> Result<StoreOptions> {
    let archive = storage.archive.as_ref().map(|place| match place.starts_with("s3://") {
        true => Location::Bucket(place.clone()),
        false => Location::Folder(project.join(place)),
    });
    let archive =
        archive.map(|place| Arc::new(ObjectArchive { place, store: OnceLock::new() }) as _);
    Ok(StoreOptions { keys: storage.keys()?, archive })
}

enum Location {
    Folder(PathBuf),
    Bucket(String),
}

/// The archive. It is opened at its first use, so that one that cannot be reached stops nothing
/// else.
struct ObjectArchive {
    place: Location,
    store: OnceLock<Arc<dyn ObjectStore>>,
}

impl ObjectArchive {
    fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        if let Location::Folder(folder) = &self.place {
            // The folder may hold other people's files too, so only Belay's part is closed to them.
            let entries = folder.read_dir().into_iter().flatten().flatten();
            for own in entries.filter(|it| it.file_name().to_string_lossy().starts_with("runs-")) {
                crate::permissions::restrict(&own.path());
            }
        }
        Ok(match &self.place {
            // The folder is not created: a share that is not mounted must not look like an empty archive.
            Location::Folder(folder) => Arc::new(
                LocalFileSystem::new_with_prefix(folder)
                    .ok()
                    .with_context(|| {
                        format!("there is no folder {}; make it, or mount it", folder.display())
                    })?
                    .with_fsync(true),
            ),
            Location::Bucket(url) => {
                let retry = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
                let bucket = AmazonS3Builder::from_env().with_url(url).with_retry(retry).build()?;
                Arc::new(PrefixStore::new(bucket, url.splitn(4, '/').nth(3).unwrap_or("")))
            }
        })
    }

    fn wait_for<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        object: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, object_store::path::Path) -> F,
    ) -> io::Result<T> {
        let store = match self.store.get() {
            Some(store) => store,
            None => {
                let opened = self.open().map_err(|cause| io::Error::other(format!("{cause:#}")))?;
                self.store.get_or_init(|| opened)
            }
        };
        let request = request(store.clone(), object.into());
        let (done, outcome) = mpsc::channel();
        let runtime = RUNTIME.as_ref().map_err(|cause| io::Error::other(cause.to_string()))?;
        runtime.spawn(async move { done.send(request.await).map_err(drop) });
        let outcome = tokio::task::block_in_place(|| outcome.recv()).map_err(io::Error::other)?;
        outcome.map_err(io::Error::other)
    }
}

impl Archive for ObjectArchive {
    fn put(&self, object: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.wait_for(object, async move |store, path| {
            store.put(&path, bytes.into()).await.map(drop)
        })
    }

    fn get(&self, object: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        self.wait_for(object, async move |store, path| {
            Ok(store.get_range(&path, range).await?.into())
        })
    }

    fn has(&self, object: &str) -> io::Result<bool> {
        self.wait_for(object, async move |store, path| match store.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        })
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.wait_for(folder, async move |store, path| {
            store.list(Some(&path)).map_ok(|object| object.location.into()).try_collect().await
        })
    }

    fn delete(&self, object: &str) -> io::Result<()> {
        self.wait_for(object, async move |store, path| match store.delete(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome,
        })
    }
}
