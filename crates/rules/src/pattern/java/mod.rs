//! Reads a regular expression as `java.util.regex` does.
//!
//! What Java refuses and the `regex` crate accepts, such as `(?P<id>..)`, has that crate's meaning. The result only
//! has to say whether a whole text matches, so captures and laziness are dropped.

mod class;
mod escape;
mod property;

use regex_syntax::hir::{Class, ClassUnicode, Hir, Look, Repetition};

use self::{class::ranges, escape::Escape};
use super::{MAX_COST, Parsed, Syntax, TOO_LARGE};

/// What parsing is counted as, in the bytes of a pattern's cost.
pub(super) const COST_OF_A_CHARACTER: usize = 32;
/// Compiling recurses, and twice this can overflow a 2 MiB stack in a debug build.
const MAX_NESTING: usize = 60;

const POSSESSIVE: &str = "has a possessive quantifier such as ++, which acts as a plain one and so may match more";
const COUNT_OF_NOTHING: &str = "has a count that repeats nothing; to repeat a repetition, put it in a group";

type Read<T> = Result<T, String>;

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    unicode_case: bool,
    unicode_classes: bool,
    dot_all: bool,
    multiline: bool,
    unix_lines: bool,
    comments: bool,
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    /// The expression is an Ant variable's, so it sees one segment of a path.
    in_segment: bool,
    depth: usize,
    cost: usize,
    doubt: Option<&'static str>,
}

pub(super) fn parse(text: &str, syntax: Syntax) -> Read<Parsed> {
    let mut parser = Parser {
        rest: &escape::unquote(text),
        flags: Flags { dot_all: syntax != Syntax::Regex, ..Flags::default() },
        in_segment: syntax == Syntax::Ant,
        depth: 0,
        cost: text.len() * COST_OF_A_CHARACTER,
        doubt: None,
    };
    let hir = parser.alternation()?;
    if !parser.rest.is_empty() {
        return invalid("a ) closes no group");
    }
    Ok(Parsed { hir, cost: parser.cost, doubt: parser.doubt })
}

pub(super) fn repeat(hir: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(hir) })
}

fn invalid<T>(cause: &str) -> Read<T> {
    Err(format!("is not a valid regular expression: {cause}"))
}

fn unsupported<T>(feature: &str) -> Read<T> {
    Err(format!("has {feature}, which is not supported in a regular expression"))
}

impl<'a> Parser<'a> {
    fn alternation(&mut self) -> Read<Hir> {
        let mut branches = vec![self.sequence()?];
        while self.eat("|") {
            branches.push(self.sequence()?);
        }
        Ok(Hir::alternation(branches))
    }

    fn sequence(&mut self) -> Read<Hir> {
        let mut parts = Vec::new();
        while self.peek().is_some_and(|next| next != '|' && next != ')') {
            if let Some(atom) = self.atom()? {
                parts.push(self.quantified(atom)?);
            }
        }
        Ok(Hir::concat(parts))
    }

    /// `None` for a group that only sets flags.
    fn atom(&mut self) -> Read<Option<Hir>> {
        if self.peek() == Some('{') {
            self.doubt = Some(COUNT_OF_NOTHING);
            return Ok(Some(Hir::empty()));
        }
        let Flags { dot_all, multiline, unix_lines, .. } = self.flags;
        let line = |whole, unix, any| {
            if !multiline {
                whole
            } else if unix_lines {
                unix
            } else {
                any
            }
        };
        let item = match self.next("the pattern ends early")? {
            '(' => return self.group(),
            '*' | '+' | '?' => return invalid("a *, + or ? has nothing to repeat"),
            '[' => Escape::Set(self.outer_class()?),
            '\\' => self.escape()?,
            '^' => Escape::Look(line(Look::Start, Look::StartLF, Look::StartCRLF)),
            '$' => Escape::Look(line(Look::End, Look::EndLF, Look::EndCRLF)),
            '.' => {
                let ends: &[_] = &[('\n', '\n'), ('\r', '\r'), ('\u{85}', '\u{85}'), ('\u{2028}', '\u{2029}')];
                let mut set = ranges(
                    &ends[..if dot_all {
                        0
                    } else if unix_lines {
                        1
                    } else {
                        ends.len()
                    }],
                );
                set.negate();
                Escape::Set(set)
            }
            other => Escape::Char(other.into()),
        };
        Ok(Some(match item {
            Escape::Char(code) => self.span(code, code).map(|set| self.one_of(set))?,
            Escape::Set(set) => self.one_of(set),
            // They stand for the ends of the segment, where the slashes around it already are.
            Escape::Look(Look::Start | Look::End) if self.in_segment => Hir::empty(),
            Escape::Look(look) => Hir::look(look),
            Escape::LineBreak => {
                Hir::alternation(vec![Hir::literal(*b"\r\n"), self.one_of(ranges(escape::VERTICAL_SPACE))])
            }
        }))
    }

