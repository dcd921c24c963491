//! Exports a topic's trail from one member, and verifies it as a stranger would.

use restante_client::{Delivery, Result, Topic};
use restante_protocol::trail::export::Memory;
use restante_protocol::trail::verify::{Policy, verify_export};
use restante_protocol::trail::{Fact, Keys};

use super::Workload;
use crate::history::Audit;

impl Workload {
    pub(super) async fn audit(&self, topic: &Topic, keys: Keys) -> Result<Audit> {
        let (trail, mut audit) = (topic.trail(), Audit::default());
        let head = trail.head().await?;
        let mut records = trail.records().before(head.checkpoint.checkpoint.size).with_hashes();
        let mut export = Memory::after(head.pruned);
        while let Some(record) = records.next().await.transpose()? {
            export.add_record(&record.line, &record.hashes);
            let (list, subscription, seqs) = match record.parse()?.fact {
                Fact::Ack { subscription, seqs, .. } => (&mut audit.acked, subscription, seqs),
                Fact::Gap { subscription, seqs } | Fact::DeadLetter { subscription, seqs, .. } => {
                    (&mut audit.given_up, subscription, seqs)
                }
                _ => continue,
            };
            list.entry(subscription.to_string()).or_default().extend(seqs.ranges().iter().cloned().flatten());
        }
        export.set_checkpoint(&head.checkpoint);
        if !self.plan().retention.drops_events() {
            let mut replay = topic.replay().await?;
            while let Some(Delivery::Message(message)) = replay.next().await.transpose()? {
                export.add_event(message.seq, &message.event);
            }
        }
        // The verifier raises the threshold to a majority of the voters that the trail names.
        match verify_export(
            &export,
            &Policy { keys, threshold: Some(1), require_signed: self.plan().signed, ..Policy::default() },
        ) {
            Ok(verified) => audit.stored = verified.stored.count(),
            Err(problem) => audit.flaw = Some(problem.to_string()),
        }
        Ok(audit)
    }
}
