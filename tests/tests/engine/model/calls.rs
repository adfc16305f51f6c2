//! The description of a call, and how it is put to the engine.

use tower_sentinel::{Admission, Arg, GatewayRequest, Sentinel, rules::KeySource};

#[derive(Clone, Debug)]
pub(super) struct Arrival {
    /// Its own resource, and then any that it also enters.
    pub(super) resources: &'static [&'static str],
    pub(super) origin: &'static str,
    pub(super) entrance: &'static str,
    /// Each is missing, one value, or a list.
    pub(super) args: Vec<Vec<&'static str>>,
    pub(super) host: Option<&'static str>,
    pub(super) units: u32,
    pub(super) inbound: bool,
    pub(super) prioritized: bool,
    pub(super) can_wait: bool,
}

/// A call, under one of its names.
pub(super) struct Visit<'a> {
    pub(super) call: &'a Arrival,
    pub(super) resource: &'static str,
    /// Whether that is its own name.
    pub(super) own: bool,
}

impl Arrival {
    pub(super) fn visits(&self) -> impl Iterator<Item = Visit<'_>> {
        self.resources.iter().enumerate().map(|(index, resource)| Visit { call: self, resource, own: index == 0 })
    }

    /// A call that is `nested` leaves its origin and entrance to the context.
    pub(super) fn make(&self, sentinel: &Sentinel, nested: bool) -> Admission {
        let also = self.resources.get(1).map(|name| sentinel.resource(name));
        let also = Vec::from_iter(&also);
        let mut call = sentinel.call(self.resources[0]).also(&also).count(self.units).request(self);
        call = if nested { call } else { call.origin(self.origin).entrance(self.entrance) };
        call = if self.inbound { call.inbound() } else { call };
        call = if self.prioritized { call.prioritized() } else { call };
        for arg in &self.args {
            call = match arg[..] {
                [] => call.arg(Arg::missing()),
                [value] => call.arg(value),
                _ => call.arg(arg.clone()),
            };
        }
        if self.can_wait { call.admit() } else { call.try_enter().map_or_else(Admission::Blocked, Admission::Admitted) }
    }
}

impl GatewayRequest for Arrival {
    fn value(&self, _source: &KeySource) -> Arg<'_> {
        self.host.into()
    }
}
