//! What a closed member has lost with its damaged files, worked out from those that are whole.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use restante_protocol::Timestamp;

use super::{Key, Shelf, decode};
use crate::consensus::{Machine, salvage};
use crate::storage::GroupDir;
use crate::topic::{Actor, Command, Topic};

/// A topic's state, with no index and no trail.
#[derive(Default)]
struct Bare(Mutex<Topic>);

impl Machine for Bare {
    fn apply(
        &self,
        _: u64,
        time: Timestamp,
        commands: &mut dyn Iterator<Item = &Bytes>,
    ) -> io::Result<Vec<Bytes>> {
        let mut topic = self.0.lock();
        for bytes in commands {
            let (actor, command): (Actor, Command) = decode(bytes)?;
            topic.apply(time, &actor, &command);
        }
        topic.take_records();
        Ok(Vec::new())
    }

    fn encode(&self) -> (Bytes, u64) {
        let topic = self.0.lock();
        (restante_protocol::codec::encode(&*topic).into(), topic.last_seq())
    }

    fn restore(&self, state: &Bytes) -> io::Result<()> {
        decode(state).map(|topic| *self.0.lock() = topic)
    }
}

/// How many records of its trail a closed member cannot make again from its log.
pub(crate) async fn trail_size_at_floor(dir: &GroupDir) -> io::Result<u64> {
    let (Some(purged), bare) = (dir.purge_point().await?, Bare::default()) else { return Ok(0) };
    if salvage(dir, &bare, purged.index + 1).await? <= purged.index {
        return Ok(u64::MAX);
    }
    Ok(bare.0.lock().trail().size())
}

impl Shelf {
    /// A clause about the events in `records`.
    pub async fn toll(&self, key: Key, records: Range<u64>) -> io::Result<String> {
        let (dir, bare) = (self.dir(key), Bare::default());
        salvage(&dir, &bare, records.start).await?;
        let first = bare.0.lock().last_seq() + 1;
        let index = self.indexes.topic(key.member).await?;
        let end = match index.end_before_entry(records.end).await? {
            Some(end) => Some(end),
            None => dir
                .checkpoints()
                .await?
                .iter()
                .find(|id| id.index + 1 >= records.end)
                .map(|id| id.last_seq + 1),
        };
        Ok(match end {
            Some(end) if end <= first => {
                format!("the damage is between events {} and {first}, and hits none", first - 1)
            }
            Some(end) if end == first + 1 => format!("event {first} cannot be read"),
            Some(end) => format!("events {first} to {} cannot be read", end - 1),
            None => format!("the events from {first} on cannot be read"),
        })
    }
}
