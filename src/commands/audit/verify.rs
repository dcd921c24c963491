//! `restante audit verify`.

use std::path::PathBuf;

use restante_protocol::trail::Numbers;
use restante_protocol::trail::verify::{
    Acknowledged, NO_SUCH_PAYLOAD, Policy, Problem, Verified, verify_export, verify_proof,
};
use restante_protocol::{Name, PublicKey};
use serde_json::{Value, json};

use super::describe;
use super::inputs::{self, Folder};
use crate::error::{Error, Result};
use crate::output::{counted, escape, print};
use crate::values::{self, Parsed, show_time};

#[derive(clap::Args)]
pub struct Args {
    /// The directory of an export, or the file of a proof or a receipt
    #[arg(value_name = "DIR|PROOF")]
    path: PathBuf,
    /// The repositories' keys, from `restante cluster keys`. No others are trusted
    #[arg(long, value_name = "FILE")]
    keys: PathBuf,
    /// Voters that must have signed [default: a majority, and at least 2 unless there is one key]
    #[arg(long, value_name = "N", value_parser = values::count)]
    threshold: Option<u32>,
    /// Every ACK of this subscription must be signed with this public key; may repeat
    #[arg(long = "signer", value_name = "SUBSCRIPTION=KEY", value_parser = signer)]
    signers: Vec<(Name, PublicKey)>,
    /// Every ACK must be signed
    #[arg(long)]
    require_signed: bool,
    /// The trail must extend this older checkpoint
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<PathBuf>,
    /// An event must have exactly this file as its payload
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
}

fn signer(text: &str) -> Parsed<(Name, PublicKey)> {
    let (name, key) = text.split_once('=').ok_or("expected a subscription, `=` and a public key")?;
    Name::new(name).and_then(|name| Ok((name, key.trim().parse()?))).map_err(|failure| failure.message)
}

pub fn run(args: Args, json: bool) -> Result {
    let (payload, hint) = args.payload.as_deref().map(inputs::payload).transpose()?.unzip();
    let policy = Policy {
        keys: inputs::keys(&args.keys)?,
        threshold: args.threshold.map(|count| count as usize),
        signers: args.signers,
        require_signed: args.require_signed,
        since: args.since.as_deref().map(inputs::checkpoint).transpose()?,
        payload,
    };
    let is_proof = !args.path.is_dir();
    let outcome = match is_proof {
        true => verify_proof(inputs::proof(&args.path)?.as_bytes(), &policy),
        false => verify_export(&Folder::open(&args.path)?, &policy),
    };
    match outcome {
        Ok(found) if json => print(escape::json(&as_json(&found, &policy).to_string())),
        Ok(found) => print(sentences(&found, &policy, is_proof).join("\n")),
        Err(problem) => {
            let hint = hint.filter(|_| problem.to_string().starts_with(NO_SUCH_PAYLOAD));
            if let (Problem::Flaw { record, what, .. }, true) = (&problem, json) {
                print(escape::json(&json!({ "ok": false, "record": record, "problem": what }).to_string()))?;
            }
            let mut error = Error::from(problem);
            error.message.extend(hint);
            Err(error)
        }
    }
}

/// What was proved, and on whose word.
pub fn sentences(found: &Verified, policy: &Policy, is_proof: bool) -> Vec<String> {
    let (checkpoint, (first, last)) = (&found.checkpoint, found.times);
    let (origin, kind) = (&checkpoint.origin, if is_proof { "proof" } else { "trail" });
    let signers: Vec<_> = found.signers.iter().map(|key| key.name.as_str()).collect();
    let voters =
        found.voters.map(|voters| format!(" of {}", counted(voters as u64, "voter"))).unwrap_or_default();
    let mut lines = vec![
        format!(
            "The {kind} is verified: topic {}, generation {}, of cluster {}.",
            origin.topic, origin.generation, origin.cluster
        ),
        format!(
            "Its checkpoint covers {}, and is signed by {}; it needs {}{voters}.",
            counted(checkpoint.size, "record"),
            signers.join(", "),
            found.threshold
        ),
        format!(
            "The records that were checked run from {} to {}, by the cluster's clock.",
            show_time(first),
            show_time(last)
        ),
    ];
    lines.extend(history(found, policy));
    if !found.stored.is_empty() {
        lines.push(format!("Stored: {}.", describe::events(&found.stored)));
    }
    if !found.content.is_empty() {
        lines.push(format!("The content of {} is what was stored.", describe::events(&found.content)));
    }
    if !found.matches.is_empty() {
        let matches: Numbers = found.matches.iter().map(|seq| *seq..seq + 1).collect();
        lines.push(format!("The payload is that of {}.", describe::events(&matches)));
    }
    for (key, count) in &found.publishers {
        lines.push(format!("The key {key} signed for publishing {}.", counted(*count, "event")));
    }
    let subject = |count| if is_proof { describe::events(&found.stored) } else { counted(count, "event") };
    for (name, acks) in &found.subscriptions {
        lines.extend(acknowledged(name, acks, subject));
        lines.extend(policy.payload.as_ref().map(|_| match acks.matched {
            Some(seq) => format!("{name} acknowledged the payload, as event {seq}."),
            None if acks.unmatched > 0 => {
                format!("No ACK of {name} that could be checked covers the payload.")
            }
            None => format!("{name} has not acknowledged the payload."),
        }));
    }
    lines
}

