//! The text of an IP address as an origin or an argument.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smol_str::{SmolStr, format_smolstr};

/// The text by which an address is limited. For IPv6 that is its /64.
#[inline]
pub(crate) fn address_text<T: for<'a> From<&'a str>>(address: IpAddr) -> T {
    match unwrapped(address) {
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

/// The IPv4 address that an IPv6 one stands for, as it does on a dual-stack socket or behind NAT64. Any other is itself.
#[inline]
pub(super) fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        address => address.to_canonical(),
    }
}

/// The IPv6 address that `text` is, or the first of the /64 that it is.
#[inline]
pub(super) fn ipv6_in(text: &str) -> Option<Ipv6Addr> {
    text.bytes().take(5).any(|byte| byte == b':').then(|| text.strip_suffix("/64").unwrap_or(text).parse().ok())?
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
    // The second is a network's own NAT64 prefix, in which each address is another IPv4 client.
    if address.is_loopback() || address.segments()[..3] == [0x64, 0xff9b, 1] {
        return format_smolstr!("{address}");
    }
    format_smolstr!("{}/64", Ipv6Addr::from_bits(address.to_bits() >> 64 << 64))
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
