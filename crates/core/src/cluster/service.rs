//! What the engine asks of the place where a fleet's counters live.

use std::{error::Error, sync::Arc, time::Duration};

/// Why a [`TokenService`] could not answer.
pub type ServiceError = Box<dyn Error + Send + Sync>;

/// Keeps a fleet's counters, and grants their quota. `tower_sentinel::redis` has the one for Redis.
///
/// The engine does the rest: leases, timeouts, falling back and trying again. After any error or timeout it calls
/// [`connect`](Self::connect) before anything else. See [`Sentinel::run_token_service`](crate::Sentinel::run_token_service).
pub trait TokenService: Send + Sync + 'static {
    /// An open connection, which serves many requests at once.
    type Connection: Send + Sync;

    /// The name of a rule's counter, or of the one that it keeps for `value`.
    ///
    /// Every replica must give the same name. `value` is a caller's text, of any length and content.
    fn counter(&self, rule: &str, value: Option<&str>) -> Arc<str>;

    /// Opens a connection, or gives up within a few seconds.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection, ServiceError>> + Send;

    /// Counts this replica as live for `lifetime`, and returns the number that are.
    fn heartbeat(
        &self,
        connection: &Self::Connection,
        lifetime: Duration,
    ) -> impl Future<Output = Result<u32, ServiceError>> + Send;

    /// Decides `request` in one atomic step, on the service's own clock.
    fn acquire(
        &self,
        connection: &Self::Connection,
        request: &TokenRequest,
    ) -> impl Future<Output = Result<TokenGrant, ServiceError>> + Send;
}

/// How a counter's quota comes back.
///
/// A later release may add more. A service should answer one that it does not know with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// A flow rule's window. Each bucket is a period.
    Window {
        /// The number of buckets in the interval.
        buckets: u32,
    },
    /// A param flow or gateway rule's bucket. It refills once more than an interval has passed, which starts a period.
    TokenBucket {
        /// What it holds beyond the limit.
        burst: u64,
    },
}

/// One exchange with a counter.
///
/// The refunds come first, then debts, then what waiting calls need, then the reserve, then the spare.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRequest {
    /// From [`TokenService::counter`].
    pub counter: Arc<str>,
    /// How its quota comes back.
    pub algorithm: Algorithm,
    /// What the whole fleet may use in an interval.
    pub limit: u64,
    /// The time that `limit` is per.
    pub interval: Duration,
    /// The live replicas, among which spare quota should be spread.
    pub replicas: u32,
    /// Quota that was granted and not used, each with its [period](TokenGrant::period).
    pub refunds: Vec<(u64, u64)>,
    /// What calls have taken without a grant. As much of it as does not fit is a debt, which later room must pay.
    pub on_credit: u64,
    /// Whether the replica has refused calls that more quota would have served. See [`TokenGrant::contended`].
    pub starved: bool,
    /// What to set aside for calls that find no lease, if anything.
    pub reserve: Option<ReserveRequest>,
    /// The smallest grant that is of use.
    pub least: u64,
    /// What waiting calls need. As much of it as there is room for is granted.
    pub need: u64,
    /// What later calls may need. The service grants a fair part of it.
    pub spare: u64,
    /// The longest that the replica will keep a grant before it refunds the rest.
    pub lease: Duration,
}

impl TokenRequest {
    /// A request to the same counter that changes nothing.
    pub(super) fn emptied(&self) -> Self {
        Self { refunds: Vec::new(), on_credit: 0, starved: false, reserve: None, need: 0, spare: 0, ..self.clone() }
    }
}

/// Replaces one holder's reserve: quota that is in no period, and that the service grants to nobody else.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReserveRequest {
    /// Tells the holder from the others in this process.
    pub holder: u64,
    /// What calls have taken from the old reserve. It is counted in the current period.
    pub used: u64,
    /// What they may take while this request is under way, and so must stay set aside.
    pub kept: u64,
    /// The size to bring it up to, as far as there is room.
    pub wanted: u64,
    /// If it has not been replaced by then, all of it counts as used.
    pub lifetime: Duration,
}

/// The answer to a [`TokenRequest`]. Start from the default, and set its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenGrant {
    /// The quota granted.
    pub granted: u64,
    /// Names the period in which it was counted.
    pub period: u64,
    /// The time left in that period, or the request's `lease` if that is less.
    pub valid_for: Duration,
    /// The size of the holder's reserve now, which is apart from `granted`.
    pub reserved: u64,
    /// The room that is left.
    pub left: u64,
    /// If `left` is under the request's `least`: how long until time alone makes that much room.
    pub retry_after: Duration,
    /// The same, or sooner if another replica may still refund something.
    pub recheck_after: Duration,
    /// Whether any replica was [starved](TokenRequest::starved) in the last two seconds. Quiet ones then hold no reserve.
    pub contended: bool,
}
