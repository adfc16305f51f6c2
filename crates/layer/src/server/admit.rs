//! Turning a request into a call.

use std::net::IpAddr;

use http::{Response, request::Parts};
use smallvec::SmallVec;
use tower_sentinel_core::{
    __private::{ArgUse, Enclosure, enclosure},
    Admission, Arg, Call, Origin, Quota, Resource,
};

use super::{
    Framework,
    answer::{Fault, Handlers},
    layer::Settings,
    naming::{Lesson, Namer, Naming},
    once::Once,
    routes::{Route, Routes},
};
use crate::{gateway::Keys, origin::Ambiguous};

/// All that a Layer's services share. It is made with the Layer, since a router calls `layer` many times.
pub(super) struct Shared<F: Framework> {
    pub(super) settings: Settings,
    pub(super) handlers: Handlers<F::Answer>,
    /// A copy of [`Settings::is_plain`].
    plain: bool,
    namer: Namer,
    routes: Routes,
    no_peer: Once,
    stacked: Once,
}

pub(super) enum Decision {
    /// The request is not this Layer's to check.
    Pass,
    Checked(Admission),
    /// By reference, so that a decision is two words and moves in registers.
    Invalid(&'static Fault),
}

/// What a decision leaves to do when the response is there.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) lesson: Option<Lesson>,
    pub(super) quota: Option<Quota>,
}

impl<F: Framework> Shared<F> {
    pub(super) fn new(settings: Settings, handlers: Handlers<F::Answer>) -> Self {
        let (namer, routes, no_peer, stacked) = Default::default();
        Self { plain: settings.is_plain(), settings, handlers, namer, routes, no_peer, stacked }
    }

    /// Checks the request, and gives it its origin as an extension.
    #[inline(always)]
    pub(super) fn decide(&self, head: &mut Parts, notes: &mut Notes) -> Decision {
        if !self.settings.origin.is_set() {
            return self.check(head, Ok(None), notes);
        }
        let origin = self.settings.origin.find(head, || self.client(head));
        let decision = self.check(head, origin.as_ref().map(Option::as_ref), notes);
        // The default answer to a refusal has no use for the extension.
        if let Ok(Some(origin)) = origin
            && !(matches!(decision, Decision::Checked(Admission::Blocked(_))) && self.handlers.is_empty())
        {
            head.extensions.insert(origin);
        }
        decision
    }

    fn check(&self, head: &mut Parts, origin: Result<Option<&Origin>, &Ambiguous>, notes: &mut Notes) -> Decision {
        let naming = self.namer.name::<F>(&self.settings, head, &mut notes.lesson);
        if self.is_excluded(head, &naming) {
            return Decision::Pass;
        }
        let Ok(origin) = origin else { return Decision::Invalid(&Fault::TwoOrigins) };
        let route = &*self.routes.get(&self.settings.sentinel, &naming);
        let resource = &route.own.resource;
        match enclosure(resource) {
            Enclosure::None if self.plain && route.is_plain => {
                Decision::Checked(self.describe(resource.call().inbound(), origin).admit())
            }
            _ if self.settings.outbound => self.admit(head, route, origin, false, notes),
            Enclosure::SameRoute => self.pass_stacked(resource),
            enclosure => self.admit(head, route, origin, enclosure == Enclosure::None, notes),
        }
    }

    /// The name under which the request was checked, where a block handler depends on it.
    #[inline]
    pub(super) fn handler_route(&self, head: &Parts) -> String {
        if self.handlers.by_route.is_empty() {
            return String::new();
        }
        self.namer.name::<F>(&self.settings, head, &mut None).name.into()
    }

    pub(super) fn learn<B>(&self, lesson: &Lesson, response: &Response<B>) {
        self.namer.learn::<F, B>(&self.settings.sentinel, lesson, response);
    }

    #[inline]
    fn is_excluded(&self, head: &Parts, naming: &Naming<'_>) -> bool {
        let is_listed =
            |route: &String| *route == naming.name || route == naming.template.unwrap_or_else(|| F::path(head));
        self.settings.excluded.iter().any(is_listed) || self.settings.exclude_if.as_ref().is_some_and(|test| test(head))
    }

