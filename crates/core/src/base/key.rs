//! The fixed-size stand-in for a text that a caller chose.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    num::NonZeroU64,
    sync::LazyLock,
};

use siphasher::sip::SipHasher13;

use super::with_value;
use crate::rules::KeyedLimit;

/// The entrance of a call that is made outside any context.
pub(crate) const DEFAULT_ENTRANCE: &str = "sentinel_default_context";
/// The name of whatever is beyond a cap.
pub(crate) const OVERFLOW: &str = "__overflow__";

/// A keyed hash of a text. The secret is random for each process, so a caller cannot make two texts collide, and among
/// a million texts the odds that any two do by chance are below one in a million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(NonZeroU64);

pub(crate) type KeyMap<V> = HashMap<Key, V, foldhash::fast::RandomState>;
pub(crate) type KeySet = HashSet<Key, foldhash::fast::RandomState>;

impl Key {
    /// Set in every hash, so that small numbers are free to be the constants below.
    const HASHED: NonZeroU64 = NonZeroU64::new(1 << 48).unwrap();

    /// The bits that [`short`](Self::short) clears.
    pub(crate) const SPARE_BYTE: u64 = 0xff << 40;

    pub(crate) const DEFAULT_ENTRANCE: Self = Self(NonZeroU64::new(2).unwrap());
    /// The bucket of the requests that a gateway rule does not tell apart.
    pub(crate) const NO_VALUE: Self = Self(NonZeroU64::new(6).unwrap());
    /// The node for whatever is beyond a cap.
    pub(crate) const OVERFLOW: Self = Self(NonZeroU64::new(4).unwrap());

    #[inline]
    pub(crate) fn of(text: &str) -> Self {
        static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
            let random = RandomState::new();
            SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1))
        });
        Self(Self::HASHED | HASHER.hash(text.as_bytes()))
    }

    pub(crate) fn entrance(name: &str) -> Self {
        if name == DEFAULT_ENTRANCE { Self::DEFAULT_ENTRANCE } else { Self::of(name) }
    }

    /// The key of this value on one `resource`, in a table that the resources of a pattern share.
    #[inline]
    pub(crate) fn within(self, resource: Option<Self>) -> Self {
        // Rotated, so that a resource and a value cannot trade places.
        resource.map_or(self, |resource| Self(Self::HASHED | (self.get() ^ resource.get().rotate_left(29))))
    }

    pub(crate) fn from_short(short: u64) -> Self {
        Self(NonZeroU64::new(short).expect("a short key keeps the bit that makes a key nonzero"))
    }

    /// The key with one byte cleared, for a table that keeps something else there.
    ///
    /// The odds that any two of a million texts share one are about one in 70,000.
    #[inline]
    pub(crate) fn short(self) -> u64 {
        self.get() & !Self::SPARE_BYTE
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        self.0.get()
    }
}

/// The keys of the values that have a threshold of their own under `limit`, each with that threshold.
pub(crate) fn item_keys(limit: &KeyedLimit) -> impl Iterator<Item = (Key, u64)> {
    limit.items.iter().map(|(text, count)| (with_value(text, |key, _| key), *count))
}

/// As much of a caller's text as is kept for display.
pub(crate) fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
