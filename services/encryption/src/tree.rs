//! A tree of keys, of which any one can be destroyed while all the others stay.
//!
//! This is the puncturable function of Goldreich, Goldwasser and Micali. Each node's secret gives
//! those of its two children, and each of the 2^64 leaves is a key. The tree starts as its root.
//! To destroy a leaf, the node above it is replaced by the siblings along the way down. So making a
//! key costs no write and no agreement, and only a destroyed one takes room: about a kilobyte.

use std::collections::BTreeSet;

use chacha20poly1305::XNonce;
use chacha20poly1305::aead::Generate;

use crate::Keys;

type Secret = [u8; 16];

const DESTROYED: Secret = [0; 16];
const ID_BYTES: usize = 8;
const NODE_BYTES: usize = size_of::<u64>() + size_of::<Secret>();

/// The keys that are left.
#[derive(Clone, PartialEq)]
pub struct KeyTree {
    /// Tells this tree from one with another root.
    pub id: [u8; ID_BYTES],
    /// Each node's first leaf and its secret, in order. A node reaches as far as the next one.
    nodes: Vec<(u64, Secret)>,
}

impl KeyTree {
    /// Makes a tree with a random root.
    pub fn generate() -> Self {
        let random: [u8; ID_BYTES + size_of::<Secret>()] = XNonce::generate().into();
        let id = std::array::from_fn(|at| random[at]);
        Self { id, nodes: vec![(0, std::array::from_fn(|at| random[ID_BYTES + at]))] }
    }

    /// Gives the leaf of the key with this name.
    pub fn leaf_of(name: &str) -> u64 {
        let hash = blake3::derive_key("belay 1 leaves", name.as_bytes());
        u64::from_le_bytes(std::array::from_fn(|at| hash[at]))
    }

    /// Returns a leaf's key, unless it has been destroyed.
    pub fn key(&self, leaf: u64) -> Option<Keys> {
        let at = self.nodes.partition_point(|(first, _)| *first <= leaf) - 1;
        let secret = Some(self.nodes[at].1).filter(|secret| *secret != DESTROYED)?;
        let path = (0..self.height(at)).rev().map(|level| leaf >> level & 1);
        Some(Keys::of(blake3::derive_key("belay 1 leaf keys", &path.fold(secret, child))))
    }

    /// Returns the lowest leaf that still has its key.
    pub fn first_leaf(&self) -> u64 {
        self.nodes.iter().find(|(_, secret)| *secret != DESTROYED).map_or(0, |(first, _)| *first)
    }

    /// Lists the leaves whose keys are gone.
    pub fn destroyed(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().filter(|(_, secret)| *secret == DESTROYED).map(|(leaf, _)| *leaf)
    }

    /// Returns the tree without the keys of these leaves.
    pub fn without(&self, leaves: &BTreeSet<u64>) -> Self {
        let mut nodes = Vec::with_capacity(self.nodes.len());
        for (at, node) in self.nodes.iter().enumerate() {
            split(*node, self.height(at), leaves, &mut nodes);
        }
        Self { id: self.id, nodes }
    }

    /// Returns the id, and then each node's first leaf, little-endian, and its secret.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.id.to_vec();
        for (first, secret) in &self.nodes {
            bytes.extend_from_slice(&first.to_le_bytes());
            bytes.extend_from_slice(secret);
        }
        bytes
    }

    /// Reverses [`Self::to_bytes`], or returns `None` if the bytes are no tree.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = bytes.split_first_chunk()?;
        let node = |bytes: &[u8]| {
            let (first, secret) = bytes.split_first_chunk()?;
            Some((u64::from_le_bytes(*first), secret.try_into().ok()?))
        };
        let nodes: Vec<_> = rest.chunks(NODE_BYTES).map(node).collect::<Option<_>>()?;
        let is_tree = nodes.first()?.0 == 0 && nodes.is_sorted_by(|a, b| a.0 < b.0);
        is_tree.then_some(Self { id: *id, nodes })
    }

    /// The last node reaches to 2^64, which wraps to 0. So does the size of the root.
    fn height(&self, at: usize) -> u32 {
        let end = self.nodes.get(at + 1).map_or(0, |(first, _)| *first);
        end.wrapping_sub(self.nodes[at].0).trailing_zeros()
    }
}

fn child(secret: Secret, side: u64) -> Secret {
    let hash = blake3::Hasher::new().update(&secret).update(&[side as u8]).finalize();
    std::array::from_fn(|at| hash.as_bytes()[at])
}

/// Adds what is left of a node once the leaves are gone.
fn split(node: (u64, Secret), height: u32, leaves: &BTreeSet<u64>, left: &mut Vec<(u64, Secret)>) {
    let (first, secret) = node;
    let last = first | u64::MAX.checked_shr(u64::BITS - height).unwrap_or(0);
    if leaves.range(first..=last).next().is_none() {
        left.push(node);
    } else if let Some(below) = height.checked_sub(1) {
        for side in [0, 1] {
            split((first | side << below, child(secret, side)), below, leaves, left);
        }
    } else {
        left.push((first, DESTROYED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destroyed_key_is_gone_with_all_that_leads_to_it_and_every_other_stays() {
        let whole = KeyTree::generate();
        let named = (0..40).map(|n| KeyTree::leaf_of(&n.to_string()));
        let leaves: Vec<_> = named.chain([0, 1, 2, u64::MAX - 1, u64::MAX]).collect();
        let gone: BTreeSet<_> = leaves.iter().copied().step_by(2).collect();
        let one_by_one = gone.iter().fold(whole.clone(), |tree, it| tree.without(&[*it].into()));
        let tree = KeyTree::from_bytes(&whole.without(&gone).to_bytes()).unwrap();
        assert!(tree == one_by_one && tree == tree.without(&gone));
        assert_eq!((tree.destroyed().collect::<BTreeSet<_>>(), tree.first_leaf()), (gone, 1));

        for (index, leaf) in leaves.into_iter().enumerate() {
            let sealed = whole.key(leaf).unwrap().seal(&b"text"[..]);
            let opened = tree.key(leaf).map(|key| key.open_sealed(&sealed).unwrap());
            assert_eq!(opened, (index % 2 == 1).then(|| b"text".to_vec()));
            assert!(whole.key(leaf ^ 4).unwrap().open_sealed(&sealed).is_err());
            let mut path = (0..u64::BITS).rev().scan(whole.nodes[0].1, |secret, level| {
                *secret = child(*secret, leaf >> level & 1);
                Some(*secret)
            });
            let is_kept = |secret| tree.nodes.iter().any(|(_, kept)| *kept == secret);
            assert_eq!(path.any(is_kept), index % 2 == 1);
        }
        assert!(KeyTree::from_bytes(&tree.to_bytes()[1..]).is_none());
    }
}
