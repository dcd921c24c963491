//! The client's own limits, each with its reason. Those of the protocol are in its crate.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// Trying again

/// How long to keep trying by default. It outlasts an election and a restart.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The shortest pause between tries, after a first retry that is immediate.
pub const MIN_BACKOFF: Duration = Duration::from_millis(10);
/// The longest pause between tries, and so the longest that a recovered cluster goes unnoticed.
pub const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The most that one wait is charged to a timeout. Anything longer was this process standing still.
pub const PATIENCE_STEP: Duration = Duration::from_millis(500);
/// A session that lasted this long ended the outage before it.
pub const STABLE_SESSION: Duration = Duration::from_secs(1);
/// How often a bundle change or a drain is looked at.
pub const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

// Connections

/// How long connecting and greeting may take: three round trips of a very slow link.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long advertised addresses wait for the given ones, which may be tunnels to the same places.
pub const GIVEN_HEAD_START: Duration = Duration::from_secs(1);
/// Silence that ends a connection, besides four round trips. Two pings go unanswered in it.
pub const SILENCE: Duration = Duration::from_millis(2500);
/// Pings over which the least round trip counts, so that one slow answer moves nothing.
pub const ROUND_TRIP_SAMPLES: usize = 4;
/// Traffic between two pings beyond which a ping measures our own queues, not the distance.
pub const BUSY_BYTES: usize = 256 * KIB;
/// Room for one read from the socket.
pub const READ_BYTES: usize = 64 * KIB;
/// Unsent bytes in the kernel. With few, a write that proceeds shows that the other end is alive.
#[cfg(target_os = "linux")]
pub const SOCKET_UNSENT_BYTES: u32 = 128 * KIB as u32;
/// Responses that wait for one channel's task. Credit keeps an honest repository below it.
pub const INBOX_RESPONSES: usize = 2 * MAX_PREFETCH_EVENTS as usize;

// Steering

/// Round trips this close, plus a quarter, count as equal. It is the noise of a busy machine.
pub const NEAR_MARGIN: Duration = Duration::from_millis(2);
/// A session moves to save this much, plus a third. The distance to `NEAR_MARGIN` prevents flapping.
pub const MOVE_MARGIN: Duration = Duration::from_millis(5);
/// How often a running session compares its repository with the others.
pub const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Looks in a row that must agree before a session moves.
pub const LOOKS_BEFORE_MOVING: u32 = 3;
/// How long a choice waits for a member that is being dialled, besides three round trips.
pub const DIAL_GRACE: Duration = Duration::from_millis(10);
/// The same, when the alternative is a proxy or a repository that has just failed.
pub const FALLBACK_GRACE: Duration = Duration::from_millis(50);
/// How long a repository that could not serve is avoided. It doubles with each relapse.
pub const MIN_AVOIDANCE: Duration = Duration::from_secs(5);
/// The longest avoidance, after which a healed repository is used again.
pub const MAX_AVOIDANCE: Duration = Duration::from_secs(300);
/// The age at which a running session asks for the route again.
pub const ROUTE_AGE: Duration = Duration::from_secs(10);
/// The same after a failure. Many sessions that fail together ask once.
pub const ROUTE_AGE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// The backlog from which a subscriber prefers a replay member.
pub const LONG_RECOVERY_EVENTS: u64 = 100_000;

// Publishing

/// Unconfirmed bytes of one publisher. It covers a repository's window, and a batch being filled.
pub const PUBLISHER_BYTES: usize = 8 * MIB;
/// What a batch costs besides its bytes. It bounds the number of tiny ones.
pub const BATCH_OVERHEAD_BYTES: usize = 256;
/// With this many batches in flight, one that is not full goes on gathering.
pub const EAGER_BATCHES: usize = 3;
/// How long a publisher with nothing to send keeps its session, which keeps the topic loaded.
pub const PUBLISHER_IDLE: Duration = Duration::from_secs(30);
/// How long a publisher whose events are all answered waits for the answer to its `Close`.
pub const CLOSE_WAIT: Duration = Duration::from_secs(2);
/// Topics that `Client::publish` keeps a publisher for.
pub const CACHED_TOPICS: usize = 4096;

// Receiving

/// Events that a reader or an exclusive subscriber fetches ahead: two of the largest batches.
pub const PREFETCH_EVENTS: u32 = 32_768;
/// What a shared subscriber begins with. What it has fetched, no other worker can take at once.
pub const SHARED_PREFETCH_EVENTS: u32 = 32;
/// The most that a fast one's window grows to, which makes a round trip a small cost per event.
pub const MAX_SHARED_PREFETCH_EVENTS: u32 = 8192;
/// The work that it aims to fetch ahead. A repository recalls what has waited 2.5 times as long.
pub const SHARED_PREFETCH_TIME: Duration = Duration::from_millis(100);
/// Bytes fetched ahead. It fills a gigabit link with a round trip of 30 ms.
pub const PREFETCH_BYTES: u32 = 8 * MIB as u32;
/// The most events that a program may ask to have fetched ahead.
pub const MAX_PREFETCH_EVENTS: u32 = 1 << 20;
/// With this many `Settle`s unanswered, further ACKs gather unless something waits for them.
pub const EAGER_SETTLES: usize = 2;
/// Ranges that a subscriber notes before it merges them, while it cannot send them.
pub const NOTED_RANGES: usize = 4096;
/// Unacknowledged events whose hashes a signing subscriber keeps for `ack_through`: 64 MiB.
pub const HELD_HASHES: u64 = 1 << 21;
/// Looks, within one ACK deadline, at an event that is reported as taken but not handed out.
pub const STAGED_CHECKS: u32 = 3;
/// Such an event's deadline starts again if more than one part in this many has passed.
pub const STAGED_SLACK: u32 = 100;
/// How far a paced stream may fall behind and still catch up. Beyond it, a burst would be worse.
pub const MAX_PACE_LAG: Duration = Duration::from_secs(1);
/// The longest wait for one paced event, which keeps timers within range.
pub const MAX_PACE_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How often a follower of a trail asks for new records.
pub(crate) const TRAIL_FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
