//! `restante audit log`.

use std::io::{self, BufWriter, ErrorKind, Write};

use restante_protocol::trail::Record;
use restante_protocol::trail::export::Records;
use restante_protocol::{Name, Timestamp};

use super::describe;
use super::source::{Live, Place, Source};
use crate::error::{Cannot, Result};
use crate::global::Global;
use crate::output::escape;
use crate::values::{self, show_time};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Only the records about this subscription
    #[arg(long, value_name = "NAME")]
    subscription: Option<Name>,
    /// Only the records from this time on
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    from: Option<Timestamp>,
    /// Wait for new records
    #[arg(short, long, conflicts_with = "dir")]
    follow: bool,
}

pub async fn run(args: Args, global: &Global) -> Result {
    let source = args.place.open(global).await?;
    let mut out = BufWriter::new(io::stdout().lock());
    let mut show = |index, record: &Record, flush| {
        let is_about =
            args.subscription.is_none() || record.fact.subscription() == args.subscription.as_ref();
        let is_shown = is_about && Some(record.time) >= args.from;
        let written = if is_shown { writeln!(out, "{}", line(index, record, global.json)) } else { Ok(()) };
        has_reader(written.and_then(|()| if flush { out.flush() } else { Ok(()) }))
    };
    match source {
        Source::Export(folder) => {
            let mut records = Records::open(&folder)?;
            while let Some(entry) = records.read()?
                && show(entry.index, &entry.record, false)?
            {}
        }
        Source::Cluster(live) => {
            let mut records = select(&live, &args).await?;
            while let Some(found) = records.next().await.transpose()?
                && show(found.index, &found.parse()?, records.is_drained())?
            {}
        }
    }
    has_reader(out.flush()).map(drop)
}

async fn select(Live { trail, .. }: &Live, args: &Args) -> Result<restante_client::Records> {
    let mut records = trail.records();
    if let Some(time) = args.from {
        records = records.from(trail.index_at(time).await?);
    }
    if let Some(name) = &args.subscription {
        records = records.about(name.clone(), None);
    }
    Ok(if args.follow { records.follow() } else { records })
}

fn has_reader(written: io::Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).cannot("write to stdout"),
    }
}

fn line(index: u64, record: &Record, json: bool) -> String {
    let time = show_time(record.time);
    if !json {
        return format!("{index:>6}  {time}  {}", escape::line(describe::record(record)));
    }
    let leaf = record.line();
    let (_, rest) = leaf.split_once(',').expect("a record's time is followed by its type");
    escape::json(&format!("{{\"index\":{index},\"time\":\"{time}\",{rest}"))
}
