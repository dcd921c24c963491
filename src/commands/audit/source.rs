//! Where records come from: a cluster, or an export.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use restante_client::{Client, Delivery, ErrorKind, Event, Position, Trail};
use restante_protocol::Name;
use restante_protocol::trail::export::{self, Entry, EventFile, Records};
use restante_protocol::trail::{EventHashes, Fact, Origin};

use super::inputs::Folder;
use crate::error::{Exit, Result};
use crate::global::Global;

#[derive(clap::Args)]
pub struct Place {
    #[arg(required_unless_present = "dir")]
    pub topic: Option<Name>,
    /// Read this export instead of a cluster
    #[arg(long, value_name = "EXPORT")]
    pub dir: Option<PathBuf>,
}

pub enum Source {
    Export(Folder),
    Cluster(Live),
}

pub struct Live {
    client: Client,
    topic: Name,
    pub trail: Trail,
}

impl Place {
    pub async fn open(&self, global: &Global) -> Result<Source> {
        let Some(path) = &self.dir else {
            let topic = self.topic.as_ref().expect("it is required without --dir");
            return Ok(Source::Cluster(Live::open(global.connect().await?, topic).await?));
        };
        let folder = Folder::open(path)?;
        let Origin { topic, topic_id, .. } = export::checkpoint(&folder)?.checkpoint.origin;
        match &self.topic {
            Some(named) if *named != topic && named.as_str() != topic_id.to_string() => Err(Exit::Failed
                .because(format_args!("{} is an export of {topic}, not of {named}", path.display()))),
            _ => Ok(Source::Export(folder)),
        }
    }
}

impl Live {
    pub async fn open(client: Client, topic: &Name) -> Result<Self> {
        Ok(Self { trail: client.trail(topic.as_str()).await?, client, topic: topic.clone() })
    }

    /// Those of the events that the topic still has. A removed topic has none.
    pub async fn events(
        &self,
        seqs: RangeInclusive<u64>,
        mut each: impl AsyncFnMut(u64, &Event) -> Result,
    ) -> Result {
        let topic = match self.client.topic(self.topic.as_str()).await {
            Err(error) if error.kind() == ErrorKind::NoSuchTopic => return Ok(()),
            topic => topic?,
        };
        let mut replay =
            topic.replay().from(Position::Seq(*seqs.start())).to(Position::Seq(*seqs.end())).await?;
        while let Some(delivery) = replay.next().await.transpose()? {
            if let Delivery::Message(message) = delivery {
                each(message.seq, &message.event).await?;
            }
        }
        Ok(())
    }
}

impl Source {
    /// Every record that is kept. With `hashes`, a `stored` one comes with those of its events.
    pub async fn scan(&self, hashes: bool, mut each: impl FnMut(&Entry, &[EventHashes])) -> Result {
        match self {
            Self::Export(folder) => {
                let mut records = Records::open(folder)?;
                while let Some(entry) = records.read()? {
                    match &entry.record.fact {
                        Fact::Stored(stored) if hashes => {
                            each(&entry, &records.hashes(&stored.seqs().into())?)
                        }
                        _ => each(&entry, &[]),
                    }
                }
            }
            Self::Cluster(Live { trail, .. }) => {
                let mut records = if hashes { trail.records().with_hashes() } else { trail.records() };
                while let Some(found) = records.next().await.transpose()? {
                    let entry = Entry { index: found.index, record: found.parse()? };
                    each(&entry, &Vec::from_iter(EventHashes::from_bytes(&found.hashes)));
                }
            }
        }
        Ok(())
    }

    /// Those of the events whose content is at hand.
    pub async fn events(&self, seqs: RangeInclusive<u64>, mut each: impl FnMut(u64, &Event)) -> Result {
        match self {
            Self::Export(folder) => {
                let Some(mut file) = EventFile::open(folder)? else { return Ok(()) };
                while let Some((seq, event)) = file.read()?.filter(|(seq, _)| seq <= seqs.end()) {
                    if seqs.contains(&seq) {
                        each(seq, &event);
                    }
                }
                Ok(())
            }
            Self::Cluster(live) => {
                let each = async |seq, event: &Event| {
                    each(seq, event);
                    Ok(())
                };
                live.events(seqs, each).await
            }
        }
    }
}
