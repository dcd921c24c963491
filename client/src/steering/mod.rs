//! Steering: finding the repository for a call or a session.
//!
//! There is one [`Steering`] for each topic handle, and one with no members for the cluster's own
//! calls. It feeds the pool's round trips and the topic's route to the policy. A stale route is
//! harmless, because a repository outside the bundle passes the session on.

mod policy;
mod tries;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use restante_protocol::call::{ClusterCall, Reply, RouteMember};
use restante_protocol::wire::{Request, Response, TopicRef};
use tokio::time::{Instant, sleep, timeout};

pub(crate) use policy::Purpose;
use policy::{Avoidance, Candidate, Lookout, Standing};
pub(crate) use tries::Tries;

use crate::Name;
use crate::limits::{
    DIAL_GRACE, DIAL_TIMEOUT, FALLBACK_GRACE, LOOK_INTERVAL, MIN_BACKOFF, ROUTE_AGE, ROUTE_AGE_AFTER_FAILURE,
};
use crate::net::{Channel, Connection, Pool};
use crate::retry::Backoff;

/// How far away a repository is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoundTrip {
    /// Its name.
    pub repository: Name,
    /// The address that this client uses for it.
    pub address: String,
    /// The least of the last few pings, or `None` if it does not answer.
    pub time: Option<Duration>,
    /// Whether a new subscriber would be steered by it.
    pub chosen: bool,
}

pub(crate) struct Steering {
    pub pool: Arc<Pool>,
    topic: Option<TopicRef>,
    state: Mutex<State>,
}

struct State {
    members: Vec<RouteMember>,
    asked: Instant,
    avoided: BTreeMap<Name, Avoidance>,
}

impl Steering {
    pub fn new(pool: Arc<Pool>, topic: Option<TopicRef>, members: Vec<RouteMember>) -> Arc<Self> {
        let state = State { members: Vec::new(), asked: Instant::now(), avoided: BTreeMap::new() };
        let steering = Arc::new(Self { pool, topic, state: Mutex::new(state) });
        steering.follow(members);
        steering
    }

    fn follow(&self, members: Vec<RouteMember>) {
        members.iter().for_each(|member| self.pool.advertise(&member.name, &member.address));
        self.state.lock().members = members;
    }

    /// Waits for a connection to use. A member that is being dialled gets as long as it would
    /// need if it were as near as the best so far.
    async fn pick(&self, purpose: Purpose) -> Arc<Connection> {
        let (mut dials, mut backoff) = (self.pool.dials(), Backoff::default());
        loop {
            let candidates = self.survey(purpose);
            let wait = match policy::choose(&candidates) {
                None => backoff.pause(Instant::now(), self.pool.jitter()).max(MIN_BACKOFF),
                Some(choice) => match (self.grace(choice), self.pool.reach(&choice.name)) {
                    (Duration::ZERO, Some(connection)) => return connection,
                    (grace, _) => grace,
                },
            };
            let _ = timeout(wait, dials.changed()).await;
        }
    }

    fn grace(&self, choice: &Candidate) -> Duration {
        let grace = match choice.standing {
            _ if self.pool.via.is_some() => return Duration::ZERO,
            Standing::Proxy if self.topic.is_none() => return Duration::ZERO,
            Standing::Member => DIAL_GRACE,
            _ => FALLBACK_GRACE,
        };
        let Some(since) = self.pool.newest_dial() else { return Duration::ZERO };
        (grace + 3 * choice.round_trip).saturating_sub(since.elapsed())
    }

    /// The repositories that could be used now. Those that should be among them get dialled.
    fn survey(&self, purpose: Purpose) -> Vec<Candidate> {
        let (state, now) = (self.state.lock(), Instant::now());
        let candidate = |connection: Arc<Connection>| {
            let mut candidate = state.judge(&connection, purpose);
            let avoided = state.avoided.get(&candidate.name).and_then(|avoidance| avoidance.standing(now));
            candidate.standing = avoided.unwrap_or(candidate.standing);
            candidate
        };
        if let Some(via) = &self.pool.via {
            return self.pool.reach(via).map(candidate).into_iter().collect();
        }
        for member in &state.members {
            self.pool.reach(&member.name);
        }
        let candidates: Vec<_> = self.pool.live().into_iter().map(candidate).collect();
        if candidates.iter().all(|candidate| candidate.standing > Standing::Proxy) {
            self.pool.reach_all();
        }
        candidates
    }

