//! What the Layers and replay ask of the engine beyond its public API.

use std::{
    cell::Cell,
    error::Error,
    iter,
    sync::{Arc, atomic::Ordering},
};

use crate::{
    Blocked, Call, Context, Entry, Resource, ResourceType, Rules, Sentinel,
    call::Record,
    rules::{Rule, RuleKind},
};

/// Whether another Layer of the same `Sentinel` has already admitted the request in hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enclosure {
    /// None has.
    None,
    /// One has, under the same name.
    SameRoute,
    /// One has, under another name, as a Layer outside a nested router does.
    OtherRoute,
}

/// Reads the context, which is cheaper than marking each request with an extension.
#[inline]
pub fn enclosure(route: &Resource) -> Enclosure {
    Context::with(|context| match context.0.as_deref() {
        Some(Record { lane: Some(lane), entrance, .. })
            if Arc::ptr_eq(&lane.engine, &route.sentinel.engine)
                && *entrance == lane.node.entrance
                && lane.node.resource_type.load(Ordering::Relaxed) != ResourceType::Common as u8 =>
        {
            if Arc::ptr_eq(&lane.node, &route.node) { Enclosure::SameRoute } else { Enclosure::OtherRoute }
        }
        _ => Enclosure::None,
    })
}

/// Visits the rules that `call` must pass, some more than once, without making it.
///
/// Each comes with the place of the name that it is on: zero for the call's own, then those of [`Call::also`].
pub fn visit_rules(call: &mut Call<'_>, mut visit: impl FnMut(usize, &Rule)) {
    call.preview(|member, step, call| step.visit_rules(call, |rule| visit(member, rule)));
}

/// A copy of the rules in force of these `kinds` alone, where [`Sentinel::rules`] copies them all.
pub fn rules_of(sentinel: &Sentinel, kinds: &[RuleKind]) -> Rules {
    sentinel.engine.book.load_full().rules().filter(|rule| kinds.contains(&rule.kind())).cloned().collect()
}

/// The number of rules in force of these `kinds`. None is copied.
pub fn count_rules(sentinel: &Sentinel, kinds: &[RuleKind]) -> usize {
    sentinel.engine.book.load_full().rules().filter(|rule| kinds.contains(&rule.kind())).count()
}

/// Whether a rule in force has `name` as its resource or its `refResource`. Patterns do not count.
pub fn has_rules_for(sentinel: &Sentinel, name: &str) -> bool {
    sentinel.engine.book.load().mentions(name)
}

/// Visits each name for which [`has_rules_for`] holds.
pub fn visit_names(sentinel: &Sentinel, visit: impl FnMut(&str)) {
    sentinel.engine.book.load_full().names().for_each(visit);
}

/// What a resource's rules and slots do with a call's arguments, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArgUse {
    /// Nothing reads them, so an adapter need not find them.
    Unread,
    /// Only shadow rules read them.
    Watched,
    /// They can get the call refused.
    Checked,
}

/// What is done with the arguments of `resource` under the current rules.
pub fn arg_use(resource: &Resource) -> ArgUse {
    resource.chain().arg_use()
}

/// Whether a rule or a slot counts the call as running until `entry` is dropped, as a concurrency limit does.
#[inline]
pub fn holds_slot(entry: &Entry) -> bool {
    entry.holds_slot()
}

thread_local! {
    static JUST_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a call was refused in the poll that has just ended.
///
/// A `Blocked` is often lost inside an application's own error or response. But `?` carries it out with no wait, so an
/// error in the same poll is taken for the answer to it.
#[inline]
pub fn just_refused() -> bool {
    JUST_REFUSED.with(Cell::get)
}

/// Sets it on a refusal or a late answer to one, and clears it before a guarded future is polled.
#[inline(always)]
pub fn set_just_refused(refused: bool) {
    // `LocalKey::set` is not inlined, and costs a refusal 2 ns.
    JUST_REFUSED.with(|flag| flag.set(refused));
}

/// Runs a listener or a slot. A call that it makes is not the guarded code's, so no error is the answer to its refusal.
#[inline]
pub(crate) fn aside<R>(code: impl FnOnce() -> R) -> R {
    let before = just_refused();
    let result = code();
    set_just_refused(before);
    result
}

/// Whether `error` is a [`Blocked`], or has one among its sources.
pub fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    iter::successors(Some(error), |&error| error.source()).any(|cause| cause.is::<Blocked>())
}
