//! The one spelling by which a value is limited.
//!
//! A handler that parses its input takes `7`, `007` and `+7` for one number, and likewise the forms of a UUID or of an
//! IPv6 address. If each had a limit of its own, a caller could dodge any limit.

use std::fmt::Write;

use arrayvec::ArrayString;

use super::{
    Key,
    address::{address_text, ipv6_in},
};

type Text = ArrayString<48>;

/// Gives `visit` the key of `value`, and its usual spelling.
#[inline]
pub(crate) fn with_value<R>(value: &str, visit: impl FnOnce(Key, &str) -> R) -> R {
    match may_vary(value).then(|| respell(value)).flatten() {
        Some((key, text)) => visit(key, &text),
        None => visit(Key::of(value), value),
    }
}

/// False for nearly all values that are spelled as usual, which then need no more work.
#[inline]
pub(crate) fn may_vary(value: &str) -> bool {
    match value.as_bytes() {
        bytes if bytes.len() == 36 && bytes[8] == b'-' => {
            bytes.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase())
        }
        bytes => {
            matches!(bytes, [b'0' | b'+' | b'-', ..])
                || matches!(bytes.len(), 32 | 38)
                || bytes.iter().take(5).any(|byte| *byte == b':')
        }
    }
}

fn respell(value: &str) -> Option<(Key, Text)> {
    let address =
        || ipv6_in(value).and_then(|address| Text::from(&address_text::<smol_str::SmolStr>(address.into())).ok());
    match integer(value).or_else(address) {
        Some(text) => Some((Key::of(&text), text)),
        None => uuid(value),
    }
}

fn integer(value: &str) -> Option<Text> {
    let digits = value.strip_prefix(['+', '-']).unwrap_or(value);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (digits, mut text) = (digits.trim_start_matches('0'), Text::new());
    let sign = if value.starts_with('-') { "-" } else { "" };
    if digits.is_empty() { write!(text, "0") } else { write!(text, "{sign}{digits}") }.ok().map(|()| text)
}

/// Thirty-two hex digits are as often a hash or an API key, so those are shown without hyphens.
fn uuid(value: &str) -> Option<(Key, Text)> {
    let braced = || value.strip_prefix('{')?.strip_suffix('}');
    let mut text = Text::from(braced().or_else(|| value.strip_prefix("urn:uuid:")).unwrap_or(value)).ok()?;
    text.make_ascii_lowercase();
    let mut whole = text;
    if text.len() == 32 && text.is_ascii() {
        whole.clear();
        write!(whole, "{}-{}-{}-{}-{}", &text[..8], &text[8..12], &text[12..16], &text[16..20], &text[20..]).ok()?;
    }
    let fits =
        |(at, byte): (usize, u8)| if matches!(at, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    (whole.len() == 36 && whole.bytes().enumerate().all(fits)).then(|| (Key::of(&whole), text))
}