    /// Checks a request of which rules or settings read more than the route and origin.
    #[inline(never)]
    fn admit(
        &self,
        head: &mut Parts,
        route: &Route,
        origin: Option<&Origin>,
        inbound: bool,
        notes: &mut Notes,
    ) -> Decision {
        let (settings, resource) = (&self.settings, &route.own.resource);
        let mut also = SmallVec::<[&Resource; 4]>::new();
        let (mut arg_use, mut is_crowded) = (route.own.arg_use, route.own.is_crowded(head));
        route.visit_further(&head.method, inbound.then_some(|| F::path(head)), |name| {
            arg_use = arg_use.max(name.arg_use);
            is_crowded |= name.is_crowded(head);
            also.push(&name.resource);
        });
        // These two faults keep a request from dodging a rule, so they stand only where a rule can refuse it.
        if is_crowded && settings.sentinel.is_enabled() {
            return Decision::Invalid(&Fault::TooManyKeys);
        }
        let mut args = SmallVec::<[Arg<'_>; 2]>::new();
        let is_unreadable = arg_use != ArgUse::Unread && !F::params(head, |text| args.push(by_value(text)));
        if is_unreadable && arg_use == ArgUse::Checked && settings.sentinel.is_enabled() {
            return Decision::Invalid(&Fault::UnreadablePath);
        }

        let head = &*head;
        let keys = Keys { head, client: &|| self.client(head) };
        let cost = settings.cost.as_ref().map_or(1, |cost| cost(head).max(1));
        let prioritized = settings.priority.as_ref().is_some_and(|test| test(head));
        let checked = self.describe_fully(resource, origin, &args, &also, &keys).count(cost);
        let checked = if inbound { checked.inbound() } else { checked };
        let admission = if prioritized { checked.prioritized() } else { checked }.admit();
        if settings.rate_limit_headers {
            notes.quota = self.describe_fully(resource, origin, &args, &also, &keys).quota();
        }
        Decision::Checked(admission)
    }

    /// Gives the call its origin and entrance.
    #[inline(always)]
    fn describe<'a>(&self, call: Call<'a>, origin: Option<&Origin>) -> Call<'a> {
        let call = match origin {
            Some(origin) => call.origin(origin),
            None if self.settings.origin.is_set() => call.anonymous(),
            None => call,
        };
        if self.settings.outbound { call } else { call.own_entrance() }
    }

    /// Like [`describe`](Self::describe), with what param flow and gateway rules read.
    #[inline(always)]
    fn describe_fully<'a>(
        &self,
        resource: &Resource,
        origin: Option<&Origin>,
        args: &'a [Arg<'a>],
        also: &'a [&'a Resource],
        keys: &'a Keys<'a>,
    ) -> Call<'a> {
        let call = self.describe(resource.call(), origin).also(also).request(keys);
        match args {
            [] => call,
            [only] => call.arg(only.as_str()),
            args => call.args(args.iter().map(Arg::as_str)),
        }
    }

    #[cold]
    fn pass_stacked(&self, resource: &Resource) -> Decision {
        if self.stacked.spend() {
            tracing::warn!(
                target: "tower_sentinel",
                route = resource.name(),
                "a request met two Layers of one Sentinel, and only the outer one checks it",
            );
        }
        Decision::Pass
    }

    #[inline(always)]
    fn client(&self, head: &Parts) -> Option<IpAddr> {
        let peer = match &self.settings.peer {
            Some(find) => find(head),
            None => F::peer(head),
        };
        match (peer, &self.settings.proxies) {
            (Some(peer), Some(proxies)) => Some(proxies.client(peer, &head.headers)),
            (Some(peer), None) => Some(peer),
            (None, _) => {
                self.warn_of_no_peer();
                None
            }
        }
    }

    #[cold]
    fn warn_of_no_peer(&self) {
        if self.no_peer.spend() {
            let advice = F::PEER_ADVICE;
            tracing::warn!(target: "tower_sentinel", "callers share one limit, as the peer address is unknown: {advice}");
        }
    }
}

/// A handler that parses an integer takes `007` and `+7` for 7, so they must be one key.
pub fn by_value(text: &str) -> Arg<'static> {
    let signed = text.parse::<i128>().map(Arg::from);
    signed.or_else(|_| text.parse::<u128>().map(Arg::from)).unwrap_or_else(|_| Arg::display(text))
}