    /// Whether a session on `current` would be better off elsewhere right now.
    pub fn has_better(&self, purpose: Purpose, current: &Connection) -> bool {
        let current = self.state.lock().judge(current, purpose);
        policy::choose(&self.survey(purpose))
            .is_some_and(|choice| policy::is_clearly_better(choice, &current))
    }

    /// Waits until a session on `current` should move.
    pub async fn time_to_move(self: Arc<Self>, purpose: Purpose, current: Arc<Connection>) {
        if self.pool.via.is_some() {
            return std::future::pending().await;
        }
        let mut lookout = Lookout::default();
        loop {
            sleep(LOOK_INTERVAL).await;
            self.refresh(ROUTE_AGE);
            let current = self.state.lock().judge(&current, purpose);
            if lookout.says_move(&current, &self.survey(purpose)) {
                return;
            }
        }
    }

    fn served(&self, repository: &Name) {
        self.state.lock().avoided.remove(repository);
    }

    fn failed(self: &Arc<Self>, repository: &Name) {
        let mut state = self.state.lock();
        let avoidance = Avoidance::after(state.avoided.get(repository).copied(), Instant::now());
        state.avoided.insert(repository.clone(), avoidance);
        drop(state);
        self.refresh(ROUTE_AGE_AFTER_FAILURE);
    }

    /// Asks for the route in the background, if it was last asked for more than `age` ago.
    fn refresh(self: &Arc<Self>, age: Duration) {
        let mut state = self.state.lock();
        let Some(topic) = self.topic.clone().filter(|_| state.asked.elapsed() >= age) else { return };
        state.asked = Instant::now();
        let steering = self.clone();
        tokio::spawn(timeout(DIAL_TIMEOUT, async move {
            let locate = Request::Cluster(ClusterCall::Locate { topic });
            if let Ok(mut channel) = Channel::open(steering.pick(Purpose::Follow).await, &locate)
                && let Ok(Response::Reply(Reply::Route(route))) = channel.receive().await
            {
                steering.follow(route.members);
            }
        }));
    }

    /// The topic's members or, for the cluster, every repository, once each has had its chance.
    pub async fn round_trips(&self) -> Vec<RoundTrip> {
        let mut dials = self.pool.dials();
        let measure = async {
            // The second pass dials what the first held back, or only learned of.
            for _ in 0..2 {
                self.pool.reach_all();
                let began = Instant::now();
                while self.pool.is_dialling_since(began) {
                    let _ = dials.changed().await;
                }
            }
        };
        let _ = timeout(self.pool.timeout.min(DIAL_TIMEOUT), measure).await;

        let chosen = policy::choose(&self.survey(Purpose::Follow)).map(|choice| choice.name.clone());
        let state = self.state.lock();
        let describe = |(repository, address): (Name, String)| RoundTrip {
            time: self.pool.reach(&repository).map(|connection| connection.round_trip()),
            chosen: chosen.as_ref() == Some(&repository),
            repository,
            address,
        };
        let mut all: Vec<_> = self.pool.repositories().into_iter().map(describe).collect();
        all.retain(|row| self.topic.is_none() || row.chosen || state.member(&row.repository).is_some());
        all
    }
}

impl State {
    fn member(&self, repository: &Name) -> Option<&RouteMember> {
        self.members.iter().find(|member| member.name == *repository)
    }

    /// What a repository is worth, whatever its failures.
    fn judge(&self, connection: &Connection, purpose: Purpose) -> Candidate {
        let member = self.member(&connection.repository);
        Candidate {
            name: connection.repository.clone(),
            round_trip: connection.round_trip(),
            standing: match member {
                Some(member) if member.up => Standing::Member,
                Some(_) => Standing::Doubted,
                None => Standing::Proxy,
            },
            preferred: member.is_some_and(|member| purpose.prefers(member.role, member.leader)),
        }
    }
}
