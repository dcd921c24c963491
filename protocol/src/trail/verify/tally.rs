//! The checks that exports and proofs share, and the count of what passed them.

use super::signers::quorum;
use super::{NO_SUCH_PAYLOAD, Policy, Problem, Verified, flaw, require};
use crate::limits::{MAX_BATCH_EVENTS, MAX_PAYLOAD_MATCHES, MAX_SIGNED_EVENTS};
use crate::trail::{
    AckStatement, BatchStatement, Digest, Numbers, SignedAck, SignedCheckpoint, Stored, Voter,
};
use crate::{Name, Timestamp};

pub(super) struct Tally<'a> {
    pub policy: &'a Policy,
    pub found: Verified,
}

/// An `ack` record.
pub(super) struct Ack<'a> {
    pub time: Timestamp,
    pub subscription: &'a Name,
    pub seqs: &'a Numbers,
    pub signed: Option<&'a SignedAck>,
}

impl<'a> Tally<'a> {
    pub fn new(policy: &'a Policy, note: &SignedCheckpoint) -> Self {
        let found = Verified {
            checkpoint: note.checkpoint.clone(),
            signers: Vec::new(),
            threshold: 0,
            voters: None,
            voter_changes: 0,
            pruned: 0,
            parent: None,
            times: (Timestamp::from_micros(u64::MAX), Timestamp::default()),
            stored: Numbers::default(),
            content: Numbers::default(),
            matches: Vec::new(),
            publishers: Default::default(),
            subscriptions: Default::default(),
            removed: false,
        };
        Self { policy, found }
    }

    pub fn time(&mut self, time: Timestamp) {
        self.found.times = (self.found.times.0.min(time), self.found.times.1.max(time));
    }

    /// Notes an event that has the policy's payload. They come by rising number.
    pub fn matched(&mut self, seq: u64) {
        let matches = &mut self.found.matches;
        if matches.len() < MAX_PAYLOAD_MATCHES && matches.last() != Some(&seq) {
            matches.push(seq);
        }
    }

    pub fn stored(&mut self, stored: &Stored) -> Result<(), Problem> {
        let Stored { seq, count, counter, ref publisher, .. } = *stored;
        let is_sound = seq > 0 && seq.checked_add(count.into()).is_some();
        require!(is_sound && (1..=MAX_BATCH_EVENTS).contains(&count), "no batch has such numbers");
        let Some(signed) = &stored.signed else { return Ok(()) };
        let digest = stored.digest.ok_or_else(|| flaw("it has a signature but no digest"))?;
        let origin = &self.found.checkpoint.origin;
        let statement = BatchStatement { origin, publisher: publisher.as_ref(), counter, count, digest };
        require!(statement.is_signed_by(signed), "the publisher's signature is wrong");
        *self.found.publishers.entry(signed.key).or_default() += u64::from(count);
        Ok(())
    }

    /// `digest` gives that of the stored events, if their hashes are at hand.
    pub fn ack(
        &mut self,
        Ack { time, subscription, seqs, signed }: Ack<'_>,
        digest: impl FnOnce() -> Result<Option<Digest>, Problem>,
    ) -> Result<(), Problem> {
        let named = self.policy.signers.iter().filter(|(name, _)| name == subscription);
        let keys: Vec<_> = named.map(|(_, key)| *key).collect();
        let row = self.found.subscriptions.entry(subscription.clone()).or_default();
        (row.pinned, row.last) = (!keys.is_empty(), time);
        let matched =
            row.matched.or_else(|| self.found.matches.iter().copied().find(|seq| seqs.contains(*seq)));
        let Some(signed) = signed else {
            require!(!row.pinned, "the ACK of {subscription} is not signed, and --signer names its key");
            require!(!self.policy.require_signed, "the ACK of {subscription} is not signed");
            (row.unsigned, row.matched) = (row.unsigned.saturating_add(seqs.count()), matched);
            return Ok(());
        };
        require!(seqs.count() <= MAX_SIGNED_EVENTS, "no signed ACK has so many events");
        let origin = &self.found.checkpoint.origin;
        let statement = AckStatement { origin, subscription, seqs, digest: signed.digest };
        require!(statement.is_signed_by(signed), "the signature on the ACK of {subscription} is wrong");
        require!(
            !row.pinned || keys.contains(&signed.key),
            "the ACK of {subscription} is signed with the key {}, and --signer names another",
            signed.key
        );
        match digest()? {
            Some(digest) => {
                require!(digest == signed.digest, "{subscription} signed for other content than was stored");
                row.matched = matched;
            }
            // The signature may be for any content, so it says nothing about the payload.
            None => row.unmatched += seqs.count(),
        }
        row.signed += seqs.count();
        row.keys.insert(signed.key);
        Ok(())
    }

    /// Checks the signatures that everything rests on, and that the payload was found.
    pub fn finish(
        mut self,
        note: &SignedCheckpoint,
        voters: Option<&[Voter]>,
        has_hashes: bool,
    ) -> Result<Verified, Problem> {
        (self.found.signers, self.found.threshold) = quorum(note, self.policy, voters)?;
        self.found.voters = voters.map(<[Voter]>::len);
        let advice = if has_hashes || !self.found.content.is_empty() {
            ""
        } else {
            ", as far as can be told: without --signed-acks, that takes an export or a proof made with --events"
        };
        require!(
            self.policy.payload.is_none() || !self.found.matches.is_empty(),
            "{NO_SUCH_PAYLOAD}{advice}"
        );
        Ok(self.found)
    }
}
