//! The stored form of readings and names. Without a key, each is stored as it is.

use std::borrow::Cow;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::types::{Value, ValueRef};

/// This byte makes the length of encrypted readings odd, which that of plain ones never is. No
/// first byte could tell them apart, since a plain time may start with any.
const SEALED_MARK: u8 = 2;

pub(super) fn seal_readings(keys: &Keys, plain: Vec<u8>) -> Vec<u8> {
    if keys.is_empty() { plain } else { [&[SEALED_MARK], &*keys.seal(plain)].concat() }
}

pub(super) fn open_readings<'a>(keys: &Keys, stored: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    Ok(match stored.len().is_multiple_of(2) {
        true => stored.into(),
        false => keys.open_sealed(&stored[1..])?.into(),
    })
}

pub(super) fn seal_text(keys: &Keys, text: &str) -> Value {
    if keys.is_empty() {
        text.to_owned().into()
    } else {
        keys.seal(text.as_bytes()).into_owned().into()
    }
}

pub(super) fn open_text(keys: &Keys, stored: ValueRef) -> Result<String> {
    Ok(match stored {
        ValueRef::Blob(sealed) => String::from_utf8(keys.open_sealed(sealed)?)?,
        plain => plain.as_str()?.to_owned(),
    })
}
