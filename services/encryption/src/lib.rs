//! Encryption of all that Belay stores and sends, with XChaCha20-Poly1305.
//!
//! Invariant: without a key, every function leaves the bytes as they are. With one, what was
//! written as plaintext can still be read, so encryption can be turned on for existing data.
//!
//! As is usual for authenticated encryption, to *seal* is to encrypt and to *open* is to decrypt.

mod blocks;
mod key_ids;
mod keys;
mod tree;

use std::io;

pub use blocks::{BlockReader, BlockWriter, plain_length};
pub use key_ids::copy_key_ids;
pub use keys::{INHERITED_KEYS, KeyId, Keys, OVERHEAD_BYTES};
pub use tree::KeyTree;

/// Why a sealed value cannot be decrypted.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the data was encrypted with a key that Belay has not been given; name a variable in \
         `key_env` under [storage] in belay.toml, and put in it every key that has been used"
    )]
    MissingKey,
    #[error("an encrypted value has been changed")]
    Damaged,
}

impl From<OpenError> for io::Error {
    fn from(error: OpenError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}
