//! The chain of voters: each set counts once a majority of the one before has signed for it.

use super::signers::{majority, signers};
use super::{Problem, flaw, require};
use crate::limits::MAX_MEMBERS;
use crate::trail::export::{Export, Lines};
use crate::trail::merkle::leaf_hash;
use crate::trail::{Frontier, Keys, Origin, SignedCheckpoint, Voter};

#[derive(Default)]
pub(super) struct Voters {
    /// Unknown in a pruned export until a record names them.
    pub counting: Option<Vec<Voter>>,
    pub changes: u64,
    proposed: Option<Proposal>,
}

/// A `voters` record, and the tree and the file just after it.
pub(super) struct Proposal {
    pub voters: Vec<Voter>,
    pub tree: Frontier,
    pub offset: u64,
}

impl Voters {
    /// Takes a record's word for who counts, unless earlier ones have said otherwise.
    pub fn state(&mut self, voters: &[Voter]) -> Result<(), Problem> {
        require!(voters.len() <= MAX_MEMBERS, "it names more voters than any bundle has");
        let known = self.counting.get_or_insert_with(|| voters.to_vec());
        let agrees = known.len() == voters.len() && known.iter().all(|voter| voters.contains(voter));
        require!(agrees, "it names other voters than those that were endorsed");
        Ok(())
    }

    pub fn propose(&mut self, proposal: Proposal) {
        self.proposed = Some(proposal);
    }

    /// Takes the endorsement that is the record at `index`.
    pub fn endorse(
        &mut self,
        export: &impl Export,
        keys: &Keys,
        origin: &Origin,
        index: u64,
        note: &SignedCheckpoint,
    ) -> Result<(), Problem> {
        let Some(Proposal { voters, mut tree, offset }) = self.proposed.take() else {
            require!(self.counting.is_none(), "it endorses a change of voters that the trail does not hold");
            return Ok(());
        };
        let signed = &note.checkpoint;
        let covers = signed.origin == *origin && (tree.size()..=index).contains(&signed.size);
        require!(covers, "its checkpoint does not cover the change of voters");
        // Reading those records again spares keeping a root for each.
        let mut lines = Lines::records(export, offset)?;
        while tree.size() < signed.size {
            tree.push(leaf_hash(lines.read()?.ok_or_else(|| flaw("the export changed while it was read"))?));
        }
        require!(tree.root() == signed.root, "the voters endorsed other records than those before it");
        if let Some(previous) = &self.counting {
            let (found, needed) = (signers(note, keys, Some(previous))?.len(), majority(previous));
            require!(
                found >= needed,
                "the change of voters needs {needed} of the previous voters, and {found} signed it with a key \
                 from --keys, which must hold retired keys too"
            );
            self.changes += 1;
        }
        self.counting = Some(voters);
        Ok(())
    }
}
