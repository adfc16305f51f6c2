//! The life of a call: described by a [`Call`], checked and reserved, perhaps [`Waiting`], then running as an [`Entry`].

mod admit;
mod entry;
mod exit;
mod guard;
mod info;
mod quota;
mod record;
mod refuse;
mod waiting;

use std::{
    fmt,
    mem::{self, ManuallyDrop},
    time::Duration,
};

pub(crate) use self::record::{Pooled, Record};
pub use self::{
    entry::{Entry, Scope},
    guard::{Guarded, RunError},
    info::CallInfo,
    waiting::{Admission, Waiting},
};
use crate::{
    Blocked, GatewayRequest, Resource,
    base::{Arg, Origin, Outcome},
};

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
    record: Pooled,
    entrance: Option<&'a str>,
    /// The argument of a call that has just one, if that owns no memory. Most do, and so need no list.
    only_arg: ManuallyDrop<Option<Arg<'a>>>,
    /// The arguments otherwise.
    args: Vec<Arg<'a>>,
    also: &'a [&'a Resource],
    request: Option<&'a dyn GatewayRequest>,
}

/// The part of a call that is needed only while it is checked.
struct Details<'a> {
    entrance: Option<&'a str>,
    args: &'a [Arg<'a>],
    also: &'a [&'a Resource],
    request: Option<&'a dyn GatewayRequest>,
}

