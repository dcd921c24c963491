//! The tree, against itself and against transparency-dev's vectors in `$RESTANTE_VECTORS/merkle`.

use std::convert::Infallible;
use std::path::PathBuf;

use restante_protocol::trail::merkle::{
    consistency_path, extends, includes, inclusion_path, leaf_hash, root_of,
};
use restante_protocol::trail::{Frontier, Hash};
use serde_json::Value;

fn subtrees(leaves: &[Hash]) -> impl FnMut(u32, u64) -> Result<Hash, Infallible> {
    |level, index| Ok(root_of(leaves.iter().copied().skip((index << level) as usize).take(1 << level)))
}

#[test]
fn every_path_of_every_small_tree_holds() {
    let leaves: Vec<_> = (0..35).map(|byte| leaf_hash(&[byte])).collect();
    let root = |size: u64| root_of(leaves[..size as usize].iter().copied());
    for size in 1..=35 {
        assert_eq!(Frontier::at(size, subtrees(&leaves)).unwrap().root(), root(size));
        for (index, leaf) in (0..size).zip(&leaves) {
            let path = inclusion_path(index, size, subtrees(&leaves)).unwrap();
            assert!(includes(size, &root(size), index, leaf, &path));
            assert!(!includes(size, &root(size), index ^ 1, leaf, &path));
            let path = consistency_path(index + 1, size, subtrees(&leaves)).unwrap();
            assert!(extends(size, &root(size), index + 1, &root(index + 1), &path));
            assert!(!extends(size, &root(size), index + 1, &root(index), &path));
        }
    }
}

/// `holds` gives `None` if a hash is not 32 bytes, which our type cannot be.
fn check(file: &str, holds: impl Fn(&Value, &[Hash]) -> Option<bool>) {
    let folder = PathBuf::from(std::env::var_os("RESTANTE_VECTORS").expect("RESTANTE_VECTORS is set"));
    let text = std::fs::read_to_string(folder.join("merkle").join(file)).unwrap();
    let mut accepted = 0;
    for case in text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let path: Option<Vec<_>> = case["proof"].as_array().into_iter().flatten().map(hash).collect();
        let is_accepted = path.and_then(|path| holds(&case, &path)) == Some(true);
        assert_eq!(is_accepted, case["wantErr"] == false, "{case}");
        accepted += usize::from(is_accepted);
    }
    assert!(accepted > 0 && accepted < text.lines().count());
}

fn hash(value: &Value) -> Option<Hash> {
    value.as_str()?.parse().ok()
}

#[test]
#[ignore = "needs the vectors"]
fn inclusion_vectors() {
    check("inclusion.jsonl", |case, path| {
        let [size, index] = ["treeSize", "leafIdx"].map(|key| case[key].as_u64().unwrap());
        Some(includes(size, &hash(&case["root"])?, index, &hash(&case["leafHash"])?, path))
    });
}

#[test]
#[ignore = "needs the vectors"]
fn consistency_vectors() {
    check("consistency.jsonl", |case, path| {
        let [old, size] = ["size1", "size2"].map(|key| case[key].as_u64().unwrap());
        // Some cases have a few words for a root. A hash of the words compares as they do.
        let root = |key| hash(&case[key]).unwrap_or_else(|| leaf_hash(case[key].to_string().as_bytes()));
        Some(extends(size, &root("root2"), old, &root("root1"), path))
    });
}
