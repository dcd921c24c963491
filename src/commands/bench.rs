//! `restante bench`: publishes to a scratch topic, consumes it, and checks every byte.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use hdrhistogram::Histogram;
use restante_client::{Delivery, PublicKey, Publisher, Stored, Subscriber, Topic, TopicSetting};
use restante_protocol::limits::MAX_PAYLOAD_BYTES;

use crate::error::{Exit, Result};
use crate::global::Global;
use crate::limits::{BENCH_POOL_BYTES, BENCH_ROUND_TRIPS, MAX_UNCONFIRMED_LINES};
use crate::output::{Cell, Row, counted, print_table, status};
use crate::signals::Stop;
use crate::values::{self, Parsed, show_size};

#[derive(clap::Args)]
pub struct Args {
    /// The size of each payload
    #[arg(long, default_value = "256", value_parser = payload_size)]
    size: usize,
    /// How many events to publish and then consume
    #[arg(short = 'n', long, default_value = "500000", value_parser = values::count)]
    count: u32,
    /// How many events may be unconfirmed
    #[arg(long, value_name = "COUNT", default_value_t = 16_384)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_UNCONFIRMED_LINES as i64))]
    in_flight: u32,
    /// The voters of the scratch topic [default: 3]
    #[arg(long, value_name = "COUNT", value_parser = values::count)]
    replicas: Option<u32>,
    /// Make the scratch topic with --signed-acks
    #[arg(long)]
    signed_acks: bool,
    /// Sign each batch, and verify it when it is consumed
    #[arg(long)]
    sign: bool,
}

fn payload_size(text: &str) -> Parsed<usize> {
    let size = usize::try_from(values::size(text)?).ok().filter(|&size| size <= MAX_PAYLOAD_BYTES);
    size.ok_or_else(|| format!("a payload has at most {MAX_PAYLOAD_BYTES} bytes"))
}

pub async fn run(args: Args, global: &Global) -> Result {
    let client = global.connect().await?;
    let stop = Stop::on_signals()?;
    let name = format!("bench-{:012x}", fastrand::u64(..1 << 48));
    let adding = args.replicas.iter().fold(client.add_topic(&name), |adding, &count| adding.replicas(count));
    let adding = adding.settings(args.signed_acks.then_some(TopicSetting::SignedAcks(true)));
    let voters = adding.await?.listing.voters.len() as u64;
    let topic = client.topic(&name).await?;
    let (events, size) = (counted(args.count.into(), "event"), show_size(args.size as u64));
    status(format_args!("{events} of {size} on topic {name}, with {}", counted(voters, "voter")));

    let measured = stop.unless(measure(&topic, client.public_key().filter(|_| args.sign), &args)).await;
    let removed = topic.remove().await;
    if removed.is_err() {
        status(format_args!("the scratch topic is left: run `restante topic rm {name}`"));
    }
    let phases = measured.ok_or_else(|| Exit::Failed.because("interrupted"))??;
    print_table(global.json, phases.iter().map(|phase| phase.row(args.size)))?;
    status("every confirmed event was delivered once, in order and intact");
    Ok(removed?)
}

async fn measure(topic: &Topic, signer: Option<PublicKey>, args: &Args) -> Result<[Phase; 3]> {
    let mut pool = vec![0; BENCH_POOL_BYTES];
    fastrand::Rng::new().fill(&mut pool);
    let bench = Bench { pool: pool.into(), size: args.size, count: args.count.into() };

    let publisher = if args.sign { topic.signing()?.publisher().await? } else { topic.publisher().await? };
    let publish = bench.publish(&publisher, args.in_flight as usize).await?;
    let mut subscriber = signer.iter().fold(topic.subscribe("bench"), |it, key| it.signed_by([*key])).await?;
    if subscriber.last_seq() != bench.count {
        let (confirmed, stored) = (bench.count, subscriber.last_seq());
        return Err(
            Exit::Unverified.because(format_args!("{confirmed} events were confirmed, and {stored} stored"))
        );
    }
    let consume = bench.consume(&mut subscriber).await?;
    let round_trip = bench.round_trips(&publisher, &mut subscriber).await?;
    publisher.close().await?;
    subscriber.close().await?;
    Ok([publish, consume, round_trip])
}

struct Bench {
    pool: Bytes,
    size: usize,
    count: u64,
}

