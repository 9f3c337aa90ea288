//! A record under a key that an erasure can destroy.
//!
//! It is [`MAGIC`], the id of the tree of keys, the leaf, the length of a stand-in, the stand-in,
//! and the encrypted record. The numbers are little-endian.

use std::borrow::Cow;

use anyhow::{Context, Result};
use belay_encryption::KeyTree;
use belay_orchestrator::replica::Holder;

use crate::{Cluster, wire};

const MAGIC: &[u8] = b"\xbe\x1aK\xff";

struct Envelope<'a> {
    tree_id: [u8; 8],
    leaf: u64,
    /// What a reader gets once the key is gone. If it is empty, the reader skips the record.
    stand_in: &'a [u8],
    sealed: &'a [u8],
}

impl<'a> Envelope<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (tree_id, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (leaf, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (stand_in, sealed) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Self { tree_id: *tree_id, leaf: u64::from_le_bytes(*leaf), stand_in, sealed })
    }
}

fn seal(tree: &KeyTree, leaf: u64, bytes: &[u8], stand_in: &[u8]) -> Result<Vec<u8>> {
    let key = tree.key(leaf).context("a record is to be written under a key that is destroyed")?;
    let length = (stand_in.len() as u32).to_le_bytes();
    let sealed = wire::pack(bytes, &key)?;
    Ok([MAGIC, &tree.id, &leaf.to_le_bytes(), &length, stand_in, &sealed].concat())
}

impl Cluster {
    /// Implements [`belay_orchestrator::replica::Writer::protect`].
    pub(crate) fn protect<'b>(&self, bytes: &'b [u8], holder: Holder) -> Result<Cow<'b, [u8]>> {
        let list = holder.shares_with.map(|owner| self.share_values(owner, bytes)).transpose()?;
        let bytes = list.flatten().map_or(Cow::from(bytes), Cow::from);
        let Some(name) = holder.key_name else { return Ok(bytes) };
        Ok(seal(&self.trees_for_writing()?[0], KeyTree::leaf_of(name), &bytes, &[])?.into())
    }

    /// Encrypts a record with the lowest key that is left, which each erasure destroys.
    pub(crate) fn protect_until_erasure(&self, bytes: Vec<u8>, stand_in: &[u8]) -> Result<Vec<u8>> {
        if !self.has_subjects {
            return Ok(bytes);
        }
        let tree = &self.trees_for_writing()?[0];
        seal(tree, tree.first_leaf(), &bytes, stand_in)
    }

    /// Takes a record out of its envelope, if it has one. Once its key is destroyed, this gives its
    /// stand-in, or `None`.
    pub(crate) fn unless_erased(&self, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let Some(Envelope { tree_id, leaf, stand_in, sealed }) = Envelope::read(&bytes) else {
            return Ok(Some(bytes));
        };
        Ok(match self.key_in(tree_id, leaf)? {
            Some(key) => Some(wire::unpack(sealed.to_vec(), &key)?),
            None => (!stand_in.is_empty()).then(|| stand_in.to_vec()),
        })
    }
}
