//! The client's address behind proxies, found as the Layer's `TrustedProxies` finds it.

use std::net::{IpAddr, Ipv6Addr};

use http::{HeaderName, header::FORWARDED};
use ipnet::{IpNet, Ipv4Net};

#[derive(Clone, Debug, clap::Args)]
pub(in crate::replay) struct Proxies {
    /// An address or network, such as 10.0.0.0/8, whose word on the client's address is believed; may be repeated
    #[arg(long = "trusted-proxy", value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    networks: Vec<IpNet>,
    /// The header in which proxies name the client
    #[arg(long = "forwarded-header", value_name = "NAME", default_value = "x-forwarded-for")]
    header: HeaderName,
}

impl Default for Proxies {
    fn default() -> Self {
        Self { networks: Vec::new(), header: HeaderName::from_static("x-forwarded-for") }
    }
}

impl Proxies {
    pub(super) fn header(&self) -> &HeaderName {
        &self.header
    }

    pub(super) fn are_named(&self) -> bool {
        !self.networks.is_empty()
    }

    /// Reads `hops` from the right, for as long as the last address was a proxy's. What a client wrote is not reached.
    ///
    /// With no `peer`, the last hop is believed: the server that wrote the log, or the one before it, put it there.
    pub(super) fn client(&self, peer: Option<IpAddr>, hops: &str) -> Option<IpAddr> {
        let mut hops = hops.rsplit(',').map(|hop| self.hop(hop.trim()));
        let mut client = peer.or_else(|| hops.next()?)?;
        while self.trusts(client) {
            // A hop that cannot be read ends the walk, since anything beyond it may be forged.
            let Some(hop) = hops.next().flatten() else { break };
            client = hop;
        }
        Some(client)
    }

    /// A list that is all there is to go by would otherwise make a load balancer the only client.
    fn trusts(&self, address: IpAddr) -> bool {
        match address {
            _ if self.are_named() => self.networks.iter().any(|network| network.contains(&address)),
            IpAddr::V4(address) => address.is_private() || address.is_loopback(),
            IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
        }
    }

    fn hop(&self, hop: &str) -> Option<IpAddr> {
        if self.header != FORWARDED {
            return address(hop);
        }
        let mut pairs = hop.split(';').filter_map(|pair| pair.trim().split_once('='));
        address(pairs.find(|(name, _)| name.eq_ignore_ascii_case("for"))?.1.trim_matches('"'))
    }
}

/// An address, with any brackets, zone and port taken off.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    let v6 = |text: &str| text.split('%').next()?.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    let address = text.parse().ok().or_else(|| match without_port(text) {
        host if host.starts_with('[') => v6(host[1..].strip_suffix(']')?),
        host => host.parse().ok().or_else(|| v6(text)),
    });
    address.map(|address: IpAddr| address.to_canonical())
}

/// `Forwarded` may hide a port behind a name such as `_abc`.
pub(super) fn without_port(text: &str) -> &str {
    let is_port = |port: &str| port.parse::<u16>().is_ok() || port.starts_with('_');
    text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host)
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| "it is neither an IP address nor a network such as 10.0.0.0/8")?;
    // Addresses are compared in their IPv4 form, where they have one.
    Ok(match (network.addr(), network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (IpAddr::V6(_), IpAddr::V4(address), Some(length)) => Ipv4Net::new_assert(address, length).into(),
        _ => network,
    })
}