    fn one_of(&self, mut set: ClassUnicode) -> Hir {
        if self.in_segment {
            set.difference(&ranges(&[('/', '/')]));
        }
        Hir::class(Class::Unicode(set))
    }

    fn group(&mut self) -> Read<Option<Hir>> {
        let outer = self.flags;
        if self.eat("?") {
            if ["=", "!", "<=", "<!"].iter().any(|start| self.eat(start)) {
                return unsupported("look-around");
            } else if self.eat(">") {
                return unsupported("an atomic group");
            } else if self.eat("<") || self.eat("P<") {
                let name = self.until('>', "a group's name is not closed by >")?;
                if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.[]".contains(c)) {
                    return invalid("a group's name is not letters and digits");
                }
            } else if self.set_flags()? == ')' {
                return Ok(None);
            }
        }
        let inner = self.nested(Self::alternation)?;
        self.next("a group is not closed")?;
        self.flags = outer;
        Ok(Some(inner))
    }

    /// Returns the `:` or `)` that ends them.
    fn set_flags(&mut self) -> Read<char> {
        let mut on = true;
        loop {
            match self.next("a group is not closed")? {
                end @ (':' | ')') => return Ok(end),
                '-' if on => on = false,
                'i' => self.flags.ignore_case = on,
                'u' => self.flags.unicode_case = on,
                'U' => (self.flags.unicode_classes, self.flags.unicode_case) = (on, on),
                's' => self.flags.dot_all = on,
                'm' => self.flags.multiline = on,
                'd' => self.flags.unix_lines = on,
                'R' => self.flags.unix_lines = !on,
                'x' => self.flags.comments = on,
                other => return invalid(&format!("{other:?} is not a flag")),
            }
        }
    }

    fn quantified(&mut self, atom: Hir) -> Read<Hir> {
        let (min, max) = match () {
            () if self.eat("?") => (0, Some(1)),
            () if self.eat("*") => (0, None),
            () if self.eat("+") => (1, None),
            () if self.eat("{") => self.counts()?,
            () => return Ok(atom),
        };
        if !self.eat("?") && self.eat("+") {
            self.doubt = Some(POSSESSIVE);
        }
        let repeated = repeat(atom, min, max);
        if !matches!(self.peek(), Some('?' | '*' | '+')) {
            return Ok(repeated);
        }
        // Stacked quantifiers deepen the tree as groups do, and stay counted so that those around them cannot add more.
        self.depth += 1;
        self.nested(|_| Ok(()))?;
        self.quantified(repeated)
    }

    fn counts(&mut self) -> Read<(u32, Option<u32>)> {
        const NO_COUNT: &str = r"a { starts no count such as {2,5}; for a brace write \{";
        let inside = self.until('}', NO_COUNT)?;
        let number = |text: &str| match text.trim().parse() {
            Ok(number) if !text.contains('+') => Ok(number),
            _ => invalid(NO_COUNT),
        };
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let (min, max) = (number(min)?, (!max.trim().is_empty()).then(|| number(max)).transpose()?);
        if max.is_some_and(|max| max < min) { invalid("a count's range runs backwards") } else { Ok((min, max)) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        if self.depth >= MAX_NESTING {
            return Err(format!("is nested deeper than the limit of {MAX_NESTING} levels"));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn charge(&mut self, cost: usize) -> Read<()> {
        self.cost += cost;
        if self.cost > MAX_COST { Err(TOO_LARGE.into()) } else { Ok(()) }
    }

    /// The next character that is not a space or a comment under `(?x)`.
    fn peek(&mut self) -> Option<char> {
        while self.flags.comments {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
            let Some(comment) = self.rest.strip_prefix('#') else { break };
            self.rest = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        }
        self.rest.chars().next()
    }

    fn next(&mut self, if_missing: &str) -> Read<char> {
        self.peek();
        self.next_verbatim(if_missing)
    }

    fn next_verbatim(&mut self, if_missing: &str) -> Read<char> {
        let Some(next) = self.rest.chars().next() else { return invalid(if_missing) };
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char, if_missing: &str) -> Read<&'a str> {
        let Some((inside, rest)) = self.rest.split_once(end) else { return invalid(if_missing) };
        self.rest = rest;
        Ok(inside)
    }
}
