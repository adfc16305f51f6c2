//! What the engine asks of the place where a fleet's counters live.

use std::{error::Error, sync::Arc, time::Duration};

/// Why a [`TokenService`] could not answer.
pub type ServiceError = Box<dyn Error + Send + Sync>;

/// Keeps a fleet's counters, and grants their quota. `tower_sentinel::redis` has the one for Redis.
///
/// The engine does the rest: leases, batches, timeouts, falling back and trying again. After any error it calls
/// [`connect`](Self::connect) before anything else. See [`Sentinel::run_token_service`](crate::Sentinel::run_token_service).
pub trait TokenService: Send + Sync + 'static {
    /// An open connection, which serves many requests at once.
    type Connection: Send + Sync;

    /// The name of a rule's counter, or of the one that it keeps for `value`.
    ///
    /// Every replica must give the same name. `value` is a caller's text, of any length and content, so hash it.
    fn counter(&self, rule: &str, value: Option<&str>) -> Arc<str>;

    /// Opens a connection, or gives up within a few seconds.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, ServiceError>> + Send;

    /// Counts this replica as live for `lifetime`, which is zero when it leaves, and returns the number that are.
    fn heartbeat(
        &self,
        connection: &Self::Connection,
        lifetime: Duration,
    ) -> impl Future<Output = Result<u32, ServiceError>> + Send;

    /// How many of those replicas this process is, as when it decides for several clients. It gets their shares.
    fn stands_for(&self) -> u32 {
        1
    }

    /// Answers each request, in their order. Each is one atomic step, on the service's own clock.
    fn acquire(
        &self,
        connection: &Self::Connection,
        requests: &[TokenRequest],
    ) -> impl Future<Output = Result<Vec<TokenGrant>, ServiceError>> + Send;
}

/// How a counter counts. It has a count for each of its periods, and its room is what their sum leaves of the limit.
///
/// A later release may add more. A service should answer one that it does not know with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// A sliding window. Each bucket is a period, and they are numbered in order. The last `buckets` of them count.
    Window {
        /// The number of buckets in the interval.
        buckets: u32,
    },
    /// One period at a time, which is a month of the calendar in UTC. They are numbered in order.
    Month,
    /// A token bucket, which has one period at a time. A request finds it refilled, and starts the next period, if nothing
    /// is used or over an interval has passed. A refill cuts the count to the limit and the burst, and then takes off the
    /// limit for each interval that has passed.
    TokenBucket {
        /// What it holds beyond the limit.
        burst: u64,
    },
    /// Slots for running calls. The count is the sum of what all holders have, its period is zero, and it is valid for
    /// the interval. A holder that makes no request for that long has nothing.
    Concurrency {
        /// Tells the holder from the others in this process.
        holder: u64,
        /// What it has now, in place of what it had. What it is granted comes on top.
        held: u64,
    },
}

/// One exchange with a counter. The service applies its fields in their order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRequest {
    /// From [`TokenService::counter`].
    pub counter: Arc<str>,
    /// How it counts.
    pub algorithm: Algorithm,
    /// What the whole fleet may use in an interval.
    pub limit: u64,
    /// The time that `limit` is per.
    pub interval: Duration,
    /// The grant that this replica last heard. A store that has lost its counts may put them back from this.
    pub heard: TokenGrant,
    /// Periods, each with what to take off its count, because that was not used.
    pub refunds: Vec<(u64, u64)>,
    /// What calls have used without a grant, or if negative have not used after all, each with how long ago. It changes
    /// the count of that time's period, room or not.
    pub reports: Vec<(Duration, i64)>,
    /// The same for reports that are made again because they had no answer. A store may use it to count them once.
    pub report_id: u64,
    /// Whether to set every count to zero.
    pub reset: bool,
    /// With less room than this, nothing is granted.
    pub least: u64,
    /// What waiting calls need. As much of it is granted as there is room for.
    pub need: u64,
    /// What later calls may need. It is granted up to a quarter of the room that is then left, rounded up.
    pub spare: u64,
}

/// The answer to a [`TokenRequest`]. Start from the default, and set its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenGrant {
    /// What is granted. It is counted in the current period.
    pub granted: u64,
    /// The number of the current period.
    pub period: u64,
    /// The time left in it.
    pub valid_for: Duration,
    /// The periods that now count, each with its count, in any order.
    pub counts: Vec<(u64, u64)>,
    /// All that refunds and resets have ever taken off them. It only comes back in [`TokenRequest::heard`], where it tells
    /// those from a loss of data, and may be left at zero.
    pub refunded: u64,
}
