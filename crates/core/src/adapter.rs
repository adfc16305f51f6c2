//! What the Layers ask of the engine beyond its public API.

use std::sync::{Arc, atomic::Ordering};

use crate::{Context, Resource, ResourceType, call::Record};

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
