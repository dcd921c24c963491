//! The reading programs.

use fastrand::Rng;
use restante_client::{Delivery, Position, Replay, Result, Topic};

use super::Workload;
use crate::event;
use crate::history::{Fact, Role};

impl Workload {
    pub(super) async fn keep_reading(&self, topic: &Topic, random: &mut Rng) {
        while !self.is_ending() {
            let (filtered, stale) = (random.u8(..3) == 0, random.u8(..4) == 0);
            let from = Position::Seq(random.u64(1..=self.tally().confirmed.max(1)));
            let read = match random.u8(..3) {
                0 => topic.live(),
                1 => topic.replay(),
                _ => topic.replay().from(from),
            };
            let read = read.stale(stale).subjects(filtered.then(event::filter));
            let read = read.prefetch([1, 8, 1000][random.usize(..3)], [256, 1 << 20][random.usize(..2)]);
            let pauses = [None, None, Some(random.fork())].into_iter().nth(random.usize(..3)).flatten();
            self.read(read, Role::Reader { filtered, stale }, 40, pauses).await.ok();
            self.rest(3, random).await;
        }
    }

    /// Reads everything that `topic` still has, and returns the newest event's number.
    pub async fn read_all(&self, topic: &Topic, stale: bool) -> Result<u64> {
        let replay = topic.replay().from(Position::Seq(1)).stale(stale);
        self.read(replay, Role::Reader { filtered: false, stale }, usize::MAX, None).await
    }

    /// Reads at most `limit` items. With `pauses`, it lets retention overtake it.
    async fn read(&self, read: Replay, role: Role, limit: usize, mut pauses: Option<Rng>) -> Result<u64> {
        let log = self.open(role);
        let session = async {
            let mut reader = read.await?;
            let last = reader.last_seq().unwrap_or(0);
            log.note(Fact::Opened(reader.first_seq()));
            for _ in 0..limit {
                match reader.next().await.transpose()? {
                    Some(Delivery::Message(message)) => log.note(Fact::Got((&message).into())),
                    Some(Delivery::Gap(gap)) => log.note(Fact::Gap(gap.from..=gap.to)),
                    Some(other) => panic!("the workload does not know {other:?}"),
                    None => {
                        log.note(Fact::Ended(last));
                        break;
                    }
                }
                if let Some(random) = &mut pauses
                    && random.u8(..10) == 0
                {
                    self.rest(2, random).await;
                }
            }
            Ok(last)
        };
        log.watch(session).await
    }
}
