//! The name of a caller.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Deref,
    sync::Arc,
};

use arrayvec::ArrayString;

use super::{
    Key,
    address::{address_text, ipv6_in},
};

/// The name of a caller, which `limitApp` and authority rules match.
///
/// An IPv6 address, or the text of one, becomes its /64, since one subscriber has all of those addresses.
///
/// ```
/// use std::net::IpAddr;
/// use tower_sentinel_core::Origin;
///
/// assert_eq!(Origin::from("web").as_str(), "web");
/// assert_eq!(Origin::from("2001:db8::7".parse::<IpAddr>()?).as_str(), "2001:db8::/64");
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone)]
pub struct Origin {
    pub(crate) key: Key,
    /// The half of an IPv6 address that its name leaves out. Only lists read it.
    interface: u64,
    /// The name, if it fits, as any address does.
    short: ArrayString<44>,
    long: Option<Arc<str>>,
}

impl Origin {
    /// The caller's name.
    #[inline]
    pub fn as_str(&self) -> &str {
        self.long.as_deref().unwrap_or(&self.short)
    }

    /// The one caller that stands for all who could not be identified.
    pub(crate) fn anonymous() -> Self {
        "".into()
    }

    /// The key of a caller who may have no origin.
    #[inline]
    pub(crate) fn key_of(origin: Option<&Self>) -> Key {
        origin.map_or(Key::NO_VALUE, |origin| origin.key)
    }

    /// The caller's whole address, if it is named by that.
    pub(super) fn address(&self) -> Option<IpAddr> {
        let whole = |network: Ipv6Addr| Ipv6Addr::from_bits(network.to_bits() | u128::from(self.interface)).into();
        ipv6_in(self).map(whole).or_else(|| self.parse::<Ipv4Addr>().ok().map(IpAddr::V4))
    }

    /// The name to show in statistics.
    #[inline]
    pub(crate) fn label(&self) -> &str {
        self.named().map_or("__anonymous__", Self::as_str)
    }

    /// `self`, unless it is the anonymous caller.
    #[inline]
    pub(crate) fn named(&self) -> Option<&Self> {
        (!self.is_empty()).then_some(self)
    }
}

/// An origin whose name is taken as it is.
struct Verbatim(Origin);

impl From<&str> for Verbatim {
    #[inline]
    fn from(name: &str) -> Self {
        let mut short = ArrayString::new();
        let long = short.try_push_str(name).is_err().then(|| name.into());
        Self(Origin { key: Key::of(name), interface: 0, short, long })
    }
}

impl From<&str> for Origin {
    #[inline]
    fn from(name: &str) -> Self {
        ipv6_in(name).map_or_else(|| Verbatim::from(name).0, |address| IpAddr::V6(address).into())
    }
}

impl From<&String> for Origin {
    #[inline]
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<String> for Origin {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<&Origin> for Origin {
    #[inline]
    fn from(origin: &Origin) -> Self {
        origin.clone()
    }
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        let interface = if let IpAddr::V6(address) = address { address.to_bits() as u64 } else { 0 };
        Self { interface, ..address_text::<Verbatim>(address).0 }
    }
}

impl Deref for Origin {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl PartialEq<&str> for Origin {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.as_str()).finish()
    }
}
