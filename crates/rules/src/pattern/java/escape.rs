//! What follows a backslash.

use regex_syntax::hir::{ClassUnicode, Look};

use super::{Parser, Read, invalid, property, ranges, unsupported};

pub(super) const VERTICAL_SPACE: &[(char, char)] = &[('\n', '\r'), ('\u{85}', '\u{85}'), ('\u{2028}', '\u{2029}')];
const BAD_CODE: &str = "an escape has no valid character code";
const UNKNOWN_PROPERTY: &str =
    r"has a \p{..} that is unknown or not supported; in place of a Unicode block, name a script, as in \p{IsHan}";
const ASCII_BOUNDARY: &str = r"has \b or \B, for which only ASCII makes a word, even under (?U)";
const ANGLE: &str = r"has \< or \>, which as in Java is just that character; for a word's edge write \b";

pub(super) enum Escape {
    /// A code point, which may be a surrogate.
    Char(u32),
    Set(ClassUnicode),
    Look(Look),
    LineBreak,
}

/// Replaces each `\Q..\E` by escapes of its characters.
pub(super) fn unquote(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let inside;
            (inside, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            plain.extend(inside.chars().flat_map(char::escape_unicode));
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            plain.extend(["\\", escaped]);
        }
    }
    plain + rest
}

impl Parser<'_> {
    pub(super) fn escape(&mut self) -> Read<Escape> {
        let letter = self.next_verbatim("it ends in a backslash")?;
        let code = match letter {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' | 'h' | 'H' | 'v' | 'V' | 'p' | 'P' => return self.set(letter),
            'b' | 'B' => return self.boundary(letter).map(Escape::Look),
            'A' | 'G' => return Ok(Escape::Look(Look::Start)),
            'z' | 'Z' => return Ok(Escape::Look(Look::End)),
            'R' => return Ok(Escape::LineBreak),
            '1'..='9' | 'k' => return unsupported("a back-reference"),
            'X' => return unsupported(r"\X"),
            'N' => return unsupported("a character's Unicode name"),
            'a' => 0x07,
            't' => 0x09,
            'n' => 0x0a,
            'f' => 0x0c,
            'r' => 0x0d,
            'e' => 0x1b,
            'c' => u32::from(self.next_verbatim(BAD_CODE)?) ^ 0x40,
            '0' => self.octal()?,
            'x' => self.hex(2)?,
            'u' => self.utf16()?,
            'U' => self.hex(8)?,
            _ if letter.is_ascii_alphabetic() => return invalid(&format!(r"\{letter} is not an escape")),
            _ => letter.into(),
        };
        if matches!(letter, '<' | '>') {
            self.doubt = Some(ANGLE);
        }
        Ok(Escape::Char(code))
    }

    fn set(&mut self, letter: char) -> Read<Escape> {
        let mut set = match letter.to_ascii_lowercase() {
            'd' => property::posix("Digit", self.flags),
            's' => property::posix("Space", self.flags),
            'w' => property::posix("Word", self.flags),
            'h' => property::class(r"[\t\x{180e}\p{Zs}]"),
            'v' => Some(ranges(VERTICAL_SPACE)),
            _ if self.eat("{") => property::named(self.until('}', "a property's name is not closed")?, self.flags),
            _ => property::named(&self.next_verbatim("a property has no name")?.to_string(), self.flags),
        }
        .ok_or(UNKNOWN_PROPERTY)?;
        if letter.is_ascii_uppercase() {
            set.negate();
        }
        // Looking a property up takes about as long as compiling this many bytes.
        self.charge(4 * size_of_val(set.ranges()))?;
        Ok(Escape::Set(set))
    }

    fn boundary(&mut self, letter: char) -> Read<Look> {
        if self.flags.unicode_classes {
            self.doubt = Some(ASCII_BOUNDARY);
        }
        Ok(match () {
            () if letter == 'B' => Look::WordAsciiNegate,
            () if self.eat("{g}") => return unsupported(r"\b{g}"),
            () if self.eat("{start}") => Look::WordStartAscii,
            () if self.eat("{end}") => Look::WordEndAscii,
            () if self.eat("{start-half}") => Look::WordStartHalfAscii,
            () if self.eat("{end-half}") => Look::WordEndHalfAscii,
            () => Look::WordAscii,
        })
    }

    /// As many as three digits, while the value fits a byte.
    fn octal(&mut self) -> Read<u32> {
        let longest = (1..=3).rev().find_map(|length| {
            let digits = self.rest.get(..length).filter(|digits| !digits.starts_with('+'))?;
            Some((length, u8::from_str_radix(digits, 8).ok()?))
        });
        let Some((length, code)) = longest else { return invalid(BAD_CODE) };
        self.rest = &self.rest[length..];
        Ok(code.into())
    }

    /// `length` digits, or any number in braces.
    fn hex(&mut self, length: usize) -> Read<u32> {
        let digits: String = match self.eat("{") {
            true => self.until('}', BAD_CODE)?.trim().into(),
            false => (0..length).map(|_| self.next(BAD_CODE)).collect::<Read<_>>()?,
        };
        match u32::from_str_radix(&digits, 16) {
            Ok(code) if code <= char::MAX.into() && !digits.starts_with('+') => Ok(code),
            _ => invalid(BAD_CODE),
        }
    }

    /// Two escapes that make a surrogate pair are one character.
    fn utf16(&mut self) -> Read<u32> {
        let (high, rest) = (self.hex(4)?, self.rest);
        if (0xd800..0xdc00).contains(&high)
            && self.eat(r"\u")
            && let Ok(low @ 0xdc00..0xe000) = self.hex(4)
        {
            return Ok(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
        }
        self.rest = rest;
        Ok(high)
    }
}
