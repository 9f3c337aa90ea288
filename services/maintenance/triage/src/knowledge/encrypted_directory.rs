//! Encrypts the files of a tantivy index in blocks, so that a search decrypts only what it reads.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use belay_encryption::{BlockWriter, Keys, plain_length};
use tantivy::HasLen;
use tantivy::directory::error::{DeleteError, LockError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    AntiCallToken, Directory, DirectoryLock, FileHandle, Lock, MmapDirectory, OwnedBytes,
    TerminatingWrite, WatchCallback, WatchHandle, WritePtr,
};

#[derive(Clone, Debug)]
struct EncryptedDirectory {
    files: MmapDirectory,
    keys: Keys,
}

#[derive(Debug)]
struct EncryptedFile {
    file: Arc<dyn FileHandle>,
    keys: Keys,
}

struct EncryptingWriter(BlockWriter<WritePtr>);

/// Opens the index's folder. Without a key, this is tantivy's own directory.
pub(super) fn directory(folder: &Path, keys: &Keys) -> tantivy::Result<Box<dyn Directory>> {
    let files = MmapDirectory::open(folder)?;
    Ok(match keys.is_empty() {
        true => Box::new(files),
        false => Box::new(EncryptedDirectory { files, keys: keys.clone() }),
    })
}

impl Directory for EncryptedDirectory {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        let file = self.files.get_file_handle(path)?;
        Ok(Arc::new(EncryptedFile { file, keys: self.keys.clone() }))
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        let blocks = BlockWriter::new(self.keys.clone(), self.files.open_write(path)?);
        Ok(BufWriter::new(Box::new(EncryptingWriter(blocks))))
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        let opened = self.keys.open_sealed(&self.files.atomic_read(path)?);
        opened.map_err(|cause| OpenReadError::wrap_io_error(cause.into(), path.to_owned()))
    }

    fn atomic_write(&self, path: &Path, data: &[u8]) -> io::Result<()> {
        self.files.atomic_write(path, &self.keys.seal(data))
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        self.files.delete(path)
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        self.files.exists(path)
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.files.sync_directory()
    }

    fn acquire_lock(&self, lock: &Lock) -> Result<DirectoryLock, LockError> {
        self.files.acquire_lock(lock)
    }

    fn watch(&self, callback: WatchCallback) -> tantivy::Result<WatchHandle> {
        self.files.watch(callback)
    }
}

impl HasLen for EncryptedFile {
    fn len(&self) -> usize {
        plain_length(self.file.len())
    }
}

impl FileHandle for EncryptedFile {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        let read = |blocks| self.file.read_bytes(blocks);
        self.keys.open_range(range, self.file.len(), read).map(OwnedBytes::new)
    }
}

impl Write for EncryptingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl TerminatingWrite for EncryptingWriter {
    fn terminate_ref(&mut self, token: AntiCallToken) -> io::Result<()> {
        self.0.finish()?.terminate_ref(token)
    }
}
