//! Subject filters, for live events and for catching up.

use restante_client::Event;

use crate::harness::{Cluster, Proxy, assert_same_lines, numbered, padded};

const SUBJECTS: [&str; 7] = ["eu", "eu/paris", "eu/paris/till-7", "eu/rome", "us/paris", "", "$system/eu"];
const EVENTS: u64 = 7000;

/// Filters, and the places in `SUBJECTS` that they match.
const CASES: [(&str, &[u64]); 6] = [
    ("eu/paris", &[1]),
    ("eu/+", &[1, 3]),
    ("eu/#", &[0, 1, 2, 3]),
    ("+/paris/#", &[1, 2, 4]),
    ("eu/rome --subject +/paris --subject us/#", &[1, 3, 4]),
    ("$system/+", &[6]),
];

fn matching(places: &[u64]) -> String {
    numbered((0..EVENTS).filter(|number| places.contains(&(number % SUBJECTS.len() as u64))))
}

#[tokio::test]
async fn filters_select_the_same_events_live_and_catching_up() {
    let mut cluster = Cluster::start_with(&["--segment-size 16KiB"; 3]);
    cluster.cli("topic add orders").ok();
    let mut live = Vec::new();
    for (number, (filters, places)) in CASES.iter().enumerate() {
        cluster.cli(&format!("subscription add orders absent-{number} --subject {filters}")).ok();
        let count = matching(places).lines().count();
        live.push(
            cluster.cli(&format!("sub orders --as live-{number} -n {count} --subject {filters}")).spawn(),
        );
    }
    live.iter_mut().for_each(|subscriber| subscriber.wait_for_status("made subscription"));
    let topic = restante_client::connect(&cluster.addresses()).await.unwrap().topic("orders").await.unwrap();
    let publisher = topic.publisher().await.unwrap();
    for (number, subject) in (0..EVENTS).zip(SUBJECTS.iter().cycle()) {
        drop(publisher.send(Event::new(number.to_string()).with_subject(*subject)).await.unwrap());
        if number % 100 == 0 {
            publisher.flush().await.unwrap();
        }
    }
    publisher.close().await.unwrap();
    for (subscriber, (_, places)) in live.iter_mut().zip(CASES) {
        assert_same_lines(&subscriber.wait().ok().stdout, &matching(places));
    }

    cluster.crash_and_restart_all();
    for (number, (filters, places)) in CASES.iter().enumerate() {
        for read in
            [format!("sub orders --as absent-{number} -e"), format!("replay orders --subject {filters}")]
        {
            assert_same_lines(&cluster.cli(&read).ok().stdout, &matching(places));
        }
        assert_eq!(cluster.cli(&format!("sub orders --as live-{number} -e")).ok().stdout, "");
    }
}

#[test]
fn the_repository_filters_so_other_events_never_travel() {
    let cluster = Cluster::with_orders(1);
    let proxy = Proxy::to(&cluster.address("a"));
    let read = |arguments| cluster.cli(&format!("{arguments} --subject trucks/7 -s {}", proxy.address()));
    let mut live = read("sub orders --as live -n 2").spawn();
    live.wait_for_status("made subscription");
    for text in ["one", "two"] {
        cluster.cli("pub orders --subject trucks/8").stdin(padded(1..=1000)).ok();
        cluster.cli(&format!("pub orders {text} --subject trucks/7")).ok();
    }
    for output in [live.wait().ok(), read("sub orders --as late -e").ok(), read("replay orders").ok()] {
        assert_eq!(output.stdout, "one\ntwo\n");
    }
    assert!(proxy.answered_bytes() < 100_000, "{} bytes travelled", proxy.answered_bytes());
}
