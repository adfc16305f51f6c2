//! The name of a caller.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    ops::Deref,
    sync::Arc,
};

use arrayvec::ArrayString;

use super::{Key, address::address_text};

/// The name of a caller, which `limitApp` and authority rules match.
///
/// An IPv6 address becomes its /64, since one subscriber has all of those addresses.
///
/// ```
/// use std::net::IpAddr;
/// use tower_sentinel_core::Origin;
///
/// assert_eq!(Origin::from("web").as_str(), "web");
/// assert_eq!(Origin::from("2001:db8::7".parse::<IpAddr>()?).as_str(), "2001:db8::/64");
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    pub(crate) key: Key,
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

impl From<&str> for Origin {
    #[inline]
    fn from(name: &str) -> Self {
        let mut short = ArrayString::new();
        let long = short.try_push_str(name).is_err().then(|| name.into());
        Self { key: Key::of(name), short, long }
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
        address_text(address)
    }
}

impl Deref for Origin {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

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
