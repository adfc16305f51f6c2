//! The life of a call: described by a [`Call`], checked and reserved, perhaps [`Waiting`], then running as an [`Entry`].

mod admit;
mod entry;
mod guard;
mod info;
mod waiting;

use std::{fmt, sync::Arc, time::Duration};

use smallvec::SmallVec;

pub use self::{
    entry::Entry,
    guard::{Guarded, RunError},
    info::{CallInfo, Exit, Outcome},
    waiting::{Admission, Waiting},
};
use crate::{Arg, Blocked, GatewayRequest, Origin, Resource, engine::Lane};

/// The description of one call of a resource. Start it with [`Resource::call`].
///
/// Unless it says otherwise, a call has the entrance and origin of the enclosing [`Context`](crate::Context).
///
/// ```
/// # let sentinel = tower_sentinel_core::Sentinel::new();
/// let orders = sentinel.resource("orders");
/// let entry = orders.call().origin("web").arg("u1").count(2).try_enter()?;
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
#[must_use = "a call does nothing until it is entered"]
pub struct Call<'a> {
    lane: Arc<Lane>,
    units: u32,
    inbound: bool,
    prioritized: bool,
    details: Details<'a>,
}

#[derive(Default)]
struct Details<'a> {
    /// `Some(None)` is no origin, whatever the context's.
    origin: Option<Option<Origin>>,
    entrance: Entrance<'a>,
    args: SmallVec<[Arg<'a>; 2]>,
    also: &'a [&'a Resource],
    request: Option<&'a dyn GatewayRequest>,
}

#[derive(Clone, Copy, Default)]
enum Entrance<'a> {
    #[default]
    Inherited,
    Own,
    Named(&'a str),
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(lane: Arc<Lane>) -> Self {
        Self { lane, units: 1, inbound: false, prioritized: false, details: Details::default() }
    }

    /// Names the caller. An empty name is no origin.
    #[inline]
    pub fn origin(mut self, origin: impl Into<Origin>) -> Self {
        self.details.origin = Some(Some(origin.into()).filter(|origin| origin.named().is_some()));
        self
    }

    /// Marks a caller who should have an origin and has none. `other` rules limit all such callers as one.
    pub fn anonymous(mut self) -> Self {
        self.details.origin = Some(Some(Origin::anonymous()));
        self
    }

    /// Names the entrance, which chain rules match.
    #[inline]
    pub fn entrance(mut self, name: &'a str) -> Self {
        self.details.entrance = Entrance::Named(name);
        self
    }

    /// Makes the resource itself the entrance, as a route is for the calls that its handler makes.
    #[inline]
    pub fn own_entrance(mut self) -> Self {
        self.details.entrance = Entrance::Own;
        self
    }

    /// Adds the next argument, for param flow rules.
    #[inline]
    pub fn arg(mut self, arg: impl Into<Arg<'a>>) -> Self {
        self.details.args.push(arg.into());
        self
    }

    /// Adds each of `args` as an argument.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<Arg<'a>>>) -> Self {
        self.details.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Makes the call a batch that uses `count` of each limit's quota. The default is 1.
    #[inline]
    pub fn count(mut self, count: u32) -> Self {
        self.units = count;
        self
    }

    /// Gives the call priority: over a QPS limit it may wait for the next bucket, and under overload it is shed last.
    #[inline]
    pub fn prioritized(mut self) -> Self {
        self.prioritized = true;
        self
    }

    /// Marks the call as coming into the process, which puts it under system rules.
    #[inline]
    pub fn inbound(mut self) -> Self {
        self.inbound = true;
        self
    }

    /// Enters further resources of the same `Sentinel` with this one: all of them, or none.
    ///
    /// Only the rules that name them apply there. System rules, patterns, the default breaker, and the application's
    /// slots and listeners meet the call once, under its own name.
    #[inline]
    pub fn also(mut self, resources: &'a [&'a Resource]) -> Self {
        self.details.also = resources;
        self
    }

    /// Supplies the request from which gateway rules take their keys.
    #[inline]
    pub fn request(mut self, request: &'a dyn GatewayRequest) -> Self {
        self.details.request = Some(request);
        self
    }

    /// Enters if that takes no wait. Otherwise the call is refused, and consumes nothing.
    #[inline]
    pub fn try_enter(self) -> Result<Entry, Blocked> {
        self.decide(false, Ok, Err, |_| unreachable!("no step makes a call wait that cannot"))
    }

    /// Enters, after any wait that the rules give the call. A call that is dropped while it waits consumes nothing.
    pub async fn enter(self) -> Result<Entry, Blocked> {
        match self.admit() {
            Admission::Admitted(entry) => Ok(entry),
            Admission::Blocked(blocked) => Err(blocked),
            Admission::Waiting(waiting) => waiting.await,
        }
    }

    /// Like [`enter`](Self::enter), but waits by blocking the thread. Do not call it from async code.
    pub fn enter_blocking(self) -> Result<Entry, Blocked> {
        self.decide(true, Ok, Err, Waiting::block)
    }

    /// Checks the call now, and leaves any wait to the caller. This is what adapters build on.
    #[inline]
    pub fn admit(self) -> Admission {
        self.decide(true, Admission::Admitted, Admission::Blocked, Admission::Waiting)
    }

    /// Enters, and runs `future` in the call's context. An `Err` is a failure, and dropping this is a cancellation.
    pub async fn run<T, E>(self, future: impl Future<Output = Result<T, E>>) -> Result<T, RunError<E>> {
        self.enter().await?.guard(future, Outcome::of).await.map_err(RunError::Inner)
    }

    /// Like [`run`](Self::run), but drops `future` and counts a failure if it takes longer than `timeout`.
    pub async fn run_with_timeout<T, E>(
        self,
        timeout: Duration,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, RunError<E>> {
        let entry = self.enter().await?;
        let future = entry.clock().timeout(timeout, future);
        let outcome = |result: &Result<_, _>| result.as_ref().map_or(Outcome::Failure, Outcome::of);
        entry.guard(future, outcome).await?.map_err(RunError::Inner)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.lane.node.name).finish_non_exhaustive()
    }
}
