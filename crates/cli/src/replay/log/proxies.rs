//! The client's address behind proxies.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::OnceLock,
};

use http::HeaderName;
use tower_sentinel_layer::{InvalidProxy, TrustedProxies};

/// The proxies where none is named. A list that is all there is to go by would otherwise make a load balancer the only client.
const PRIVATE: [&str; 6] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "fc00::/7", "::1"];

#[derive(Clone, Debug, clap::Args)]
pub(in crate::replay) struct Proxies {
    /// An address or network, such as 10.0.0.0/8, whose word on the client's address is believed; may be repeated
    #[arg(long = "trusted-proxy", value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    networks: Vec<String>,
    /// The header in which proxies name the client
    #[arg(long = "forwarded-header", value_name = "NAME", default_value = "x-forwarded-for")]
    header: HeaderName,
    #[arg(skip)]
    trusted: OnceLock<TrustedProxies>,
}

impl Default for Proxies {
    fn default() -> Self {
        Self { networks: Vec::new(), header: HeaderName::from_static("x-forwarded-for"), trusted: OnceLock::new() }
    }
}

impl Proxies {
    pub(super) fn header(&self) -> &HeaderName {
        &self.header
    }

    pub(super) fn are_named(&self) -> bool {
        !self.networks.is_empty()
    }

    /// With no `peer`, the last hop is believed: the server that wrote the log, or the one before it, put it there.
    pub(super) fn client(&self, peer: Option<IpAddr>, hops: &str) -> Option<IpAddr> {
        let trusted = self.trusted.get_or_init(|| {
            let trusted =
                if self.are_named() { TrustedProxies::new(&self.networks) } else { TrustedProxies::new(PRIVATE) };
            trusted.expect("each was checked as an argument").header(self.header.clone())
        });
        trusted.client_in(peer, hops)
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

fn network(text: &str) -> Result<String, InvalidProxy> {
    TrustedProxies::new([text.trim()]).map(|_| text.trim().into())
}
