//! Two clients, and a network that loses, repeats, delays and reorders without limit.
//!
//! A client opens a few times, by the rule on `Claim`. Each of its opens may arrive at any later
//! time, any number of times, and its answer may be lost. Once the client has heard of a session,
//! so may every batch or ACK that it could send there, however it cuts them. That covers any way
//! of retrying. Publishers send the same stream under one name, and subscribers share one name.
//!
//! Raft, delivery, NAKs, event ids, retention and the trail are left out.

use bytes::Bytes;
use restante_protocol::wire::{Placed, Published};
use stateright::{Model, Property};

use super::machine::{Applied, EARLIER, Machine, Request};
use crate::topic::Outcome;

/// Events in the publishers' stream, and as many for two subscribers.
const EVENTS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Publisher,
    Subscriber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    StoredOnceInOrder,
    AnOpenTellsWhatIsStored,
    ExactlyTheAcksHold,
    OnlyTheHolderActs,
    TheHolderIsServed,
    NoLateClaimWins,
}

impl Promise {
    pub fn name(self) -> &'static str {
        match self {
            Self::StoredOnceInOrder => "each event is stored once, in order, where its answer says",
            Self::AnOpenTellsWhatIsStored => {
                "an open gives the next counter, and where unconfirmed events are"
            }
            Self::ExactlyTheAcksHold => "an event is settled exactly when an ACK of it was accepted",
            Self::OnlyTheHolderActs => "an earlier session is refused, and no refusal changes anything",
            Self::TheHolderIsServed => "the newest session's next batch and its ACKs are accepted",
            Self::NoLateClaimWins => "epochs rise, and neither an old open nor a replaced client wins",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Client {
    /// The epoch that each of its opens named.
    opens: Vec<u64>,
    /// The last epoch that it has heard of.
    epoch: u64,
    awaits_answer: bool,
    /// Each one's epoch, with its first counter or its revision.
    sessions: Vec<(u64, u64)>,
    /// The newest of its opens that won, whether it heard so or not.
    won: u64,
    /// Another took over after it had heard of a session.
    is_replaced: bool,
}

/// The topic, and beside it what the topic's answers have promised.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    topic: Bytes,
    clients: [Client; 2],
    /// The newest epoch of each role.
    epochs: [u64; 2],
    earlier: u64,
    /// The counters up to this one are stored.
    stored: u64,
    /// Publishers have said that they know the fate of the counters below this one.
    confirmed: u64,
    /// A bit for each event.
    acked: u64,
    broken: Vec<Promise>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The client gives up on its connection, and sends a new open.
    Reopen(usize),
    Arrive(Request),
    /// An open arrives, and the client hears the answer.
    Answer(Request),
}

pub struct Clients {
    pub roles: [Role; 2],
    /// How often each may open.
    pub opens: [usize; 2],
    pub machine: Machine,
}

/// Every run of numbers within `first..=last`, as its start and its length.
fn runs(first: u64, last: u64) -> impl Iterator<Item = (u64, u64)> {
    (first..=last).flat_map(move |start| (1..=last + 1 - start).map(move |count| (start, count)))
}

impl Model for Clients {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let earlier = if self.roles.contains(&Role::Publisher) { EARLIER } else { EVENTS };
        vec![State { topic: Machine::topic_with(earlier), earlier, confirmed: 1, ..State::default() }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        for (client, (it, role)) in state.clients.iter().zip(self.roles).enumerate() {
            if it.opens.len() < self.opens[client] {
                steps.push(Step::Reopen(client));
            }
            for (attempt, &epoch) in (1..).zip(&it.opens) {
                let open = Request::Open { role, client, attempt, epoch };
                steps.push(Step::Arrive(open));
                if it.awaits_answer && attempt == it.opens.len() as u64 {
                    steps.push(Step::Answer(open));
                }
            }
            for &(epoch, with) in &it.sessions {
                let publish = |(counter, count)| Request::Publish { epoch, confirmed: with, counter, count };
                let ack = |(seq, count)| Request::Ack { epoch, revision: with, seq, count };
                match role {
                    Role::Publisher => steps.extend(runs(with, EVENTS).map(publish).map(Step::Arrive)),
                    Role::Subscriber => steps.extend(runs(1, state.last_seq()).map(ack).map(Step::Arrive)),
                }
            }
        }
    }

