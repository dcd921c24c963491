//! Events that follow from a number, so that any reader can tell which one it has and that it is whole.

use restante_client::{Event, Filter};

/// Names one event of a history, however often it is sent.
pub(crate) type Id = u64;

const SUBJECTS: [&str; 4] = ["eu/paris", "eu/rome", "us/boston", ""];

pub(crate) fn event(id: Id) -> Event {
    let mut random = fastrand::Rng::with_seed(id);
    let subject = SUBJECTS[random.usize(..SUBJECTS.len())];
    let longest = if random.u8(..25) == 0 { 6000 } else { 200 };
    let mut payload = vec![0; random.usize(8..longest)];
    random.fill(&mut payload);
    payload[..8].copy_from_slice(&id.to_le_bytes());
    Event::new(payload).with_subject(subject)
}

/// `None` if nobody can have sent this.
pub(crate) fn identify(found: &Event) -> Option<Id> {
    let id = Id::from_le_bytes(*found.payload.first_chunk()?);
    let sent = event(id);
    (sent.payload == found.payload && sent.subject == found.subject).then_some(id)
}

/// What a filtered subscription or reader asks for.
pub(crate) fn filter() -> Filter {
    Filter::new("eu/#").expect("it is a filter")
}

pub(crate) fn matches_filter(id: Id) -> bool {
    event(id).subject.starts_with("eu/")
}

/// Whether programs fail on this event every time.
pub(crate) fn is_poison(id: Id) -> bool {
    id.is_multiple_of(23)
}
