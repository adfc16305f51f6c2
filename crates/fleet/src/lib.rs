//! What the replicas of a fleet tell each other, so that any one's console can show and steer them all.
//!
//! Each replica publishes a bounded [`Summary`] once a second, and obeys the fleet's [`Order`]s. Both go through a
//! [`Store`], which `tower-sentinel-redis` provides. Applications need none of this crate's items.

mod order;
mod replica;
mod summarize;
mod summary;
mod view;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use tower_sentinel_core::{Sentinel, cluster::ServiceError};

pub use self::{
    order::{Action, BreakerKey, Order},
    replica::join,
    summarize::whole_seconds,
    summary::{Branch, Breaker, Counts, Detail, Endpoint, HotKey, ResourceSummary, Stats, Summary},
    view::{Replica, View},
};

/// Where a fleet keeps its summaries and orders.
pub trait Store: Send + Sync + 'static {
    /// Replaces the summary of `replica`, and gives what the fleet asks of it.
    fn publish<'a>(&'a self, replica: &'a str, summary: &'a [u8]) -> BoxFuture<'a, Result<Requests, ServiceError>>;

    /// The last summary of each replica with its age, and what the fleet asks of them.
    fn read(&self) -> BoxFuture<'_, Result<(Vec<Published>, Requests), ServiceError>>;

    /// Keeps `order` in place of the last one about `subject`. One that does not `stand` may be dropped after a day.
    fn order<'a>(&'a self, subject: &'a str, order: &'a str, stands: bool) -> BoxFuture<'a, Result<(), ServiceError>>;

    /// Asks for the details of `topic` for the next minute.
    fn watch<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<(), ServiceError>>;
}

/// A replica's summary, as it was published this long ago.
pub type Published = (Duration, Vec<u8>);

/// What a fleet asks of its replicas.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// The last order about each subject.
    pub orders: Vec<String>,
    /// The resources whose details someone is looking at, and perhaps [`TREE`].
    pub watched: Vec<String>,
}

/// The topic of the call tree. No resource that a rule can name is blank.
pub const TREE: &str = " ";

/// The fleet that a `Sentinel` has joined.
#[derive(Clone)]
pub struct Fleet {
    store: Arc<dyn Store>,
    replica: String,
}

#[derive(Default)]
struct Membership(OnceLock<Fleet>);

impl Fleet {
    /// The fleet of `sentinel`, if it has [joined](join) one.
    pub fn of(sentinel: &Sentinel) -> Option<Self> {
        sentinel.extension::<Membership>().0.get().cloned()
    }

    /// Reads the summaries. Adding them up takes a while for a large fleet, so that is left to the function it gives.
    pub async fn read(&self) -> Result<impl FnOnce() -> View + Send + use<>, ServiceError> {
        let ((summaries, requests), own) = (self.store.read().await?, self.replica.clone());
        Ok(move || View::new(&summaries, &requests, &own))
    }

    /// Has every other replica obey `order`, and those that start later too.
    pub async fn order(&self, order: &Order) -> Result<(), ServiceError> {
        self.store.order(&order.subject(), &order.issue(&self.replica), order.stands()).await
    }

    /// Has the replicas publish the details of `topic`: a resource's name, or [`TREE`].
    pub async fn watch(&self, topic: &str) -> Result<(), ServiceError> {
        self.store.watch(topic).await
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("replica", &self.replica).finish_non_exhaustive()
    }
}

/// A short name for `text` that is the same in every process.
pub fn digest(text: &str) -> String {
    format!("{:016x}", siphasher::sip::SipHasher13::new().hash(text.as_bytes()))
}
