//! For writing an adapter of your own, such as for a queue, an RPC framework or another web server.
//!
//! The Layers use nothing of the engine but its public API. `examples/queue_consumer.rs` is a short adapter that does
//! the same. An adapter does five things:
//!
//! | Step | With |
//! |---|---|
//! | Name the call | [`Sentinel::call`], or [`Sentinel::call_untrusted`] if the caller chose the name |
//! | Describe it | [`Call::origin`], [`inbound`](Call::inbound), [`own_entrance`](Call::own_entrance), [`args`](Call::args), [`request`](Call::request) |
//! | Ask | [`Call::enter`], or [`Call::admit`] to do the waiting yourself |
//! | Run the work in its context | [`Entry::guard`], or [`Entry::in_scope`] around each poll |
//! | Say how it ended | [`Entry::set_outcome`], with [`outcome_of_error`] or `outcome_of_response` |
//!
//! Some need more:
//!
//! | To | Use |
//! |---|---|
//! | Apply rules on `GET:/orders`, and API groups | [`Call::add_method`], [`Call::add_route`], [`Call::add_path`] |
//! | Parse only what rules read | [`Call::arg_use`], [`Call::needs_request`], [`Call::key_sources`] |
//! | Be stacked with other adapters | A [`Receipt`] |
//! | Charge a cost, settle it, and say what is left | [`Call::cost`], [`Receipt::usage`], [`Receipt::quotas`], [`Blocked::quota`](crate::Blocked::quota) |
//! | Stream a response | [`Entry::complete`], [`Entry::stop_clock`], [`Entry::holds_place`] |
//! | Wait for the caller, as for an upload | [`Entry::pause_clock`], [`Entry::resume_clock`] |
//! | Obey an upstream that asks for a pause | [`Entry::pause_resource`] |
//! | Answer a refusal over HTTP | `Blocked::to_response`, or `Blocked::mark` on an answer of your own |
//! | Run a task for as long as a `Sentinel` lives | [`WeakSentinel`] |

use std::{error::Error, io, iter, time::Duration};

#[cfg(feature = "http")]
pub use super::answer::{outcome_of_response, problem, set_ietf_rate_limit_headers, set_rate_limit_headers};
pub use super::receipt::{Receipt, Usage};
pub use super::weak::WeakSentinel;
use super::{Call, Entry, ResourceType, Sentinel, blocked::NotAdmitted};
pub use crate::chain::ArgUse;
use crate::{
    base::{Outcome, nanos},
    chain::Check,
    engine::{Cache, Name, Trust},
    rules::{KeySource, Rule},
};

