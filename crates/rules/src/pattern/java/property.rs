//! The sets that `\p{..}` names. Each is defined in the `regex` crate's syntax, which has Unicode's tables.

use regex_syntax::hir::{Class, ClassUnicode, HirKind};

use super::{Flags, ranges};

type Ascii = &'static [(char, char)];

/// Each name with its usual meaning, and with that under `(?U)` or after `Is`.
#[rustfmt::skip]
const POSIX: &[(&str, Ascii, &str)] = &[
    ("Alnum", &[('0', '9'), ('A', 'Z'), ('a', 'z')], r"[\p{Alphabetic}\d]"),
    ("Alpha", &[('A', 'Z'), ('a', 'z')], r"\p{Alphabetic}"),
    ("Blank", &[('\t', '\t'), (' ', ' ')], r"[\t\p{Zs}]"),
    ("Cntrl", &[('\0', '\x1f'), ('\x7f', '\x7f')], r"\p{Cc}"),
    ("Digit", &[('0', '9')], r"\d"),
    ("Graph", &[('!', '~')], r"[^\s\p{Cc}\p{Cn}]"),
    ("Lower", &[('a', 'z')], r"\p{Lowercase}"),
    ("Print", &[(' ', '~')], r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Punct", &[('!', '/'), (':', '@'), ('[', '`'), ('{', '~')], r"\pP"),
    ("Space", &[('\t', '\r'), (' ', ' ')], r"\s"),
    ("Upper", &[('A', 'Z')], r"\p{Uppercase}"),
    ("Word", &[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')], r"\w"),
    ("XDigit", &[('0', '9'), ('A', 'F'), ('a', 'f')], r"[\d\p{Hex_Digit}]"),
];

const JAVA_ONLY: &[(&str, &str)] = &[
    ("all", r"\p{Any}"),
    ("L1", r"[\x00-\xff]"),
    ("LD", r"[\pL\d]"),
    ("IsHexDigit", r"[\d\p{Hex_Digit}]"),
    ("IsHex_Digit", r"[\d\p{Hex_Digit}]"),
    ("InBasicLatin", r"\p{ASCII}"),
    ("InCJKUnifiedIdeographs", r"[\x{4e00}-\x{9fff}]"),
    ("InCJK_Unified_Ideographs", r"[\x{4e00}-\x{9fff}]"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaDigit", r"\d"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaISOControl", r"\p{Cc}"),
    ("javaLetter", r"\pL"),
    ("javaLetterOrDigit", r"[\pL\d]"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaSpaceChar", r"\pZ"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaWhitespace", r"[\t-\r\x1c-\x1f\pZ--\xa0\x{2007}\x{202f}]"),
];

pub(super) fn named(name: &str, flags: Flags) -> Option<ClassUnicode> {
    let bare = name.strip_prefix("Is").unwrap_or(name);
    if flags.ignore_case {
        // A property of one case then stands for every case.
        match bare.rsplit('=').next()? {
            "Lu" | "Ll" | "Lt" => return class(r"\p{LC}"),
            "Lower" | "Upper" if bare == name && !flags.unicode_classes => return posix("Alpha", flags),
            "Lower" | "Upper" | "Lowercase" | "Uppercase" | "Titlecase" | "javaLowerCase" | "javaUpperCase" => {
                return class(r"\p{Cased}");
            }
            _ => {}
        }
    }
    let java_only = || JAVA_ONLY.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    posix(bare, Flags { unicode_classes: flags.unicode_classes || bare != name, ..flags })
        .or_else(|| class(java_only()?.1))
        .or_else(|| class(&format!(r"\p{{{name}}}")))
}

pub(super) fn posix(name: &str, flags: Flags) -> Option<ClassUnicode> {
    let (_, ascii, unicode) = POSIX.iter().find(|(known, ..)| *known == name)?;
    if flags.unicode_classes { class(unicode) } else { Some(ranges(ascii)) }
}

pub(super) fn class(definition: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(definition).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        // A set of one, such as `\p{Zl}`.
        HirKind::Literal(text) => str::from_utf8(&text.0).ok()?.chars().next().map(|only| ranges(&[(only, only)])),
        HirKind::Class(Class::Bytes(_)) => Some(ClassUnicode::empty()),
        _ => None,
    }
}
