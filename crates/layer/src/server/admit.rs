//! Turning a request into a call.

use std::net::IpAddr;

use http::{StatusCode, request::Parts};
use smallvec::SmallVec;
use tower_sentinel_core::{
    Admission, Arg, Call, Entry, Origin,
    adapter::{ArgUse, Receipt},
    rules::RuleKind,
};

use super::{
    Framework,
    answer::{Fault, Handlers},
    layer::Settings,
    naming::{Name, UNMATCHED},
    once::Once,
    typos::Typos,
};
use crate::{
    keys::{Keys, is_crowded},
    origin::Ambiguous,
};

/// All that a Layer's services share. It is made with the Layer, since a router calls `layer` many times.
pub(super) struct Shared<F: Framework> {
    pub(super) settings: Settings,
    pub(super) handlers: Handlers<F::Answer>,
    /// Spent once a request has had a route, or the user has been told that none has.
    routed: Once,
    no_peer: Once,
    typos: Typos,
}

pub(super) enum Decision {
    /// The request is not this Layer's to check.
    Pass,
    Checked(Admission),
    Invalid(Fault),
}

/// What a decision leaves to do when the response is there.
#[derive(Default)]
pub(super) struct Notes {
    /// No request has had a route yet, so the response may show that the Layer is in the wrong place.
    pub(super) is_unrouted: bool,
    /// A Layer further out has admitted the request.
    pub(super) is_inner: bool,
}

/// The extension by which a Layer tells those further in what it has done.
#[derive(Clone, Default)]
pub(super) struct Admitted {
    pub(super) receipt: Receipt,
    /// The length of the request's template at the time.
    template: usize,
    /// How much of that was the [sender's](Route::sender).
    sender: usize,
}

/// How a request came to this Layer.
struct Route<'a> {
    template: Option<&'a str>,
    /// The templates of the routes whose handlers have sent the request on. Usually there are none.
    sender: &'a str,
    /// Whether a Layer further out has admitted this very request.
    is_inner: bool,
}

impl<'a> Route<'a> {
    /// A handler may give its request a new URI and pass it to a router, which adds the new route's template and
    /// parameters to the old. That is a request of its own.
    #[inline]
    fn of<F: Framework>(head: &'a Parts, admitted: Option<&Admitted>) -> Self {
        let (template, is_inner) = (F::template(&head.extensions), admitted.is_some());
        let (Some(whole), Some(admitted)) = (template, admitted) else {
            return Self { template, sender: "", is_inner };
        };
        let is_sent_on = whole.len() > admitted.template && F::path(head).is_none();
        let split = whole.split_at_checked(if is_sent_on { admitted.template } else { admitted.sender });
        let (sender, own) = split.unwrap_or(("", whole));
        Self { template: Some(own), sender, is_inner: !is_sent_on }
    }
}

impl<F: Framework> Shared<F> {
    pub(super) fn new(settings: Settings, handlers: Handlers<F::Answer>) -> Self {
        Self { typos: Typos::new(&settings), settings, handlers, routed: Once::default(), no_peer: Once::default() }
    }

    /// Checks the request, and gives it its origin as an extension.
    #[inline]
    pub(super) fn decide(&self, head: &mut Parts, notes: &mut Notes) -> Decision {
        let origin = self.settings.origin.find(head, || self.client(head));
        if let Ok(Some(_)) = origin {
            self.typos.origin.spend();
        }
        self.typos.note_request(&self.settings, head);
        let decision = self.check(head, origin.as_ref().map(Option::as_ref), notes).unwrap_or_else(Decision::Invalid);
        // The default answer to a refusal has no use for the extension.
        if let Ok(Some(origin)) = origin
            && !(matches!(decision, Decision::Checked(Admission::Blocked(_))) && self.handlers.is_empty())
        {
            head.extensions.insert(origin);
        }
        decision
    }

