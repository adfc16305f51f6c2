//! The name of a caller.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    ops::Deref,
};

use smol_str::SmolStr;

use crate::key::{Key, address_text};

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
    name: SmolStr,
}

impl Origin {
    /// The caller's name.
    pub fn as_str(&self) -> &str {
        &self.name
    }

    #[inline]
    fn new(name: SmolStr) -> Self {
        Self { key: Key::of(&name), name }
    }

    /// The one caller that stands for all who could not be identified.
    pub(crate) fn anonymous() -> Self {
        Self::new(SmolStr::default())
    }

    /// The name to show in statistics.
    pub(crate) fn label(&self) -> &str {
        self.named().map_or("__anonymous__", Self::as_str)
    }

    /// `self`, unless it is the anonymous caller.
    pub(crate) fn named(&self) -> Option<&Self> {
        (!self.name.is_empty()).then_some(self)
    }
}

impl From<&str> for Origin {
    #[inline]
    fn from(name: &str) -> Self {
        Self::new(name.into())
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
    fn from(origin: &Origin) -> Self {
        origin.clone()
    }
}

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self::new(address_text(address))
    }
}

impl Deref for Origin {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl PartialEq<&str> for Origin {
    fn eq(&self, other: &&str) -> bool {
        self.name == *other
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.as_str()).finish()
    }
}