impl Bench {
    /// The topic is new and has one publisher, so an event's number tells its payload.
    fn payload(&self, seq: u64) -> Bytes {
        let start = fastrand::Rng::with_seed(seq).usize(..=self.pool.len() - self.size);
        self.pool.slice(start..start + self.size)
    }

    /// Latency is from sending to the confirmation.
    async fn publish(&self, publisher: &Publisher, in_flight: usize) -> Result<Phase> {
        let mut phase = Phase::start("publish");
        let mut unconfirmed = VecDeque::with_capacity(in_flight);
        for seq in 1..=self.count {
            unconfirmed.push_back((seq, Instant::now(), publisher.send(self.payload(seq)).await?));
            let last = seq == self.count;
            while let (waiting, Some((seq, sent, confirmation))) =
                (unconfirmed.len(), unconfirmed.front_mut())
            {
                let stored = match confirmation.now_or_never() {
                    Some(stored) => stored,
                    None if last || waiting >= in_flight => confirmation.await,
                    None => break,
                };
                expect_stored(&stored?, *seq)?;
                phase.record(sent.elapsed());
                unconfirmed.pop_front();
            }
        }
        Ok(phase.finish(self.count))
    }

    /// It ends when the last ACK is confirmed.
    async fn consume(&self, subscriber: &mut Subscriber) -> Result<Phase> {
        let phase = Phase::start("consume");
        for seq in 1..=self.count {
            self.receive(subscriber, seq).await?;
        }
        subscriber.flush().await?;
        Ok(phase.finish(self.count))
    }

    /// One event at a time. Latency is from sending until it is both confirmed and delivered.
    async fn round_trips(&self, publisher: &Publisher, subscriber: &mut Subscriber) -> Result<Phase> {
        let (mut phase, trips) = (Phase::start("round-trip"), self.count.min(BENCH_ROUND_TRIPS));
        for seq in self.count + 1..=self.count + trips {
            let sent = Instant::now();
            expect_stored(&publisher.publish(self.payload(seq)).await?, seq)?;
            self.receive(subscriber, seq).await?;
            phase.record(sent.elapsed());
        }
        Ok(phase.finish(trips))
    }

    async fn receive(&self, subscriber: &mut Subscriber, seq: u64) -> Result {
        match subscriber.next().await.transpose()? {
            Some(Delivery::Message(message))
                if message.seq == seq && message.event.payload == self.payload(seq) =>
            {
                message.ack();
                Ok(())
            }
            _ => {
                Err(Exit::Unverified
                    .because(format_args!("event {seq} was not delivered as it was confirmed")))
            }
        }
    }
}

fn expect_stored(stored: &Stored, seq: u64) -> Result {
    match stored.seq {
        Some(confirmed) if confirmed != seq => {
            Err(Exit::Unverified.because(format_args!("event {seq} was confirmed as number {confirmed}")))
        }
        _ => Ok(()),
    }
}

struct Phase {
    name: &'static str,
    start: Instant,
    elapsed: Duration,
    events: u64,
    micros: Histogram<u64>,
}

impl Phase {
    fn start(name: &'static str) -> Self {
        let micros = Histogram::new_with_max(u32::MAX.into(), 3).expect("the bounds are valid");
        Self { name, start: Instant::now(), elapsed: Duration::ZERO, events: 0, micros }
    }

    fn record(&mut self, latency: Duration) {
        self.micros.saturating_record(latency.as_micros() as u64);
    }

    fn finish(self, events: u64) -> Self {
        Self { elapsed: self.start.elapsed(), events, ..self }
    }

    fn row(&self, size: usize) -> Row {
        let rate = self.events as f64 / self.elapsed.as_secs_f64();
        let latency = |quantile| {
            let micros = (!self.micros.is_empty()).then(|| self.micros.value_at_quantile(quantile));
            micros.map(Duration::from_micros).map(Cell::measured)
        };
        Row::default()
            .with("phase", self.name)
            .with("events", self.events)
            .with("elapsed_ms", Cell::measured(self.elapsed))
            .with("events_per_second", rate as u64)
            .with("bytes_per_second", Cell::size((rate * size as f64) as u64))
            .with("p50_ms", latency(0.5))
            .with("p99_ms", latency(0.99))
            .with("max_ms", latency(1.0))
    }
}
