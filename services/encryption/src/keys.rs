//! The keys, and the form of a sealed value.
//!
//! A sealed value is [`MAGIC`], the key's id, a random nonce, and the ciphertext. Anything else is
//! plaintext.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, Generate, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

use crate::OpenError;

/// No Avro record, JSON text or group of events starts like this.
const MAGIC: &[u8] = b"\xbe\x1aS\xff";
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;
/// How much longer a value is once it is sealed.
pub const OVERHEAD_BYTES: usize = MAGIC.len() + size_of::<KeyId>() + NONCE_BYTES + TAG_BYTES;

/// The variable in which a worker hands its keys to Belay's own processes.
pub const INHERITED_KEYS: &str = "BELAY_INHERITED_KEYS";

/// A short public name for a key, which each sealed value carries.
pub type KeyId = [u8; 4];

/// A key ring. The first key seals, and any of them opens. An empty ring seals nothing.
#[derive(Clone, Default)]
pub struct Keys(Arc<[Key]>);

struct Key {
    id: KeyId,
    secret: [u8; 32],
    cipher: XChaCha20Poly1305,
    /// Hashes are keyed, since a plain hash would let anyone confirm a guess at the content.
    hash_key: [u8; 32],
}

impl Keys {
    /// Parses keys of 32 bytes in hex or base64, separated by commas or spaces.
    pub fn parse(text: &str) -> Option<Self> {
        let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|w| !w.is_empty());
        let keys: Arc<[_]> = words.map(Key::parse).collect::<Option<_>>()?;
        (!keys.is_empty()).then_some(Self(keys))
    }

    /// Makes a ring of one key.
    pub fn of(secret: [u8; 32]) -> Self {
        Self([Key::of(secret)].into())
    }

    /// Returns a random secret, for [`Self::of`].
    pub fn random_secret() -> [u8; 32] {
        chacha20poly1305::Key::generate().into()
    }

    /// Returns the keys of the worker that started this process, if it handed any over.
    pub fn inherited() -> Option<Self> {
        let text = std::env::var(INHERITED_KEYS).ok()?;
        if text.is_empty() { Some(Self::default()) } else { Self::parse(&text) }
    }

    /// Returns the secrets themselves, as a value for [`INHERITED_KEYS`].
    pub fn expose(&self) -> String {
        Vec::from_iter(self.0.iter().map(|key| BASE64_STANDARD.encode(key.secret))).join(",")
    }

    /// Whether encryption is off.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Encrypts a value with the first key, or returns it as it is if there is none.
    pub fn seal<'a>(&self, plain: impl Into<Cow<'a, [u8]>>) -> Cow<'a, [u8]> {
        let plain = plain.into();
        let Some(key) = self.0.first() else { return plain };
        let nonce = XNonce::generate();
        let sealed = key.cipher.encrypt(&nonce, &*plain).expect("it is far under 256 GB");
        [MAGIC, &key.id, &nonce, &sealed].concat().into()
    }

    /// Decrypts a sealed value, and returns a plaintext value as it is.
    pub fn open<'a>(&self, stored: impl Into<Cow<'a, [u8]>>) -> Result<Cow<'a, [u8]>, OpenError> {
        let stored = stored.into();
        if stored.starts_with(MAGIC) {
            self.open_sealed(&stored).map(Cow::from)
        } else {
            Ok(stored)
        }
    }

    /// Decrypts a value that must be sealed, so a plaintext one counts as damaged.
    pub fn open_sealed(&self, stored: &[u8]) -> Result<Vec<u8>, OpenError> {
        let sealed = stored.strip_prefix(MAGIC).ok_or(OpenError::Damaged)?;
        let (id, sealed): (&KeyId, _) = sealed.split_first_chunk().ok_or(OpenError::Damaged)?;
        let (nonce, sealed) =
            sealed.split_first_chunk::<NONCE_BYTES>().ok_or(OpenError::Damaged)?;
        self.find(id)?.cipher.decrypt(nonce.into(), sealed).map_err(|_| OpenError::Damaged)
    }

    /// Returns the id of the key that seals new values.
    pub fn sealing_id(&self) -> Option<KeyId> {
        self.0.first().map(|key| key.id)
    }

    /// Fails unless the ring has the key with this id.
    pub fn require(&self, id: &[u8]) -> Result<(), OpenError> {
        self.find(id).map(drop)
    }

    /// Hashes with BLAKE3, keyed if there is a key.
    pub fn hash(&self, bytes: &[u8]) -> [u8; 32] {
        match self.0.first() {
            Some(key) => blake3::keyed_hash(&key.hash_key, bytes).into(),
            None => blake3::hash(bytes).into(),
        }
    }

    /// Returns the name to store something under, which is a keyed hash if there is a key.
    pub fn alias(&self, name: &str) -> String {
        self.0.first().map_or_else(|| name.to_owned(), |key| key.alias(name))
    }

    /// Returns every name that [`Self::alias`] may have given: one for each key, then `name`.
    pub fn aliases(&self, name: &str) -> impl Iterator<Item = String> {
        self.0.iter().map(|key| key.alias(name)).chain([name.to_owned()])
    }

    fn find(&self, id: &[u8]) -> Result<&Key, OpenError> {
        self.0.iter().find(|key| key.id == id).ok_or(OpenError::MissingKey)
    }
}

/// Shows the ids, and no secret.
impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|key| key.id)).finish()
    }
}

impl Key {
    fn parse(word: &str) -> Option<Self> {
        let in_hex = blake3::Hash::from_hex(word).ok().map(<[u8; 32]>::from);
        let secret = in_hex.or_else(|| BASE64_STANDARD.decode(word).ok()?.try_into().ok())?;
        Some(Self::of(secret))
    }

    fn of(secret: [u8; 32]) -> Self {
        let derive = |purpose| blake3::derive_key(purpose, &secret);
        let id = derive("belay 1 key id");
        Self {
            id: std::array::from_fn(|at| id[at]),
            secret,
            cipher: XChaCha20Poly1305::new(&derive("belay 1 values").into()),
            hash_key: derive("belay 1 chunk hashes"),
        }
    }

    fn alias(&self, name: &str) -> String {
        blake3::keyed_hash(&self.hash_key, name.as_bytes()).to_hex().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_and_only_with_its_key() {
        let old = "0a".repeat(32);
        let new = BASE64_STANDARD.encode([7; 32]);
        let keys = |text: &str| Keys::parse(text).unwrap();
        let mut sealed = keys(&old).seal(b"pump").into_owned();
        assert!(
            !sealed.windows(4).any(|part| part == b"pump") && sealed != *keys(&old).seal(b"pump")
        );
        assert_eq!(*keys(&format!("{new}, {old}\r\n")).open(&sealed).unwrap(), *b"pump");
        assert_eq!(sealed.len(), 4 + OVERHEAD_BYTES);
        assert_eq!(*keys(&keys(&old).expose()).open(&sealed).unwrap(), *b"pump");
        assert_eq!(*keys(&old).open(b"plain").unwrap(), *b"plain");
        for wrong in [keys(&new), Keys::default()] {
            assert!(matches!(wrong.open(&sealed), Err(OpenError::MissingKey)));
        }
        *sealed.last_mut().unwrap() ^= 1;
        assert!(matches!(keys(&old).open(&sealed), Err(OpenError::Damaged)));
        assert!(["", "password", &old[2..]].iter().all(|text| Keys::parse(text).is_none()));
    }
}
