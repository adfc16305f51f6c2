//! Outlier ejection: taking the endpoints of a service that fail out of use, until a probe shows them mended.
//!
//! `GuardLayer::endpoint` fits this to `tower::balance`, and `ReqwestGuard::base_urls` to reqwest. By hand:
//!
//! ```
//! use tower_sentinel_core::{Sentinel, outlier::Endpoints};
//!
//! let search = Sentinel::new().resource("search");
//! let pool = Endpoints::new(&search);
//! let _hosts = ["10.0.0.1", "10.0.0.2"].map(|host| pool.add(host));
//!
//! for _ in 0..1000 {
//!     let mut entry = search.try_enter()?;
//!     let host = pool.choose(&mut entry).expect("the pool has endpoints");
//!     if &*host == "10.0.0.2" {
//!         entry.fail();
//!     }
//! }
//! assert_eq!(search.stats().total.errors, 5);
//! assert!(search.endpoints()[1].is_ejected);
//! # Ok::<(), tower_sentinel_core::Blocked>(())
//! ```

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future};

use super::{Entry, Resource};
pub use crate::slots::{Ejection, EndpointStatus};
use crate::{
    base::{Key, Sleep},
    slots::{Changed, Pool, Readiness},
};

/// The endpoints of one service, each with a breaker. Clones share them.
#[derive(Clone)]
pub struct Endpoints(Arc<Pool>);

impl Endpoints {
    /// An empty pool with the default [`Ejection`]. The metrics and the console show it under `resource`.
    pub fn new(resource: &Resource) -> Self {
        Self::with(resource, Ejection::default())
    }

    /// An empty pool whose endpoints are ejected as `ejection` says.
    pub fn with(resource: &Resource, ejection: Ejection) -> Self {
        let pool = Pool::new(resource.name(), ejection, resource.sentinel.clock().clone());
        resource.sentinel.engine.add_pool(&pool);
        Self(pool)
    }

    /// Adds the endpoint `name` for as long as any handle of it lives. If it is there already, it keeps its state.
    pub fn add(&self, name: &str) -> Endpoint {
        let key = self.0.join(name);
        Endpoint { member: Arc::new(Member { pool: self.0.clone(), key, name: name.into() }), waiting: None }
    }

    /// Chooses the endpoint that is to serve `entry`, and returns its name. The entry's outcome is then counted for it.
    ///
    /// It is the less busy of two that are in service. If all are ejected, all are used. An empty pool gives `None`.
    pub fn choose(&self, entry: &mut Entry) -> Option<Arc<str>> {
        entry.0.send_to(&self.0, None)
    }
}

/// A handle of one endpoint, for a balancer that makes its own choice. The last one to be dropped removes it from its pool.
#[must_use = "the endpoint leaves its pool when this is dropped"]
pub struct Endpoint {
    member: Arc<Member>,
    waiting: Option<Box<future::Select<Sleep, Changed>>>,
}

struct Member {
    pool: Arc<Pool>,
    key: Key,
    name: Box<str>,
}

impl Endpoint {
    /// The endpoint's name.
    pub fn name(&self) -> &str {
        &self.member.name
    }

    /// Is ready while the endpoint is in service, when it is due for a probe, and while all are ejected.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Member { pool, key, .. } = &*self.member;
        loop {
            if let Some(waiting) = &mut self.waiting {
                let _ = ready!(waiting.poll_unpin(cx));
                self.waiting = None;
            }
            let Readiness::Ejected(until, changed) = pool.readiness(*key) else { return Poll::Ready(()) };
            self.waiting = Some(Box::new(future::select(pool.clock.sleep_until(until), changed)));
        }
    }

    /// Says that this endpoint serves `entry`, whose outcome is then counted for it.
    pub fn serve(&self, entry: &mut Entry) {
        entry.0.send_to(&self.member.pool, Some(self.member.key));
    }
}

impl Clone for Endpoint {
    fn clone(&self) -> Self {
        Self { member: self.member.clone(), waiting: None }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.pool.leave(self.key);
    }
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoints").field("resource", &self.0.resource()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.name()).finish()
    }
}
