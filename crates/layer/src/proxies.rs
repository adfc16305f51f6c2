//! The client's address behind proxies.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, header::FORWARDED};
use ipnet::IpNet;

/// The proxies whose word on a client's address is believed, and the header in which they give it.
///
/// The header is read from the right, for as long as each hop is listed. What a client wrote there is never reached.
///
/// ```
/// use tower_sentinel_layer::TrustedProxies;
///
/// let balancers = TrustedProxies::new(["10.0.0.0/8", "::1"])?;
/// let cdn = TrustedProxies::new(["198.51.100.0/24"])?.header(http::header::FORWARDED);
/// # Ok::<(), tower_sentinel_layer::InvalidProxy>(())
/// ```
#[derive(Clone, Debug)]
pub struct TrustedProxies {
    networks: Vec<IpNet>,
    header: HeaderName,
}

/// A proxy was listed by a text that is neither an address nor a network.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the trusted proxy {0:?} is neither an IP address nor a network such as 10.0.0.0/8")]
pub struct InvalidProxy(String);

impl TrustedProxies {
    /// Believes `X-Forwarded-For` from these addresses and networks.
    pub fn new(networks: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidProxy> {
        let parse = |text: &str| {
            let address = |_| text.parse::<IpAddr>().map(|address| address.to_canonical().into());
            text.parse().map(unmapped).or_else(address).map_err(|_| InvalidProxy(text.into()))
        };
        let networks = networks.into_iter().map(|text| parse(text.as_ref())).collect::<Result<_, _>>()?;
        Ok(Self { networks, header: HeaderName::from_static("x-forwarded-for") })
    }

    /// Reads this header instead: `Forwarded` (RFC 7239), or any that lists addresses, such as `X-Real-IP`.
    #[must_use]
    pub fn header(mut self, name: HeaderName) -> Self {
        self.header = name;
        self
    }

    pub(crate) fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all(&self.header).into_iter().rev();
        self.walk(peer, lines.flat_map(|line| rsplit_unquoted(line.as_bytes(), b',')))
    }

    /// The client that `hops`, the header's value, names for a request from `peer`, as when reading a log.
    ///
    /// With no `peer`, the last hop stands for it.
    pub fn client_in(&self, peer: Option<IpAddr>, hops: &str) -> Option<IpAddr> {
        let mut hops = rsplit_unquoted(hops.as_bytes(), b',');
        Some(self.walk(peer.or_else(|| self.address(hops.next()?))?, hops))
    }

    /// `hops` start with the nearest.
    fn walk<'a>(&self, peer: IpAddr, mut hops: impl Iterator<Item = &'a [u8]>) -> IpAddr {
        let mut client = peer.to_canonical();
        while self.networks.iter().any(|network| network.contains(&client)) {
            // A hop that cannot be read ends the walk, since anything beyond it may be forged.
            let Some(hop) = hops.next().and_then(|hop| self.address(hop)) else { break };
            client = hop.to_canonical();
        }
        client
    }

    fn address(&self, hop: &[u8]) -> Option<IpAddr> {
        let mut hop = str::from_utf8(hop).ok()?.trim();
        if self.header == FORWARDED {
            let mut pairs = rsplit_unquoted(hop.as_bytes(), b';')
                .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
            hop = pairs.find(|(name, _)| name.eq_ignore_ascii_case("for"))?.1.trim_matches('"');
        }
        // A port may be a number or, under RFC 7239, a name that hides one.
        let host = || hop.strip_prefix('[').map_or_else(|| hop.split_once(':'), |rest| rest.split_once(']'));
        hop.parse().ok().or_else(|| host()?.0.parse().ok())
    }
}

/// Splits from the right, outside quotes: a proxy may quote a client's text, such as its `Host`, in its own hop.
fn rsplit_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut at, mut is_quoted) = (text.len(), false);
    text.rsplit(move |byte| {
        at -= 1;
        is_quoted ^= *byte == b'"' && text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
        *byte == separator && !is_quoted
    })
}

/// Addresses are compared as IPv4 where they can be, so a network of IPv4-mapped ones must be too.
fn unmapped(network: IpNet) -> IpNet {
    let length = network.prefix_len().checked_sub(96).filter(|_| network.addr().to_canonical().is_ipv4());
    length.and_then(|length| IpNet::new(network.addr().to_canonical(), length).ok()).unwrap_or(network)
}
