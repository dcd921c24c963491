//! Makes a proof from an export: one pass finds the records, and another their paths.

use std::collections::BTreeMap;
use std::convert::Infallible;

use super::{Entry, Export, Records};
use crate::Name;
use crate::trail::merkle::inclusion_path;
use crate::trail::verify::Problem;
use crate::trail::{EventHashes, Fact, Hash, Included, Proof};

type Piece = (Entry, Vec<EventHashes>);

/// The proof that event `seq` is stored and, if one is named, that a subscription acknowledged it.
/// The inner error says what the export lacks for that.
pub fn prove(
    export: &impl Export,
    seq: u64,
    subscription: Option<&Name>,
) -> Result<Result<Proof, String>, Problem> {
    let mut records = Records::open(export)?;
    let [voters, stored, ack] = gather(&mut records, seq, subscription)?;
    if stored.is_none() {
        return Ok(Err(format!("the export has no record that stores event {seq}")));
    }
    if let (Some(name), None) = (subscription, &ack) {
        return Ok(Err(format!("the export has no ACK of event {seq} by {name} that can be proved")));
    }
    let (note, pieces) = (records.checkpoint(), Vec::from_iter([voters, stored, ack].into_iter().flatten()));
    let mut subtrees = BTreeMap::new();
    let path = |index, subtrees: &mut BTreeMap<_, Hash>| {
        let subtree = |level, at| Ok::<_, Infallible>(*subtrees.entry((level, at)).or_default());
        let Ok(path) = inclusion_path(index, note.checkpoint.size, subtree);
        path
    };
    // A dry run shows which few subtrees to keep.
    pieces.iter().for_each(|(entry, _)| drop(path(entry.index, &mut subtrees)));
    Records::open(export)?.subtrees(|level, at, hash| {
        subtrees.entry((level, at)).and_modify(|kept| *kept = hash);
    })?;
    let mut proof = Proof::new(seq, subscription.cloned());
    for (Entry { index, record }, events) in pieces {
        let included = Included { index, line: record.line(), path: path(index, &mut subtrees) };
        proof.add(&included, note, &events).expect("a record's own line parses");
    }
    Ok(Ok(proof))
}

/// The record of the voters that count, the event's, and its first ACK, a signed one if there is any.
fn gather<E: Export>(
    records: &mut Records<'_, E>,
    seq: u64,
    name: Option<&Name>,
) -> Result<[Option<Piece>; 3], Problem> {
    let (mut voters, mut proposed, mut stored, mut signed_ack, mut ack) = (None, None, None, None, None);
    while let Some(entry) = records.read()? {
        let (place, hashed) = match &entry.record.fact {
            Fact::Founded { .. } | Fact::Pruned { .. } => (&mut voters, None),
            Fact::Voters { .. } => (&mut proposed, None),
            Fact::Endorsement { .. } => {
                voters = proposed.take().or(voters);
                continue;
            }
            Fact::Stored(batch) if batch.seqs().contains(&seq) => (&mut stored, Some(batch.seqs().into())),
            Fact::Ack { subscription, seqs, signed, .. }
                if Some(subscription) == name && seqs.contains(seq) =>
            {
                match signed {
                    Some(_) if signed_ack.is_none() => (&mut signed_ack, Some(seqs.clone())),
                    None if ack.is_none() => (&mut ack, None),
                    _ => continue,
                }
            }
            _ => continue,
        };
        let hashes = hashed.map(|seqs| records.hashes(&seqs)).transpose()?;
        *place = Some((entry, hashes.unwrap_or_default()));
    }
    // Without all of its events' hashes, a signature cannot be tied to this one.
    Ok([voters, stored, signed_ack.filter(|(_, hashes)| !hashes.is_empty()).or(ack)])
}
