//! The Merkle tree of RFC 6962, with SHA-256.
//!
//! The *subtree* at `(level, index)` is the complete one over the leaves from `index << level` up to
//! `(index + 1) << level`. It never changes once its last leaf is there, so a store keeps such
//! hashes and hands them to the functions here as a closure. It may keep only some levels, and work
//! out the others with [`root_of`].

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Hash;

/// The hash of a record's line, without its newline.
pub fn leaf_hash(line: &[u8]) -> Hash {
    Hash(Sha256::new().chain_update([0]).chain_update(line).finalize().into())
}

pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Hash(Sha256::new().chain_update([1]).chain_update(left.0).chain_update(right.0).finalize().into())
}

/// The root of the tree over these leaves, or over subtrees of one level.
pub fn root_of(hashes: impl IntoIterator<Item = Hash>) -> Hash {
    let mut frontier = Frontier::default();
    hashes.into_iter().for_each(|hash| frontier.push(hash));
    frontier.root()
}

/// All that appending needs: the largest subtrees that cover the tree, one for each 1 in its size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    hashes: Vec<Hash>,
}

impl Frontier {
    /// `None` unless there is one hash for each 1 in `size`.
    pub fn new(size: u64, hashes: Vec<Hash>) -> Option<Self> {
        (hashes.len() == size.count_ones() as usize).then_some(Self { size, hashes })
    }

    /// The frontier of the first `size` leaves.
    pub fn at<E>(size: u64, mut subtree: impl FnMut(u32, u64) -> Result<Hash, E>) -> Result<Self, E> {
        let hashes = cover(0..size).map(|(level, index)| subtree(level, index)).collect::<Result<_, _>>()?;
        Ok(Self { size, hashes })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The subtrees' hashes, from the left.
    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    /// The subtrees as `(level, index, hash)`, from the left.
    pub fn subtrees(&self) -> impl Iterator<Item = (u32, u64, Hash)> {
        cover(0..self.size).zip(&self.hashes).map(|((level, index), hash)| (level, index, *hash))
    }

    pub fn root(&self) -> Hash {
        join(&self.hashes)
    }

    pub fn push(&mut self, leaf: Hash) {
        self.push_and(leaf, |_, _, _| {});
    }

    /// Appends a leaf, and tells of each subtree that it completes, from the leaf itself upwards.
    pub fn push_and(&mut self, leaf: Hash, mut completed: impl FnMut(u32, u64, Hash)) {
        let mut hash = leaf;
        completed(0, self.size, hash);
        for level in 1..=self.size.trailing_ones() {
            let left = self.hashes.pop().expect("a frontier has a hash for each 1 in its size");
            hash = node_hash(&left, &hash);
            completed(level, self.size >> level, hash);
        }
        self.hashes.push(hash);
        self.size += 1;
    }
}

/// The subtrees that make up a node of some tree, from the left.
fn cover(mut leaves: Range<u64>) -> impl Iterator<Item = (u32, u64)> {
    std::iter::from_fn(move || {
        let level = (leaves.end - leaves.start).checked_ilog2()?;
        let index = leaves.start >> level;
        leaves.start += 1 << level;
        Some((level, index))
    })
}

fn join(subtrees: &[Hash]) -> Hash {
    let joined = subtrees.iter().rev().copied().reduce(|right, left| node_hash(&left, &right));
    joined.unwrap_or_else(|| Hash(Sha256::digest([]).into()))
}

fn hash_nodes<E>(
    nodes: impl Iterator<Item = Range<u64>>,
    mut subtree: impl FnMut(u32, u64) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    let hash = |node| {
        let parts: Result<Vec<_>, E> = cover(node).map(|(level, index)| subtree(level, index)).collect();
        Ok(join(&parts?))
    };
    nodes.map(hash).collect()
}

/// Walks from the root towards leaf `index` until `stop` holds for a node. Gives that node, and the
/// siblings on the way from the bottom up.
fn descend(index: u64, size: u64, stop: impl Fn(&Range<u64>) -> bool) -> (Range<u64>, Vec<Range<u64>>) {
    let (mut node, mut siblings) = (0..size, Vec::new());
    while node.end - node.start > 1 && !stop(&node) {
        let middle = node.start + (1 << (node.end - node.start - 1).ilog2());
        if index < middle {
            siblings.push(middle..node.end);
            node.end = middle;
        } else {
            siblings.push(node.start..middle);
            node.start = middle;
        }
    }
    siblings.reverse();
    (node, siblings)
}

/// The path that shows leaf `index` in the tree of `size` leaves. It must be less than `size`.
pub fn inclusion_path<E>(
    index: u64,
    size: u64,
    subtree: impl FnMut(u32, u64) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    hash_nodes(descend(index, size, |_| false).1.into_iter(), subtree)
}

/// Whether `path` shows `leaf` at `index` in the tree with this size and root.
pub fn includes(size: u64, root: &Hash, index: u64, leaf: &Hash, path: &[Hash]) -> bool {
    let (_, siblings) = descend(index, size, |_| false);
    let climb = |hash, (node, sibling): (&Range<u64>, &Hash)| {
        if node.start < index { node_hash(sibling, &hash) } else { node_hash(&hash, sibling) }
    };
    index < size && siblings.len() == path.len() && siblings.iter().zip(path).fold(*leaf, climb) == *root
}

/// The path that shows that the tree of `size` leaves extends its first `old`, from 1 to `size`.
pub fn consistency_path<E>(
    old: u64,
    size: u64,
    subtree: impl FnMut(u32, u64) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    let (shared, siblings) = descend(old.saturating_sub(1), size, |node| node.end == old);
    hash_nodes((shared.start > 0).then_some(shared).into_iter().chain(siblings), subtree)
}

/// Whether `path` shows that the tree with this size and root begins with the old, non-empty one.
pub fn extends(size: u64, root: &Hash, old: u64, old_root: &Hash, path: &[Hash]) -> bool {
    if old == 0 || old > size {
        return false;
    }
    let (shared, siblings) = descend(old - 1, size, |node| node.end == old);
    let start = if shared.start == 0 { Some((old_root, path)) } else { path.split_first() };
    let Some((&start, path)) = start.filter(|(_, path)| path.len() == siblings.len()) else { return false };
    let climb = |(then, now), (node, sibling): (&Range<u64>, &Hash)| {
        if node.start < old {
            (node_hash(sibling, &then), node_hash(sibling, &now))
        } else {
            (then, node_hash(&now, sibling))
        }
    };
    siblings.iter().zip(path).fold((start, start), climb) == (*old_root, *root)
}
