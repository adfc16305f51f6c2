//! The description of a call, and the ways to enter it.

use std::fmt;

use super::{Admission, Blocked, Context, Entry, Resource, Waiting};
use crate::{
    base::{Arg, Key, Origin},
    chain::{GatewayRequest, Reach},
    engine::{Args, Decision, Entrance, Input, Pooled, Refused},
};

/// The description of one call of a resource. Start it with [`Resource::call`].
///
/// Unless it says otherwise, a call has the entrance and origin of the enclosing [`Context`].
///
/// ```
/// # let sentinel = tower_sentinel_core::Sentinel::new();
/// let orders = sentinel.resource("orders");
/// let entry = orders.call().origin("web").arg("u1").count(2).try_enter()?;
/// # Ok::<(), tower_sentinel_core::Blocked>(())
/// ```
#[must_use = "a call does nothing until it is entered"]
pub struct Call<'a> {
    pub(super) state: Pooled,
    pub(super) input: Input<'a>,
    /// Whether the state's origin stands, even if it is `None`, in place of the context's.
    has_own_origin: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(state: Pooled) -> Self {
        let input =
            Input { entrance: Entrance::Inherited(Context::label), args: Args::None, request: None, receipt: None };
        Self { state, input, has_own_origin: false }
    }

    /// Names the caller. An empty name is no origin.
    #[inline]
    pub fn origin(mut self, origin: impl Into<Origin>) -> Self {
        if self.state.origin.insert(origin.into()).is_empty() {
            self.state.origin = None;
        }
        self.has_own_origin = true;
        self
    }

    /// Marks a caller who should have an origin and has none. `other` rules limit all such callers as one.
    pub fn anonymous(mut self) -> Self {
        (self.state.origin, self.has_own_origin) = (Some(Origin::anonymous()), true);
        self
    }

    /// Names the entrance, which chain rules match.
    #[inline]
    pub fn entrance(mut self, name: &'a str) -> Self {
        self.input.entrance = Entrance::Named(name);
        self
    }

    /// Makes the resource itself the entrance, as a route is for the calls that its handler makes.
    #[inline]
    pub fn own_entrance(mut self) -> Self {
        self.input.entrance = Entrance::Own;
        self
    }

    /// Adds the next argument, for param flow rules.
    #[inline]
    pub fn arg(mut self, arg: impl Into<Arg<'a>>) -> Self {
        self.input.args = self.input.args.with(arg.into(), &mut self.state.args);
        self
    }

    /// Adds each of `args` as an argument.
    #[inline]
    pub fn args(self, args: impl IntoIterator<Item: Into<Arg<'a>>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Makes the call a batch that uses `count` of each limit's quota. The default is 1.
    #[inline]
    pub fn count(mut self, count: u32) -> Self {
        (self.state.units, self.state.is_cost) = (count, false);
        self
    }

    /// Like [`count`](Self::count) for limits on a rate, while concurrency and system rules see one call.
    ///
    /// Zero counts as one until it is [settled](crate::Entry::settle), so that a spent limit refuses it.
    #[inline]
    pub fn cost(mut self, cost: u32) -> Self {
        (self.state.units, self.state.is_cost) = (cost.max(1), true);
        self
    }

    /// Names the caller's tier, which picks each flow rule's threshold. A tier that a rule lacks gets its `count`.
    ///
    /// A call that inherits its origin inherits the tier too.
    #[inline]
    pub fn tier(mut self, tier: impl AsRef<str>) -> Self {
        tier.as_ref().clone_into(&mut self.state.tier);
        self
    }

    /// Gives the call priority: over a QPS limit it may wait for the next bucket, and under overload it is shed last.
    #[inline]
    pub fn prioritized(mut self) -> Self {
        self.state.prioritized = true;
        self
    }

    /// Marks the call as coming into the process, which puts it under system rules.
    #[inline]
    pub fn inbound(mut self) -> Self {
        self.state.inbound = true;
        self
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
    pub fn also(mut self, resources: &[&Resource]) -> Self {
        resources.iter().for_each(|resource| self.state.also(resource.local(), Reach::Named));
        self
    }

    /// Supplies the request from which gateway rules take their keys.
    #[inline]
    pub fn request(mut self, request: &'a dyn GatewayRequest) -> Self {
        self.input.request = Some(request);
        self
    }

    /// Enters if that takes no wait. Otherwise the call is refused, and consumes nothing.
    ///
    /// Under a rule in cluster mode, a replica that holds no quota admits such calls up to its share of what is left.
    #[inline]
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
    #[inline]
    pub fn admit(self) -> Admission {
        self.decide(true)
    }

    /// Readies the call for its steps to be visited.
    pub(super) fn arrive(&mut self) {
        self.inherit();
        self.state.arrive(None);
    }

    /// Takes the entrance and origin from the context, unless the call has its own.
    #[inline]
    fn inherit(&mut self) {
        let state = &mut *self.state;
        if Context::is_set() {
            Context::pass_on(state, self.has_own_origin);
        }
        match self.input.entrance {
            Entrance::Inherited(_) => {}
            Entrance::Own => state.entrance = state.local().node.entrance,
            Entrance::Named(name) => state.entrance = Key::entrance(name),
        }
    }

    #[inline]
    fn decide(mut self, can_wait: bool) -> Admission {
        self.inherit();
        let by_lease = self.input.receipt.is_none().then(|| self.state.admit_by_lease(&self.input));
        let decision = by_lease.flatten().unwrap_or_else(|| self.state.admit(&self.input, can_wait));
        self.input.args.leave_room(&mut self.state.args);
        match decision {
            Decision::Admitted => Admission::Admitted(Entry(self.state)),
            Decision::Refused => Admission::Blocked(Blocked(Refused(self.state))),
            Decision::Waiting(wait) => Admission::Waiting(Waiting::new(wait, self.state)),
        }
    }
}

impl Clone for Call<'_> {
    fn clone(&self) -> Self {
        Self { state: self.state.copy_description(), input: self.input.clone(), ..*self }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.state.local().node.name).finish_non_exhaustive()
    }
}
