//! What slots and listeners are told of a call.

use std::fmt;

use smol_str::SmolStr;

use crate::{
    base::{Arg, Key, Origin},
    rules::KeySource,
};

/// A call, as a [`Slot`](crate::Slot) or a [`Listener`](crate::Listener) sees it.
#[derive(Clone, Copy)]
pub struct CallInfo<'a> {
    pub(crate) resource: &'a SmolStr,
    /// The real name, if `resource` is an overflow. Only checks are told.
    pub(crate) unlisted: Option<&'a str>,
    pub(crate) entrance: Key,
    /// This may be the anonymous caller.
    pub(crate) origin: Option<&'a Origin>,
    pub(crate) args: &'a [Arg<'a>],
    pub(crate) request: Option<&'a dyn GatewayRequest>,
    pub(crate) tier: &'a str,
    pub(crate) units: u32,
    /// See [`Ask::is_cost`](crate::limit::Ask::is_cost).
    pub(crate) is_cost: bool,
    pub(crate) inbound: bool,
    pub(crate) prioritized: bool,
}

impl<'a> CallInfo<'a> {
    /// The resource's name.
    pub fn resource(&self) -> &'a str {
        self.resource
    }

    /// The caller, if it is known.
    pub fn origin(&self) -> Option<&'a Origin> {
        self.origin?.named()
    }

    /// The caller's tier, if the call names one.
    pub fn tier(&self) -> Option<&'a str> {
        (!self.tier.is_empty()).then_some(self.tier)
    }

    /// The number of calls that it stands for, which is not its cost.
    #[inline]
    pub(crate) fn calls(&self) -> u32 {
        if self.is_cost { 1 } else { self.units }
    }

    /// The arguments. They are borrowed from the caller, so only [`Slot::check`](crate::Slot::check) sees any.
    pub fn args(&self) -> &'a [Arg<'a>] {
        self.args
    }

    /// The request that gateway rules read. Only [`Slot::check`](crate::Slot::check) sees it.
    pub fn request(&self) -> Option<&'a dyn GatewayRequest> {
        self.request
    }

    /// The size of the batch.
    pub fn count(&self) -> u32 {
        self.units
    }

    /// Whether system rules apply.
    pub fn is_inbound(&self) -> bool {
        self.inbound
    }

    /// Whether the call has priority.
    pub fn is_prioritized(&self) -> bool {
        self.prioritized
    }
}

impl fmt::Debug for CallInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallInfo")
            .field("resource", &self.resource())
            .field("origin", &self.origin())
            .field("count", &self.units)
            .finish_non_exhaustive()
    }
}

/// A request from which gateway rules take their keys. The Layers implement it for HTTP.
///
/// ```
/// use tower_sentinel_core::{Arg, GatewayRequest, Sentinel, rules::KeySource};
///
/// struct Message {
///     tenant: String,
/// }
///
/// impl GatewayRequest for Message {
///     fn value(&self, source: &KeySource) -> Arg<'_> {
///         match source {
///             KeySource::Header(name) if name == "tenant" => Arg::from(&self.tenant),
///             _ => Arg::missing(),
///         }
///     }
/// }
///
/// let message = Message { tenant: "acme".into() };
/// assert!(Sentinel::new().call("inbox").request(&message).try_enter().is_ok());
/// ```
pub trait GatewayRequest: Sync {
    /// The value that `source` names, or [`Arg::missing`]. Each element of a list is limited in turn.
    fn value(&self, source: &KeySource) -> Arg<'_>;

    /// Visits the names that it has of the sort that `source` is, so that a warning can point out a rule's typo.
    fn visit_names(&self, _source: &KeySource, _visit: &mut dyn FnMut(&str)) {}
}
