//! Ant patterns, as Spring's `AntPathMatcher` reads them.

use regex_syntax::hir::{Dot, Hir};

use super::{
    MAX_COST, Parsed, Syntax, TOO_LARGE,
    java::{self, repeat},
};

const STRAY_BRACE: &str = "has a brace that is taken as written; a variable is {name} or {name:regex}, with no / in it";
const CATCH_ALL: &str = "has a variable that stands for one segment; for any number of them write **";

/// Whether `text` stands only for itself.
pub(super) fn is_plain(text: &str) -> bool {
    !text.contains(['*', '?', '{'])
}

pub(super) fn parse(pattern: &str) -> Result<Parsed, String> {
    let mut parsed = Parsed { hir: Hir::empty(), cost: pattern.len() * java::COST_OF_A_CHARACTER, doubt: None };
    let slash = || Hir::literal(*b"/");
    let mut parts = Vec::new();
    for text in pattern.split('/').filter(|text| !text.is_empty()) {
        parts.push(match text {
            "**" => repeat(Hir::concat(vec![slash(), repeat(Hir::dot(Dot::AnyChar), 0, None)]), 0, Some(1)),
            _ => Hir::concat(vec![slash(), segment(text, &mut parsed)?]),
        });
    }
    parts.extend(pattern.ends_with('/').then(slash));
    Ok(Parsed { hir: Hir::concat(parts), ..parsed })
}

fn segment(text: &str, whole: &mut Parsed) -> Result<Hir, String> {
    let one = || Hir::dot(Dot::AnyCharExcept('/'));
    let (mut parts, mut rest, mut is_any_text) = (Vec::new(), text, true);
    while let Some(first) = rest.chars().next() {
        let (token, after) = rest.split_at(variable_length(rest).unwrap_or(first.len_utf8()));
        let is_variable = first == '{' && token.len() > 1;
        is_any_text &= first == '*' || is_variable && !token.contains(':');
        parts.push(match first {
            '?' => one(),
            '*' => repeat(one(), 0, None),
            _ if !is_variable => Hir::literal(token.as_bytes()),
            _ if let Some((_, regex)) = token[..token.len() - 1].split_once(':') => {
                let inner = java::parse(regex, Syntax::Ant)?;
                (whole.cost, whole.doubt) = (whole.cost + inner.cost, whole.doubt.or(inner.doubt));
                inner.hir
            }
            _ => repeat(one(), 0, None),
        });
        if whole.cost > MAX_COST {
            return Err(TOO_LARGE.into());
        } else if token == "{" {
            whole.doubt = Some(STRAY_BRACE);
            // The search for its end read all the rest, and many such searches would take long.
            whole.cost += rest.len();
        } else if token.starts_with("{*") {
            whole.doubt = Some(CATCH_ALL);
        }
        rest = after;
    }
    // `/users/{id}` does not hold `/users/`, though `/users/*` does.
    Ok(if is_any_text && text.contains('{') { repeat(one(), 1, None) } else { Hir::concat(parts) })
}

/// The length of the `{..}` that `text` starts with.
fn variable_length(text: &str) -> Option<usize> {
    let (mut depth, mut is_escaped) = (1, false);
    let inside = text.strip_prefix('{')?.bytes().position(|byte| {
        if !is_escaped {
            depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        }
        is_escaped = !is_escaped && byte == b'\\';
        depth == 0
    })?;
    (inside > 0).then_some(inside + 2)
}