    #[inline]
    fn check(
        &self,
        head: &mut Parts,
        origin: Result<Option<&Origin>, &Ambiguous>,
        notes: &mut Notes,
    ) -> Result<Decision, Fault> {
        let settings = &self.settings;
        let Route { template, sender, is_inner } = Route::of::<F>(head, self.admitted(head));
        let name = Name::of::<F>(settings, head, template);
        if let Name::Unmatched = name {
            notes.is_unrouted = !self.routed.is_spent();
        } else {
            self.routed.spend();
        }
        notes.is_inner = is_inner;
        if self.is_excluded(head, name.as_str(), template) {
            return Ok(Decision::Pass);
        }

        let (origin, call) = (origin.map_err(|_| Fault::TwoOrigins)?, name.call(settings));
        let call = if settings.is_outbound() { call } else { call.inbound().own_entrance() };
        let mut call = match origin {
            Some(origin) => call.origin(origin),
            None if settings.origin.is_set() => call.anonymous(),
            None => call,
        };
        name.describe(&mut call, settings, head);
        if call.needs_path() && !settings.is_outbound() {
            Self::add_groups(&mut call, head);
        }
        // These two faults keep a request from dodging a rule, so they stand only where a rule can refuse it.
        let needs_request = call.needs_request();
        if needs_request && call.key_sources().any(|source| is_crowded(head, source)) && settings.sentinel.is_enabled()
        {
            return Err(Fault::TooManyKeys);
        }
        let arg_use = call.arg_use();
        if arg_use != ArgUse::Unread {
            let (mut args, senders_params) = (SmallVec::<[Arg<'_>; 2]>::new(), sender.matches('{').count());
            let is_readable = F::params(head, |text| args.push(Arg::display(text)));
            if !is_readable && arg_use == ArgUse::Checked && settings.sentinel.is_enabled() {
                return Err(Fault::UnreadablePath);
            }
            call = call.args(args.into_iter().skip(senders_params));
        }
        let keys = Keys { head, client: &|| self.client(head) };
        if needs_request {
            call = call.request(&keys);
        }
        if let Some(cost) = &settings.cost {
            call = call.cost(cost(head));
        }
        if let Some(tier) = settings.tier.as_ref().and_then(|name| name(head)) {
            call = call.tier(tier);
        }
        if settings.priority.as_ref().is_some_and(|test| test(head)) {
            call = call.prioritized();
        }
        if let Some(admitted) = is_inner.then(|| self.admitted(head)).flatten() {
            call = call.after(&admitted.receipt);
        }
        Ok(Decision::Checked(call.admit()))
    }

    /// What Layers further out have done. A client's request is its own, even if a proxy has made it of one it serves.
    #[inline]
    fn admitted<'a>(&self, head: &'a Parts) -> Option<&'a Admitted> {
        head.extensions.get().filter(|_| !self.settings.is_outbound())
    }

    /// Tells Layers further in which route the request has come by, and what its `entry` has been charged.
    #[inline]
    pub(super) fn note_admission(&self, head: &mut Parts, entry: Option<&Entry>, is_inner: bool) {
        if !self.settings.is_outbound() {
            let template = F::template(&head.extensions).map_or(0, str::len);
            let admitted = head.extensions.get_or_insert_default::<Admitted>();
            if !is_inner {
                *admitted = Admitted { sender: admitted.template, ..Admitted::default() };
            }
            admitted.template = template;
            entry.inspect(|entry| entry.add_to(&mut admitted.receipt));
        }
    }

    /// Nobody knows whether a rewritten path is whole, or is still below a router's prefix, so both readings count.
    fn add_groups(call: &mut Call<'_>, head: &Parts) {
        let (whole, path) = (F::path(head), head.uri.path());
        call.add_path(whole.unwrap_or(path));
        if whole.is_none() {
            call.add_path(&format!("{}{path}", F::prefix(&head.extensions)));
        }
    }

    #[inline]
    fn is_excluded(&self, head: &Parts, name: &str, template: Option<&str>) -> bool {
        let Settings { excluded, exclude_if, .. } = &self.settings;
        let is_listed =
            |route: &String| route == name || route == template.or_else(|| F::path(head)).unwrap_or(head.uri.path());
        let listed = excluded.iter().position(is_listed).inspect(|place| _ = self.typos.excluded[*place].spend());
        listed.is_some() || exclude_if.as_ref().is_some_and(|test| test(head))
    }

    /// The name under which the request was checked, where a block handler depends on it.
    #[inline]
    pub(super) fn handler_route(&self, head: &Parts) -> String {
        if self.handlers.by_route.is_empty() {
            return String::new();
        }
        Name::of::<F>(&self.settings, head, Route::of::<F>(head, self.admitted(head)).template).as_str().into()
    }

    /// Warns, once, if requests that have no route are served all the same.
    pub(super) fn note_unrouted(&self, status: StatusCode) {
        let has_groups = || self.settings.sentinel.rule_count(&[RuleKind::ApiGroup]) > 0;
        if status != StatusCode::NOT_FOUND && self.routed.spend() && !has_groups() {
            let advice = F::ROUTE_ADVICE;
            tracing::warn!(target: "tower_sentinel", "no request has had a route, so all count as {UNMATCHED}: {advice}");
        }
    }

    #[inline]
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
        self.typos.origin.spend();
        if self.no_peer.spend() {
            let advice = F::PEER_ADVICE;
            tracing::warn!(target: "tower_sentinel", "callers share one limit, as the peer address is unknown: {advice}");
        }
    }
}
