//! Every order in which two clients can open, publish, retry, acknowledge and take over, on the real
//! state machine. The clients are in [`model`].

mod machine;
mod model;

use stateright::{Checker, HasDiscoveries, Model};

use self::machine::{Bug, Machine};
use self::model::{Clients, Promise, Role};

const PUBLISHERS: [Role; 2] = [Role::Publisher; 2];
const SUBSCRIBERS: [Role; 2] = [Role::Subscriber; 2];

fn explore(roles: [Role; 2], bug: Option<Bug>) -> impl Checker<Clients> {
    // A takeover needs two opens: one learns the epoch, and the next names it.
    let opens = if roles[0] == roles[1] { [2, 3] } else { [2, 1] };
    let clients = Clients { roles, opens, machine: Machine::new(bug) };
    clients.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join()
}

/// The search has no limit on depth, states or time, so only a failure or an empty queue ends it.
fn holds_everywhere(roles: [Role; 2], least_states: usize) {
    let checker = explore(roles, None);
    checker.assert_properties();
    assert!(checker.is_done(), "the search did not exhaust the states");
    println!("{} states, {} steps", checker.unique_state_count(), checker.state_count());
    assert!(checker.unique_state_count() >= least_states, "the model has shrunk");
}

#[test]
fn two_instances_of_a_publisher_store_each_event_once() {
    holds_everywhere(PUBLISHERS, 10_000);
}

#[test]
fn two_instances_of_a_subscriber_lose_no_ack() {
    holds_everywhere(SUBSCRIBERS, 8000);
}

#[test]
fn a_publisher_and_a_subscriber_do_not_disturb_each_other() {
    holds_everywhere([Role::Publisher, Role::Subscriber], 2000);
}

#[test]
fn a_broken_rule_is_caught() {
    for (roles, bug, promise) in [
        (PUBLISHERS, Bug::NoDuplicateCheck, Promise::StoredOnceInOrder),
        (PUBLISHERS, Bug::NoFence, Promise::OnlyTheHolderActs),
        (SUBSCRIBERS, Bug::NoFence, Promise::OnlyTheHolderActs),
        (SUBSCRIBERS, Bug::AnyClaimWins, Promise::NoLateClaimWins),
        (SUBSCRIBERS, Bug::OpenForgetsAcks, Promise::ExactlyTheAcksHold),
    ] {
        assert!(explore(roles, Some(bug)).discovery(promise.name()).is_some(), "{bug:?} went unnoticed");
    }
}