    fn next_state(&self, before: &State, step: Step) -> Option<State> {
        let mut state = before.clone();
        match step {
            Step::Reopen(client) => {
                let it = &mut state.clients[client];
                it.opens.push(it.epoch);
                it.awaits_answer = true;
            }
            Step::Arrive(request) | Step::Answer(request) => {
                let applied = self.machine.apply(&before.topic, request);
                let is_accepted = state.judge(request, &applied.outcome, self.roles[0] == self.roles[1]);
                state.compare(&applied, is_accepted);
                if let Step::Answer(Request::Open { client, .. }) = step {
                    state.clients[client].hear(&applied.outcome);
                }
            }
        }
        (state != *before).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        macro_rules! always {
            ($($promise:ident),*) => {vec![$(
                Property::<Self>::always(Promise::$promise.name(), |_, state| {
                    !state.broken.contains(&Promise::$promise)
                })
            ),*]};
        }
        let mut properties = always!(
            StoredOnceInOrder,
            AnOpenTellsWhatIsStored,
            ExactlyTheAcksHold,
            OnlyTheHolderActs,
            TheHolderIsServed,
            NoLateClaimWins
        );
        properties.push(Property::<Self>::sometimes(
            "both have a session, and all is done",
            |model, state| {
                let is_done = |role: &Role| match role {
                    Role::Publisher => state.stored == EVENTS,
                    Role::Subscriber => u64::from(state.acked.count_ones()) == state.last_seq(),
                };
                model.roles.iter().all(is_done) && state.clients.iter().all(|it| !it.sessions.is_empty())
            },
        ));
        properties
    }
}

/// The session that an open was granted, as [`Client::sessions`] holds it.
fn session(outcome: &Outcome) -> Option<(u64, u64)> {
    match *outcome {
        Outcome::PublisherOpened { epoch, next_counter, .. } => Some((epoch, next_counter)),
        Outcome::Subscribed { fence, .. } => Some((fence.epoch, fence.revision)),
        _ => None,
    }
}

impl Client {
    fn hear(&mut self, outcome: &Outcome) {
        self.awaits_answer = false;
        if let Some(session) = session(outcome) {
            self.epoch = session.0;
            self.sessions.push(session);
        } else if let (Outcome::Held { epoch }, []) = (outcome, &self.sessions[..]) {
            self.epoch = *epoch;
        }
    }
}

impl State {
    fn last_seq(&self) -> u64 {
        self.earlier + self.stored
    }

    fn require(&mut self, promise: Promise, holds: bool) {
        if !holds && !self.broken.contains(&promise) {
            self.broken.push(promise);
        }
    }

    /// Notes what the answer promises, and says whether it accepts the request.
    fn judge(&mut self, request: Request, outcome: &Outcome, are_rivals: bool) -> bool {
        match request {
            Request::Open { role, client, attempt, .. } => {
                let Some((epoch, _)) = session(outcome) else { return false };
                let it = &self.clients[client];
                let is_fresh = epoch > self.epochs[role as usize] && attempt > it.won && !it.is_replaced;
                self.require(Promise::NoLateClaimWins, is_fresh);
                (self.epochs[role as usize], self.clients[client].won) = (epoch, attempt);
                let other = &mut self.clients[1 - client];
                other.is_replaced |= are_rivals && !other.sessions.is_empty();
                if let Outcome::PublisherOpened { next_counter, recent, .. } = outcome {
                    self.require(Promise::AnOpenTellsWhatIsStored, self.is_told(*next_counter, recent));
                }
                true
            }
            Request::Publish { epoch, confirmed, counter, count } => {
                let (is_holder, is_next) =
                    (epoch == self.epochs[Role::Publisher as usize], counter == self.stored + 1);
                let Some(seq) = outcome.stored_at() else {
                    let is_nak = matches!(outcome, Outcome::Published(Published::Nak { next_counter }) if *next_counter == self.stored + 1);
                    self.require(Promise::TheHolderIsServed, !is_holder || (is_nak && !is_next));
                    return false;
                };
                self.require(Promise::OnlyTheHolderActs, is_holder);
                self.require(Promise::StoredOnceInOrder, is_next && seq == self.last_seq() + 1);
                (self.stored, self.confirmed) = (self.stored + count, self.confirmed.max(confirmed));
                true
            }
            Request::Ack { epoch, seq, count, .. } => {
                let (is_holder, is_done) =
                    (epoch == self.epochs[Role::Subscriber as usize], matches!(outcome, Outcome::Done));
                self.require(Promise::OnlyTheHolderActs, is_holder || !is_done);
                self.require(Promise::TheHolderIsServed, is_done || !is_holder);
                if is_done {
                    self.acked |= ((1 << count) - 1) << seq;
                }
                is_done
            }
        }
    }

    fn is_told(&self, next_counter: u64, recent: &[Placed]) -> bool {
        let covers =
            |counter| recent.iter().any(|run| (run.counter..run.counter + run.count).contains(&counter));
        next_counter == self.stored + 1
            && (self.confirmed..next_counter).all(covers)
            && recent.iter().all(|run| run.seq == self.earlier + run.counter)
    }

    /// Holds the topic to what has been promised.
    fn compare(&mut self, applied: &Applied, is_accepted: bool) {
        self.require(Promise::OnlyTheHolderActs, is_accepted || applied.checkpoint == self.topic);
        self.require(Promise::StoredOnceInOrder, applied.last_seq == self.last_seq());
        self.require(Promise::ExactlyTheAcksHold, applied.settled == self.acked);
        self.topic = applied.checkpoint.clone();
    }
}
