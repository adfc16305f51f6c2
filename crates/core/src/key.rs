//! The fixed-size stand-in for a text that a caller chose.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU64,
    sync::LazyLock,
};

use siphasher::sip::SipHasher13;
use smol_str::{SmolStr, format_smolstr};

/// A keyed hash of a text. The secret is random for each process, so a caller cannot make two texts collide, and among
/// a million texts the odds that any two do by chance are below one in a million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(NonZeroU64);

pub(crate) type KeyMap<V> = HashMap<Key, V, foldhash::fast::RandomState>;
pub(crate) type KeySet = HashSet<Key, foldhash::fast::RandomState>;

impl Key {
    /// Set in every hash, so that small numbers are free to be the constants below.
    const HASHED: NonZeroU64 = NonZeroU64::new(1 << 48).unwrap();

    pub(crate) const SPARE_BYTE: u64 = 0xff << 40;

    pub(crate) const DEFAULT_ENTRANCE: Self = Self(NonZeroU64::new(2).unwrap());
    /// The bucket of the requests that a gateway rule does not tell apart.
    pub(crate) const NO_VALUE: Self = Self(NonZeroU64::new(6).unwrap());
    /// The row for whatever is beyond a cap.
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
        if name == crate::stats::DEFAULT_ENTRANCE { Self::DEFAULT_ENTRANCE } else { Self::of(name) }
    }

    /// The key with one byte cleared, for a table that keeps something else there.
    #[inline]
    pub(crate) fn short(self) -> u64 {
        self.get() & !Self::SPARE_BYTE
    }

    #[inline]
    pub(crate) fn get(self) -> u64 {
        self.0.get()
    }
}

/// The text by which an address is limited.
#[inline(always)]
pub(crate) fn address_text<T: for<'a> From<&'a str>>(address: IpAddr) -> T {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // This is on the path of every request with an address for its origin, where `Display` takes 40 ns. The text
            // is put together in a register, since reading bytes that were just written one by one stalls the processor.
            let (mut text, mut length) = (0_u128, 0);
            for octet in address.octets().into_iter().rev() {
                let digits = DOTTED[usize::from(octet)];
                let width = 4 - digits.leading_zeros() / 8;
                (text, length) = (text << (8 * width) | u128::from(digits), length + width as usize);
            }
            str::from_utf8(&text.to_le_bytes()).map_or("", |text| &text[..length - 1]).into()
        }
        IpAddr::V6(address) => network_text(address).as_str().into(),
    }
}

/// The digits of each octet and then a dot, from the lowest byte up.
static DOTTED: [u32; 256] = {
    let (mut table, mut octet) = ([b'.' as u32; 256], 0);
    while octet < 256 {
        let mut rest = octet as u32;
        loop {
            table[octet] = table[octet] << 8 | (b'0' as u32 + rest % 10);
            rest /= 10;
            if rest == 0 {
                break;
            }
        }
        octet += 1;
    }
    table
};

fn network_text(address: Ipv6Addr) -> SmolStr {
    if address.is_loopback() {
        return SmolStr::new_static("::1");
    }
    format_smolstr!("{}/64", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64))
}

/// The key of an origin or value that a rule names. An IPv6 address stands for its /64, as it does in a call.
pub(crate) fn named_keys(text: &str) -> impl Iterator<Item = Key> {
    let network = text.parse::<Ipv6Addr>().ok().map(|address| Key::of(&address_text::<SmolStr>(address.into())));
    std::iter::once(Key::of(text)).chain(network)
}

/// As much of a caller's text as is kept for display.
pub(crate) fn label(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_address_reads_as_it_displays() {
        for octet in 0..=255 {
            let address = IpAddr::from([octet, 255 - octet, 0, octet]);
            assert_eq!(address_text::<String>(address), address.to_string());
        }
        assert_eq!(address_text::<String>("::ffff:192.0.2.1".parse().unwrap()), "192.0.2.1");
    }
}
