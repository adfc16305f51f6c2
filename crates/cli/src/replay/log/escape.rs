//! Undoes the backslash escapes of nginx, Apache and JSON, which do not contradict each other.

use std::borrow::Cow;

/// Bytes that are not UTF-8 become U+FFFD, as they do when a log has them unescaped.
pub(super) fn unescaped(text: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', text.as_bytes()).is_none() {
        return text.into();
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        rest = if let Some((byte, after)) = byte(escape) {
            bytes.push(byte);
            after
        } else if let Some((character, after)) = character(escape) {
            bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            after
        } else {
            bytes.push(b'\\');
            escape
        };
    }
    bytes.extend(rest.as_bytes());
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// `escape` follows a backslash.
fn byte(escape: &str) -> Option<(u8, &str)> {
    let byte = match escape.bytes().next()? {
        b'x' => return hex(&escape[1..], 2).map(|(byte, rest)| (byte as u8, rest)),
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        itself @ (b'"' | b'\\' | b'/') => itself,
        _ => return None,
    };
    Some((byte, &escape[1..]))
}

/// JSON writes a character as one UTF-16 unit, or as two.
fn character(escape: &str) -> Option<(char, &str)> {
    let (first, rest) = hex(escape.strip_prefix('u')?, 4)?;
    char::from_u32(first.into()).map(|character| (character, rest)).or_else(|| {
        let (second, rest) = hex(rest.strip_prefix("\\u")?, 4)?;
        Some((char::decode_utf16([first, second]).next()?.ok()?, rest))
    })
}

fn hex(text: &str, digits: usize) -> Option<(u16, &str)> {
    let (number, rest) = text.split_at_checked(digits).filter(|(number, _)| !number.starts_with('+'))?;
    Some((u16::from_str_radix(number, 16).ok()?, rest))
}
