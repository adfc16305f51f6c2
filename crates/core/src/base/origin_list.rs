//! The names, addresses and networks on an allow or deny list.

use std::{collections::HashSet, net::IpAddr};

use foldhash::fast::RandomState;
use ipnet::IpNet;

use super::{KeySet, Origin, address::unwrapped};
use crate::rules::{Access, AuthorityRule};

/// A look-up takes one probe for the name, and one for each length of prefix on the list, however long that is.
#[derive(Default)]
pub(crate) struct OriginList {
    names: KeySet,
    networks: HashSet<IpNet, RandomState>,
    /// The lengths of those networks, each with whether it is IPv4's.
    prefixes: Vec<(bool, u8)>,
}

impl OriginList {
    pub(crate) fn new(rule: &AuthorityRule) -> Self {
        let mut list = Self::default();
        for entry in &rule.origins {
            match (entry.parse::<IpNet>(), entry.parse::<IpAddr>().map(unwrapped)) {
                (Ok(network), _) => list.add(network),
                // One subscriber has a whole /64. To deny less would deny nobody, and to allow as much might allow many.
                (_, Ok(address @ IpAddr::V6(_))) if rule.access == Access::Allow => list.add(address.into()),
                _ => _ = list.names.insert(Origin::from(entry).key),
            }
        }
        list
    }

    fn add(&mut self, network: IpNet) {
        let as_ipv4 = match unwrapped(network.addr()) {
            // Its clients come as IPv4, but it does not stand for every IPv4 client.
            IpAddr::V4(_) if network.prefix_len() == 96 && network.addr().to_canonical().is_ipv6() => None,
            address @ IpAddr::V4(_) => {
                network.prefix_len().checked_sub(96).and_then(|length| IpNet::new(address, length).ok())
            }
            IpAddr::V6(_) => None,
        };
        let network = as_ipv4.unwrap_or(network).trunc();
        let prefix = (network.addr().is_ipv4(), network.prefix_len());
        self.prefixes.extend((!self.prefixes.contains(&prefix)).then_some(prefix));
        self.networks.insert(network);
    }

    #[inline]
    pub(crate) fn contains(&self, origin: &Origin) -> bool {
        self.names.contains(&origin.key)
            || !self.prefixes.is_empty() && origin.address().is_some_and(|address| self.covers(address))
    }

    fn covers(&self, address: IpAddr) -> bool {
        let lengths = self.prefixes.iter().filter(|(is_ipv4, _)| *is_ipv4 == address.is_ipv4());
        lengths
            .filter_map(|(_, length)| IpNet::new(address, *length).ok())
            .any(|network| self.networks.contains(&network.trunc()))
    }
}
