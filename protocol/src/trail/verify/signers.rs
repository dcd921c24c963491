//! Who signed a checkpoint, and whether that is enough.

use super::{Policy, Problem, flaw, require};
use crate::trail::{Checkpoint, Keys, Parent, SignedCheckpoint, VerifierKey, Voter};

/// The trusted keys that signed `note`, among `voters` if those are known.
///
/// A repository counts once: not again under another name, nor with another of its keys.
pub(super) fn signers(
    note: &SignedCheckpoint,
    keys: &Keys,
    voters: Option<&[Voter]>,
) -> Result<Vec<VerifierKey>, Problem> {
    let mut signers: Vec<VerifierKey> = Vec::new();
    for signature in &note.signatures {
        let Some(key) = keys.0.iter().find(|key| signature.names(key)) else { continue };
        require!(
            signature.verifies(key, &note.checkpoint),
            "the signature of {} does not fit the checkpoint: one of the two was changed",
            key.name
        );
        let votes = voters.is_none_or(|voters| voters.iter().any(|voter| voter.key == key.key));
        if votes && !signers.iter().any(|counted| counted.key == key.key || counted.name == key.name) {
            signers.push(key.clone());
        }
    }
    Ok(signers)
}

pub(super) fn majority(voters: &[Voter]) -> usize {
    voters.len() / 2 + 1
}

/// The signers of the checkpoint that everything rests on, and how many it needs.
pub(super) fn quorum(
    note: &SignedCheckpoint,
    policy: &Policy,
    voters: Option<&[Voter]>,
) -> Result<(Vec<VerifierKey>, usize), Problem> {
    let signers = signers(note, &policy.keys, voters)?;
    // Whoever steals one key can invent a trail in which that key is the only voter.
    let least = if policy.keys.0.iter().any(|key| key.key != policy.keys.0[0].key) { 2 } else { 1 };
    let threshold = policy.threshold.unwrap_or(voters.map_or(1, majority).max(least)).max(1);
    let advice = if signers.len() == 1 && voters.is_none_or(|voters| voters.len() == 1) {
        "; if you know that the topic's bundle has one member, add --threshold 1"
    } else {
        ""
    };
    let names: Vec<_> = signers.iter().map(|key| key.name.as_str()).collect();
    require!(
        signers.len() >= threshold,
        "too few of the topic's voters signed the checkpoint with a key from --keys: {} did, and {threshold} must{advice}",
        if names.is_empty() { "none".to_owned() } else { format!("only {}", names.join(", ")) }
    );
    Ok((signers, threshold))
}

/// Checks that the older checkpoint is a genuine one of this topic, and gives it unless it is of an
/// earlier generation.
pub(super) fn since<'a>(
    note: &SignedCheckpoint,
    policy: &'a Policy,
) -> Result<Option<&'a Checkpoint>, Problem> {
    let Some(old) = &policy.since else { return Ok(None) };
    let is_signed = signers(old, &policy.keys, None).is_ok_and(|signers| !signers.is_empty());
    require!(is_signed, "the checkpoint of --since has no good signature with a key from --keys");
    let (old, new) = (&old.checkpoint, &note.checkpoint);
    // An heir has an id of its own, and perhaps another cluster. Its parent's root ties the two.
    if old.origin.generation < new.origin.generation {
        return Ok(None);
    }
    require!(
        old.origin == new.origin,
        "the checkpoint of --since is of the trail {}, and this is {}",
        old.origin,
        new.origin
    );
    require!(
        old.size <= new.size,
        "the trail has {} records, and had {} at the checkpoint of --since: it was cut, or is the older one",
        new.size,
        old.size
    );
    Ok(Some(old))
}

/// A checkpoint of an earlier generation must be exactly where this one went on from.
pub(super) fn since_parent(old: &Checkpoint, parent: Option<&Parent>) -> Result<(), Problem> {
    let generation = old.origin.generation;
    let advice = "verify an export of that generation with it";
    let Some(parent) = parent.filter(|parent| parent.generation == generation) else {
        return Err(flaw(format!(
            "the checkpoint of --since is of generation {generation}, which this export does not name as its parent; {advice}"
        )));
    };
    require!(
        old.size <= parent.size,
        "generation {generation} had {} records at the checkpoint of --since, and this one goes on from {}: the rest were lost",
        old.size,
        parent.size
    );
    require!(
        old.size == parent.size,
        "the checkpoint of --since is from before the end of generation {generation}; {advice}"
    );
    require!(
        old.root == parent.root,
        "this generation goes on from other records than those of --since: it is a fork"
    );
    Ok(())
}
