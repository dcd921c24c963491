//! `restante audit prove`.

use std::path::PathBuf;

use restante_protocol::Name;
use restante_protocol::batch::BatchBuilder;
use restante_protocol::trail::export::prove;
use restante_protocol::trail::{Fact, Proof};

use super::source::{Place, Source};
use crate::error::{Exit, Result};
use crate::global::Global;
use crate::output::{escape, print, write};

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Args {
    #[arg(required_unless_present = "dir")]
    topic: Option<Name>,
    /// The event's number
    #[arg(value_parser = clap::value_parser!(u64).range(1..u64::MAX))]
    seq: u64,
    /// Also prove its ACK by this subscription
    #[arg(long, value_name = "NAME")]
    subscription: Option<Name>,
    /// Without --signed-acks: include the event's whole batch, so that `verify --payload` works
    #[arg(long)]
    events: bool,
    /// Read this export instead of a cluster
    #[arg(long, value_name = "EXPORT")]
    dir: Option<PathBuf>,
}

pub async fn run(Args { topic, seq, subscription, events, dir }: Args, global: &Global) -> Result {
    let source = Place { topic, dir }.open(global).await?;
    let proof = match &source {
        Source::Cluster(live) => {
            live.trail.prove(seq, subscription.as_ref().map(Name::as_str), events).await?
        }
        Source::Export(folder) => {
            let mut proof =
                prove(folder, seq, subscription.as_ref())?.map_err(|lack| Exit::Failed.because(lack))?;
            if events {
                disclose(&source, seq, &mut proof).await?;
            }
            proof
        }
    };
    match global.json {
        true => print(escape::json(&serde_json::to_string(&proof).expect("a proof always encodes"))),
        false => write(proof.to_json().as_bytes()),
    }
}

async fn disclose(source: &Source, seq: u64, proof: &mut Proof) -> Result {
    let mut needed = None;
    let read = source.scan(false, |entry, _| match &entry.record.fact {
        Fact::Stored(stored) if stored.seqs().contains(&seq) && !stored.has_event_hashes() => {
            needed = Some(stored.clone())
        }
        _ => {}
    });
    read.await?;
    let Some(stored) = needed else { return Ok(()) };
    let mut batch = BatchBuilder::default();
    source.events(stored.seq..=stored.seqs().end - 1, |_, event| batch.push(event)).await?;
    if batch.count() != stored.count {
        return Err(Exit::Failed
            .because(format_args!("the export lacks event {seq}; it takes one made with --events")));
    }
    proof.disclose(&batch.finish());
    Ok(())
}