// A method that may panic takes `self` apart first, and forgets a list that owns nothing. The compiler then keeps the call
// in registers, where it would otherwise copy it at each step, and stall on reading what it had just written.
impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(record: Pooled) -> Self {
        Self { record, entrance: None, only_arg: ManuallyDrop::new(None), args: Vec::new(), also: &[], request: None }
    }

    /// Names the caller. An empty name is no origin.
    #[inline(always)]
    pub fn origin(self, origin: impl Into<Origin>) -> Self {
        self.set(|record| {
            record.own_origin = true;
            if record.origin.insert(origin.into()).is_empty() {
                record.origin = None;
            }
        })
    }

    /// Marks a caller who should have an origin and has none. `other` rules limit all such callers as one.
    #[inline(always)]
    pub fn anonymous(self) -> Self {
        self.set(|record| (record.origin, record.own_origin) = (Some(Origin::anonymous()), true))
    }

    /// Names the entrance, which chain rules match.
    #[inline(always)]
    pub fn entrance(mut self, name: &'a str) -> Self {
        self.entrance = Some(name);
        self
    }

    /// Makes the resource itself the entrance, as a route is for the calls that its handler makes.
    #[inline(always)]
    pub fn own_entrance(mut self) -> Self {
        self.entrance = None;
        self.set(|record| record.own_entrance = true)
    }

    /// Adds the next argument, for param flow rules.
    #[inline(always)]
    pub fn arg(mut self, arg: impl Into<Arg<'a>>) -> Self {
        let arg = arg.into();
        if arg.owns_memory() || self.only_arg.is_some() || self.args.capacity() > 0 {
            return self.args([arg]);
        }
        self.only_arg = ManuallyDrop::new(Some(arg));
        self
    }

    /// Adds each of `args` as an argument.
    #[inline(always)]
    pub fn args(self, args: impl IntoIterator<Item: Into<Arg<'a>>>) -> Self {
        let Self { mut record, entrance, only_arg, args: mut list, also, request } = self;
        if list.capacity() == 0 {
            // An earlier call has left room.
            list = mem::take(&mut record.args);
            list.extend(ManuallyDrop::into_inner(only_arg));
        }
        list.extend(args.into_iter().map(Into::into));
        Self { record, entrance, only_arg: ManuallyDrop::new(None), args: list, also, request }
    }

    /// Makes the call a batch that uses `count` of each limit's quota. The default is 1.
    #[inline(always)]
    pub fn count(self, count: u32) -> Self {
        self.set(|record| record.units = count)
    }

    /// Gives the call priority: over a QPS limit it may wait for the next bucket, and under overload it is shed last.
    #[inline(always)]
    pub fn prioritized(self) -> Self {
        self.set(|record| record.prioritized = true)
    }

    /// Marks the call as coming into the process, which puts it under system rules.
    #[inline(always)]
    pub fn inbound(self) -> Self {
        self.set(|record| record.inbound = true)
    }

    /// Enters further resources of the same `Sentinel` with this one: all of them, or none.
    ///
    /// Only the rules that name them apply there. System rules, patterns, the default breaker, and the application's
    /// slots and listeners meet the call once, under its own name.
    ///
    /// ```
    /// # use tower_sentinel_core::{Rules, Sentinel, rules::FlowRule};
    /// # let sentinel = Sentinel::new();
    /// sentinel.load_rules(Rules::new().with(FlowRule::qps("exports", 0)))?;
    /// let (report, exports) = (sentinel.resource("report"), sentinel.resource("exports"));
    /// assert_eq!(report.call().also(&[&exports]).try_enter().unwrap_err().resource(), "exports");
    /// # Ok::<(), tower_sentinel_core::rules::RuleError>(())
    /// ```
    #[inline(always)]
    pub fn also(mut self, resources: &'a [&'a Resource]) -> Self {
        self.also = resources;
        self
    }

    /// Supplies the request from which gateway rules take their keys.
    #[inline(always)]
    pub fn request(mut self, request: &'a dyn GatewayRequest) -> Self {
        self.request = Some(request);
        self
    }

    /// Enters if that takes no wait. Otherwise the call is refused, and consumes nothing.
    ///
    /// Under a rule in cluster mode, a replica that holds no quota admits such calls on credit, up to its share of the limit.
    #[inline(always)]
    pub fn try_enter(self) -> Result<Entry, Blocked> {
        match self.decide(false) {
            Admission::Admitted(entry) => Ok(entry),
            Admission::Blocked(blocked) => Err(blocked),
            Admission::Waiting(_) => unreachable!("no step makes a call wait that cannot"),
        }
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
        match self.admit() {
            Admission::Admitted(entry) => Ok(entry),
            Admission::Blocked(blocked) => Err(blocked),
            Admission::Waiting(waiting) => waiting.block(),
        }
    }

    /// Checks the call now, and leaves any wait to the caller. This is what adapters build on.
    #[inline(always)]
    pub fn admit(self) -> Admission {
        self.decide(true)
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

    #[inline(always)]
    fn set(self, change: impl FnOnce(&mut Record)) -> Self {
        let Self { mut record, entrance, only_arg, args, also, request } = self;
        if args.capacity() > 0 {
            change(&mut record);
            return Self { record, entrance, only_arg, args, also, request };
        }
        mem::forget(args);
        change(&mut record);
        Self { record, entrance, only_arg, args: Vec::new(), also, request }
    }

    #[inline(always)]
    fn decide(self, can_wait: bool) -> Admission {
        let Self { record, entrance, only_arg, args, also, request } = self;
        if args.capacity() > 0 {
            return decide_with_list(record, Details { entrance, args: &[], also, request }, args, can_wait);
        }
        mem::forget(args);
        admit::decide(record, &Details { entrance, args: only_arg.as_slice(), also, request }, can_wait)
    }
}

#[inline(never)]
fn decide_with_list(record: Pooled, details: Details<'_>, mut args: Vec<Arg<'_>>, can_wait: bool) -> Admission {
    let mut admission = admit::decide(record, &Details { args: &args, ..details }, can_wait);
    if let Admission::Admitted(Entry(record)) | Admission::Blocked(Blocked(record)) = &mut admission {
        args.clear();
        // Collecting in place keeps the allocation, and ends the borrow.
        record.args = args.into_iter().map(|_| Arg::missing()).collect();
    }
    admission
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.record.lane().node.name).finish_non_exhaustive()
    }
}
