//! The half of a session that finds, reads and sends events.

use std::convert::Infallible;

use restante_protocol::Failure;
use restante_protocol::wire::Response;

use super::desk::Seat;
use crate::delivery::channel::Responses;
use crate::delivery::fetch::{Pick, fetch, size_of, strip};
use crate::delivery::finder::{Finder, changed};
use crate::delivery::queue::Step;
use crate::limits::DELIVERY_BYTES;

/// Runs until the session must end.
pub(super) async fn run(seat: &Seat, mut finder: Finder, responses: &Responses, provenance: bool) -> Failure {
    let Err(failure) = pump(seat, &mut finder, responses, provenance).await;
    failure
}

async fn pump(
    seat: &Seat,
    finder: &mut Finder,
    responses: &Responses,
    provenance: bool,
) -> Result<Infallible, Failure> {
    let Seat { desk, id, .. } = seat;
    let mut changes = desk.changes();
    loop {
        while !desk.with(|queue, view| queue.wants(*id, view))? {
            changed(&mut changes).await;
        }
        let Some((picks, max_bytes)) = take_turn(seat, finder).await? else { continue };
        let Ok(slot) = responses.reserve(DELIVERY_BYTES).await else {
            // The other half ends the session, once it has read what the client sent last.
            return std::future::pending().await;
        };
        let mut items = fetch(&desk.member, picks, max_bytes).await?;
        desk.remember(&items);
        strip(&mut items, provenance);
        let size = size_of(&items);
        if let Some(deliver) = desk.change(|queue, _| queue.deliver(*id, items))? {
            slot.send(Response::Deliver(deliver), size);
        }
    }
}

/// Waits for this session's turn, and then for events, for as long as it can take any.
///
/// The turn ends before the session waits for its connection, so a stuck client holds up nobody.
async fn take_turn(seat: &Seat, finder: &mut Finder) -> Result<Option<(Vec<Pick>, usize)>, Failure> {
    let Seat { desk, id, .. } = seat;
    let _turn = desk.turn.lock().await;
    let mut changes = desk.changes();
    loop {
        changes.mark_unchanged();
        let (step, floor) = desk.with(|queue, view| (queue.step(*id, view), view.row.floor()))?;
        match step {
            Step::Wait => return Ok(None),
            Step::Fetch(picks, max_bytes) => {
                desk.changed();
                return Ok(Some((picks, max_bytes)));
            }
            Step::Again => desk.changed(),
            Step::Search(from) => match finder.find(from).await? {
                found if found.end > from => desk.change(|queue, view| queue.searched(&found, view))?,
                _ => tokio::select! {
                    biased;
                    // The other half may have a position to record, even if nothing is new.
                    () = finder.more(floor + 1) => desk.changed(),
                    () = changed(&mut changes) => {}
                },
            },
        }
        tokio::task::coop::consume_budget().await;
    }
}
