//! `restante ack` and `restante nak`.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::subscription::Target;
use crate::error::Result;
use crate::global::Global;
use crate::values;

#[derive(clap::Args)]
pub struct Events {
    #[command(flatten)]
    target: Target,
    /// Numbers, or ranges such as 5-9
    #[arg(required = true, value_name = "SEQ", value_delimiter = ',', value_parser = values::seqs)]
    seqs: Vec<RangeInclusive<u64>>,
}

#[derive(clap::Args)]
pub struct NakArgs {
    #[command(flatten)]
    events: Events,
    /// Send them again after this long [default: the subscription's back-off]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    delay: Option<Duration>,
}

pub async fn ack(events: Events, global: &Global) -> Result {
    Ok(events.target.open(global).await?.ack(events.seqs).await?)
}

pub async fn nak(NakArgs { events, delay }: NakArgs, global: &Global) -> Result {
    Ok(events.target.open(global).await?.nak(events.seqs, delay).await?)
}