/// The outcome of a call that ends in `error`: a failure, unless the error is a [`Blocked`](crate::Blocked) or has one among its sources.
///
/// A nested call's refusal says nothing of this call's health, so this one then counts as cancelled.
pub fn outcome_of_error(error: &(dyn Error + 'static)) -> Outcome {
    let mut causes = iter::successors(Some(error), |&error| {
        // An `io::Error` leaves the error that it wraps out of its sources.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|wrapped| wrapped as _).or_else(|| error.source())
    });
    if causes.any(|cause| cause.is::<NotAdmitted>()) { Outcome::Cancelled } else { Outcome::Failure }
}

/// For [adapters](self).
impl Sentinel {
    /// Like [`call`](Self::call), for a name that the caller chose, such as a gRPC method.
    ///
    /// Rules and patterns see the name all the same. But those that no rule names get only a tenth of
    /// [`max_resources`](crate::Builder::max_resources), and make way for others after an idle minute.
    #[inline]
    pub fn call_untrusted<'a>(&self, name: &str) -> Call<'a> {
        Call::new(Cache::call_named(&self.engine, Name::new(name), Trust::Untrusted))
    }

    /// Whether a rule in force has `name` as its resource or its `refResource`.
    pub fn has_rule_on(&self, name: &str) -> bool {
        self.engine.index.load().mentions(name)
    }

    /// Whether the pattern of a rule in force matches `name`.
    pub fn has_pattern_for(&self, name: &str) -> bool {
        self.engine.index.load().matching(name).next().is_some()
    }
}

/// For [adapters](self).
impl<'a> Call<'a> {
    /// Sets the type that snapshots show for the resource.
    #[inline]
    pub fn set_resource_type(&mut self, resource_type: ResourceType) {
        resource_type.set_on(&self.state.local().node);
    }

    /// Also enters `method:name`, such as `GET:/orders`, if a rule names that or a pattern matches it.
    ///
    /// `name` is the one that the call was made with. `HEAD` meets the rules of `GET` too, whose handler it runs.
    #[inline]
    pub fn add_method(&mut self, method: &str, name: &str) {
        if self.state.local().has_method_rules {
            self.state.also_with_method(method, name);
            if method == "HEAD" {
                self.state.also_with_method("GET", name);
            }
        }
    }

    /// Also applies the rules about `route` and `method:route`, for a call whose own `name` is finer than its route.
    pub fn add_route(&mut self, method: &str, route: &str, name: &str) {
        self.state.also_beyond(route, name, Trust::Trusted);
        if self.state.local().has_method_rules {
            self.state.also_beyond(&format!("{method}:{route}"), &format!("{method}:{name}"), Trust::Untrusted);
        }
    }

    /// Whether there are API groups, for which [`add_path`](Self::add_path) is needed.
    #[inline]
    pub fn needs_path(&self) -> bool {
        self.state.local().has_api_groups
    }

    /// Also enters the API groups that `path` is in. It is a request's path as it was sent, without the query.
    pub fn add_path(&mut self, path: &str) {
        self.state.also_groups(path, |group| ResourceType::Gateway.set_on(&group.node));
    }

    /// Says that the call is for the request that has `receipt`, so that no rule charges it twice.
    ///
    /// Rules that did not apply further out, for want of an origin or an argument, apply now. So do limits for each key,
    /// where the key differs. A larger [`count`](Self::count) is charged the difference.
    #[inline]
    pub fn after(mut self, receipt: &'a Receipt) -> Self {
        self.input.receipt = Some(&receipt.bill);
        self
    }

    /// What the rules and slots of the call's resources do with its arguments.
    #[inline]
    pub fn arg_use(&self) -> ArgUse {
        self.state.locals().map(|local| local.chain.needs.args).max().unwrap_or_default()
    }

    /// Whether a rule or a slot reads the call's [`request`](Self::request).
    #[inline]
    pub fn needs_request(&self) -> bool {
        self.state.locals().any(|local| local.chain.needs.request)
    }

    /// The parts of a request by which gateway rules can refuse the call.
    pub fn key_sources(&self) -> impl Iterator<Item = &KeySource> {
        self.state.locals().flat_map(|local| &*local.chain.steps).filter_map(|step| match &step.rule.as_ref()?.rule {
            Rule::GatewayFlow(rule) if !rule.shadow => Some(&rule.key.as_ref()?.source),
            _ => None,
        })
    }

    /// The names of the resources that the call enters: its own, and then any further ones.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.state.locals().map(|local| local.node.name.as_str())
    }

    /// Visits the rules that the call must pass, some more than once, without making it.
    ///
    /// Each comes with the position among [`resources`](Self::resources) of the one that it is on.
    pub fn visit_rules(&mut self, mut visit: impl FnMut(usize, &Rule)) {
        self.arrive();
        self.state.visit_steps(&self.input, |position, step, call| {
            if step.check.applies_to(call) {
                step.rules().for_each(|loaded| visit(position.resource as usize, &loaded.rule));
            }
        });
    }
}

/// For [adapters](self).
impl Entry {
    /// Whether a rule or a slot counts the call as running until it is dropped, as a concurrency limit does.
    #[inline]
    pub fn holds_place(&self) -> bool {
        self.0.holds_place()
    }

    /// Leaves the time until [`resume_clock`](Self::resume_clock) out of the response time, as the call is waiting for
    /// its caller. A slow upload then opens no breaker.
    pub fn pause_clock(&mut self) {
        self.0.pause_clock();
    }

    /// Ends a [pause](Self::pause_clock) of the response time, if there is one.
    pub fn resume_clock(&mut self) {
        self.0.resume_clock();
    }

    /// Keeps slow-call breakers from counting the call as slow, where its waits for its caller cannot be seen.
    pub fn excuse_slowness(&mut self) {
        self.0.excuse_slowness();
    }

    /// The response time so far.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.0.elapsed())
    }

    /// Refuses calls of the resource for `duration`, as its upstream has asked, unless an operator has forced a breaker.
    ///
    /// If the call went to one of several [endpoints](crate::outlier), that one is paused, and the resource only while
    /// all are.
    pub fn pause_resource(&mut self, duration: Duration) {
        self.0.pause_resource(nanos(duration));
    }
}
