//! What the Layers and replay ask of the engine beyond its public API.

use std::sync::{Arc, atomic::Ordering};

use crate::{Call, Context, Resource, ResourceType, call::Record, rules::Rule};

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