fn history(found: &Verified, policy: &Policy) -> impl Iterator<Item = String> {
    let (pruned, changes) = (found.pruned, found.voter_changes);
    let lines = [
        found.parent.as_ref().map(|parent| {
            format!(
                "It goes on from generation {}, which ended with {} and the root {}.",
                parent.generation,
                counted(parent.size, "record"),
                parent.root
            )
        }),
        (pruned > 0).then(|| {
            format!("It begins after {}, of which nothing is proved.", counted(pruned, "pruned record"))
        }),
        (changes > 0).then(|| {
            format!(
                "It holds {} of voters, each signed by the majority before it.",
                counted(changes, "change")
            )
        }),
        policy
            .since
            .as_ref()
            .map(|old| format!("It extends the checkpoint of {}.", counted(old.checkpoint.size, "record"))),
        found.removed.then(|| "The topic was removed.".into()),
    ];
    lines.into_iter().flatten()
}

fn acknowledged(
    name: &Name,
    acks: &Acknowledged,
    events: impl Fn(u64) -> String,
) -> impl Iterator<Item = String> {
    let keys = Vec::from_iter(acks.keys.iter().map(PublicKey::to_string)).join(" and ");
    let source = if acks.pinned { "which --signer names" } else { "which only the cluster says is its own" };
    let lines = [
        (acks.signed > 0)
            .then(|| format!("{name} signed for {} with the key {keys}, {source}.", events(acks.signed))),
        (acks.unmatched > 0).then(|| {
            format!(
                "For {} of those the trail has no hashes, so only the signature was checked.",
                acks.unmatched
            )
        }),
        (acks.unsigned > 0).then(|| {
            format!("{name} acknowledged {} unsigned, on the cluster's word.", events(acks.unsigned))
        }),
        Some(match acks.signed.max(acks.unsigned) {
            0 => format!("{name} has acknowledged nothing."),
            _ => format!("The newest ACK of {name} that was checked is from {}.", show_time(acks.last)),
        }),
    ];
    lines.into_iter().flatten()
}

fn as_json(found: &Verified, policy: &Policy) -> Value {
    let subscription = |(name, acks): (&Name, &Acknowledged)| {
        let source = (acks.signed > 0).then_some(if acks.pinned { "signer" } else { "cluster" });
        json!({
            "name": name, "signed": acks.signed, "unmatched": acks.unmatched, "unsigned": acks.unsigned,
            "keys": acks.keys, "key_source": source, "payload_seq": acks.matched,
            "last_ack": (acks.signed.max(acks.unsigned) > 0).then(|| show_time(acks.last)),
        })
    };
    let (checkpoint, origin) = (&found.checkpoint, &found.checkpoint.origin);
    json!({
        "ok": true, "topic": origin.topic, "generation": origin.generation, "origin": origin.to_string(),
        "records": checkpoint.size, "root": checkpoint.root, "pruned": found.pruned, "parent": found.parent,
        "signers": Vec::from_iter(found.signers.iter().map(|key| &key.name)),
        "threshold": found.threshold, "voters": found.voters, "voter_changes": found.voter_changes,
        "first_time": show_time(found.times.0), "last_time": show_time(found.times.1),
        "since": policy.since.as_ref().map(|old| old.checkpoint.size),
        "stored": found.stored, "content": found.content, "payload_seqs": found.matches,
        "publisher_keys": found.publishers, "removed": found.removed,
        "subscriptions": Vec::from_iter(found.subscriptions.iter().map(subscription)),
    })
}
