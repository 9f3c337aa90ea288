//! What the archive needs of the place where it is kept.

use std::io;
use std::ops::Range;

/// Object storage, such as a folder or a bucket. Every call blocks.
pub trait Archive: Send + Sync {
    /// Stores an object, and returns once it is durable.
    fn put(&self, object: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Reads a range of an object's bytes.
    fn get(&self, object: &str, range: Range<u64>) -> io::Result<Vec<u8>>;
    /// Whether the object exists.
    fn has(&self, object: &str) -> io::Result<bool>;
    /// Returns the full names of the objects in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Deletes an object. It is no error if there is none.
    fn delete(&self, object: &str) -> io::Result<()>;
}
