//! Turning positions into numbers. The member must be up to date: the caller holds a barrier.

use std::time::Duration;

use restante_protocol::{Code, Failure, Position, Timestamp};

use super::index_failure;
use crate::bundle::Member;
use crate::topic::{Start, Topic};

/// A subscription's start, as a command carries it. It takes its own barrier if it needs one.
pub(super) async fn for_command(member: &Member, position: Position) -> Result<Start, Failure> {
    match position {
        Position::First => Ok(Start::First),
        Position::New => Ok(Start::New),
        Position::Seq(seq) => Ok(Start::Seq(seq)),
        _ => {
            member.barrier().await?;
            start(member, position).await.map(Start::Seq)
        }
    }
}

/// The first number of a range that starts at `position`.
pub(super) async fn start(member: &Member, position: Position) -> Result<u64, Failure> {
    match position {
        Position::First => Ok(member.state(Topic::first_seq)),
        Position::New => Ok(member.state(Topic::last_seq) + 1),
        Position::Seq(seq) => Ok(seq.max(1)),
        Position::Time(time) => {
            Ok(first_at_or_after(member, time).await?.max(member.state(Topic::first_seq)))
        }
        _ => Err(unknown()),
    }
}

/// The last number of a range that ends at `position`.
pub(super) async fn end(member: &Member, position: Position) -> Result<u64, Failure> {
    match position {
        Position::First => Ok(member.state(|topic| topic.first_seq().min(topic.last_seq()))),
        Position::New => Ok(member.state(Topic::last_seq)),
        Position::Seq(seq) => Ok(seq),
        Position::Time(time) => Ok(first_at_or_after(member, time.plus(Duration::from_micros(1))).await? - 1),
        _ => Err(unknown()),
    }
}

async fn first_at_or_after(member: &Member, time: Timestamp) -> Result<u64, Failure> {
    // Read before the look-up, so that nothing stored meanwhile is passed over.
    let next = member.progress().borrow().last_seq + 1;
    let found = member.index().first_at_or_after(time).await.map_err(index_failure)?;
    // After a crash the index may know events that the log has yet to get again.
    Ok(found.map_or(next, |location| location.seq.min(member.state(Topic::last_seq) + 1)))
}

fn unknown() -> Failure {
    Code::Invalid.because("this repository does not know that kind of position; upgrade it")
}
