//! Cuts a long TOML document between its rules.
//!
//! The parser builds a whole tree before any cap can apply, and that takes up to 500 times the size of the text. So it
//! is given one short piece at a time.

use toml_parser::{Source, lexer::TokenKind};
use tower_sentinel_core::rules::{RuleError, format::Lines};

use crate::format::{MAX_SLOW_VALUES, too_many_values};

/// A piece's weight is its tokens, and this many more for each that may start a table or a list.
const TABLE_WEIGHT: usize = 6;
const USUAL_WEIGHT: usize = 50_000;
/// Keeps the tree of a piece that cannot be cut to about 500 MB.
const MAX_WEIGHT: usize = 4_000_000;

/// A document of its own, whose lists continue those of the pieces before it.
pub(super) struct Piece {
    pub(super) text: String,
    /// The lines of the whole document that come before its first.
    pub(super) lines_before: usize,
}

pub(super) fn cut(text: &str) -> Result<Vec<Piece>, RuleError> {
    let (mut pieces, mut start, mut opening, mut lines_before) = (Vec::new(), 0, "", 0);
    let (mut weight, mut values, mut depth, mut line_start) = (0, 0, 0_usize, 0);
    // The `flow = [` that is open, if it is at the top level.
    let (mut list, mut is_top_level, mut previous) = (None, true, TokenKind::Newline);
    for token in Source::new(text).lex() {
        let (kind, at) = (token.kind(), token.span().start());
        let is_header = kind == TokenKind::LeftSquareBracket && depth == 0 && previous == TokenKind::Newline;
        // Where this piece may end and how, and where the next then starts and how.
        let boundary = match (kind, list) {
            _ if is_header && starts_rule(&text[at..]) => Some(("", at, "")),
            (TokenKind::Comma, Some(list)) if depth == 1 && previous == TokenKind::RightCurlyBracket => {
                Some(("]", at + 1, list))
            }
            _ => None,
        };
        if let Some((closing, next, next_opening)) = boundary.filter(|_| weight > USUAL_WEIGHT) {
            pieces.push(Piece { text: [opening, &text[start..at], closing].concat(), lines_before });
            lines_before += text[start..at].matches('\n').count();
            (start, opening, weight) = (next, next_opening, 0);
        }
        is_top_level &= !is_header;
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                if depth == 0 {
                    list = (is_top_level && kind == TokenKind::LeftSquareBracket).then(|| &text[line_start..=at]);
                }
                (depth, values, weight) = (depth + 1, values + 1, weight + TABLE_WEIGHT);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => depth = depth.saturating_sub(1),
            TokenKind::Dot => (values, weight) = (values + 2, weight + TABLE_WEIGHT),
            TokenKind::Equals => values += 2,
            TokenKind::Comma => values += 1,
            TokenKind::Newline => line_start = token.span().end(),
            _ => {}
        }
        if kind != TokenKind::Whitespace {
            previous = kind;
        }
        weight += 1;
        if values > MAX_SLOW_VALUES {
            return Err(too_many_values());
        } else if weight > MAX_WEIGHT {
            let message = format!("one rule is longer than TOML's limit of about {MAX_WEIGHT} tokens; use JSON");
            return Err(RuleError::new(message).at_line(Lines::new(&text[..at]).at(at)));
        }
    }
    pieces.push(Piece { text: [opening, &text[start..]].concat(), lines_before });
    Ok(pieces)
}

/// Whether `text` starts with a header such as `[[flow]]`, and not one of a table inside a rule.
fn starts_rule(text: &str) -> bool {
    text.starts_with("[[") && text.bytes().find(|byte| b".]\n".contains(byte)) == Some(b']')
}
