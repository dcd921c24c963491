//! Consumers that do anything a client may, while the topic lags and is changed from outside.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

struct Client {
    id: ConsumerId,
    reading: Option<(Vec<Pick>, usize)>,
    prefetched: BTreeSet<u64>,
    holding: BTreeSet<u64>,
}

struct Trial {
    bench: Bench,
    rng: Rng,
    matching: BTreeSet<u64>,
    acked: BTreeSet<u64>,
}

impl Trial {
    fn connect(&mut self, holding: BTreeSet<u64>) -> Client {
        let ranges: Seqs = holding.iter().map(|&seq| seq..seq + 1).collect();
        Client { id: self.bench.join(3, None, &ranges), reading: None, prefetched: BTreeSet::new(), holding }
    }

    fn receive(&mut self, client: &mut Client) {
        let Some(picks) = client.reading.take() else { return client.reading = self.bench.pick(client.id) };
        for seq in self.bench.send(client.id, picks).into_iter().flat_map(|(seqs, _)| seqs) {
            assert!(self.matching.contains(&seq), "{seq} does not match");
            assert!(!self.acked.contains(&seq), "{seq} came after its ACK");
            client.prefetched.insert(seq);
        }
    }

    fn act(&mut self, client: &mut Client) {
        let (id, held) = (client.id, self.rng.choice(&client.holding).copied());
        match (self.rng.u8(..16), held) {
            (0..5, _) => self.receive(client),
            (5..8, _) => {
                if let Some(seq) = client.prefetched.pop_first() {
                    client.holding.insert(seq);
                    self.bench.take(id, seq..seq + 1);
                }
            }
            (8 | 9, Some(seq)) => {
                self.acked.extend(client.holding.take(&seq));
                self.bench.ack(id, seq..seq + 1);
            }
            (10, Some(seq)) => {
                client.holding.remove(&seq);
                self.bench.nak(id, seq, None);
            }
            (11, _) => {
                client.prefetched.clear();
                self.bench.rewind(id);
            }
            (12, _) => {
                let resumes = self.rng.bool();
                self.bench.leave(id, !resumes && self.rng.bool());
                *client = self.connect(if resumes { client.holding.clone() } else { BTreeSet::new() });
            }
            _ => self.bench.queue.grant(id, 2, 100),
        }
    }

    fn disturb(&mut self) {
        let any = self.rng.choice(&self.matching).map(|&seq| one(seq..seq + 1)).unwrap_or_default();
        match self.rng.u8(..8) {
            0..3 => {
                let subjects = [(); 3].map(|()| if self.rng.bool() { "a" } else { "b" });
                let seqs = (self.bench.topic.last_seq() + 1..).zip(subjects);
                self.matching.extend(seqs.filter(|(_, subject)| *subject == "a").map(|(seq, _)| seq));
                self.bench.publish(&subjects);
            }
            3 => self.bench.wait(SECOND * self.rng.u32(..20)),
            4 => self.bench.lagging = Some(self.bench.lagging.take().unwrap_or_default()),
            5 => self.bench.catch_up(),
            6 => {
                self.bench.catch_up();
                self.bench.apply(Command::Nak { name: name(), seqs: any, delay: None });
            }
            _ => {
                let unacked = any.into_iter().filter(|seqs| !self.acked.contains(&seqs.start)).collect();
                self.bench.apply(Command::RetryDead { name: name(), seqs: Some(unacked) });
            }
        }
    }
}

#[test]
fn every_matching_event_ends_acknowledged_or_dead_and_none_comes_after_its_ack() {
    let filter = SubscriptionSetting::Subjects(vec!["a".parse().unwrap()]);
    let settings = [filter, SubscriptionSetting::Shared(true), SubscriptionSetting::MaxDeliveries(Some(3))];
    for seed in 0..200 {
        println!("seed {seed}");
        let (bench, rng) = (Bench::new(0, &settings), Rng::with_seed(seed));
        let mut trial = Trial { bench, rng, matching: BTreeSet::new(), acked: BTreeSet::new() };
        let mut clients = [(); 3].map(|()| trial.connect(BTreeSet::new()));
        for _ in 0..600 {
            match clients.get_mut(trial.rng.usize(..4)) {
                Some(client) => trial.act(client),
                None => trial.disturb(),
            }
        }

        let Trial { mut bench, matching, mut acked, .. } = trial;
        clients.iter().for_each(|client| bench.leave(client.id, false));
        let last = bench.join(u32::MAX, None, &[]);
        bench.wait(100 * SECOND);
        for (seqs, attempt) in bench.drain(last) {
            assert!(attempt <= 3);
            assert!(seqs.clone().all(|seq| acked.insert(seq)));
            bench.ack(last, seqs);
        }
        acked.extend(bench.topic.subscription(&name()).unwrap().dead_in(0..u64::MAX).flatten());
        assert_eq!(acked, matching);
        assert_eq!(bench.info().floor, bench.topic.last_seq());
    }
}
