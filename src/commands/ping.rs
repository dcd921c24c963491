//! `restante ping`.

use restante_client::RoundTrip;
use restante_protocol::Name;

use crate::error::Result;
use crate::global::Global;
use crate::output::{Cell, Row, print_table};

#[derive(clap::Args)]
pub struct Args {
    /// Only the members of this topic
    topic: Option<Name>,
}

pub async fn run(args: Args, global: &Global) -> Result {
    let trips = match &args.topic {
        Some(topic) => global.topic(topic).await?.ping().await?,
        None => global.connect().await?.ping().await?,
    };
    print_table(global.json, trips.iter().map(row))
}

fn row(trip: &RoundTrip) -> Row {
    Row::default()
        .with("name", &trip.repository)
        .with("address", trip.address.as_str())
        .with("up", trip.time.is_some())
        .with("round_trip_ms", trip.time.map(Cell::measured))
        .with("steering", trip.chosen)
}
