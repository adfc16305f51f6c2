//! Classes in square brackets, and letter case.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::{Escape, Parser, Read, invalid};

const UNCLOSED: &str = "a [ is not closed";
const BRACKET_CLASS: &str = r"has a class like [:alpha:], which as in Java is just those characters; write \p{Alpha}";
const SET_OPERATOR: &str = "has -- or ~~ in a class, which as in Java are just characters; to subtract write &&[^..]";

pub(super) fn ranges(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(first, last)| ClassUnicodeRange::new(first, last)))
}

type Operator = fn(&mut ClassUnicode, &ClassUnicode);

const JAVA: &[(&str, Operator)] = &[("&&", ClassUnicode::intersect)];
const RUST: &[(&str, Operator)] =
    &[("&&", ClassUnicode::intersect), ("--", ClassUnicode::difference), ("~~", ClassUnicode::symmetric_difference)];

impl Parser<'_> {
    /// Reads what follows a `[`.
    pub(super) fn outer_class(&mut self) -> Read<ClassUnicode> {
        let (rest, doubt) = (self.rest, self.doubt);
        self.class(JAVA).or_else(|error| {
            (self.rest, self.doubt) = (rest, doubt);
            self.class(RUST).or(Err(error))
        })
    }

    fn class(&mut self, operators: &[(&str, Operator)]) -> Read<ClassUnicode> {
        let name = self.rest.strip_prefix(':').map(|name| name.trim_start_matches(|c| matches!(c, '^' | 'a'..='z')));
        if name.is_some_and(|after| after.starts_with(":]")) {
            self.doubt = Some(BRACKET_CLASS);
        }
        let is_negated = self.rest.strip_prefix('^').map(|rest| self.rest = rest).is_some();
        let mut set = self.operand(operators, true)?;
        while let Some((_, apply)) = operators.iter().find(|(sign, _)| self.eat(sign)) {
            // An operator with nothing on one side does nothing.
            match (&mut set, self.operand(operators, false)?) {
                (Some(set), Some(other)) => apply(set, &other),
                (set, other) => *set = set.take().or(other),
            }
            self.charge(set.as_ref().map_or(0, |set| size_of_val(set.ranges())))?;
        }
        self.next(UNCLOSED)?;
        let mut set = set.unwrap_or_else(ClassUnicode::empty);
        if is_negated {
            set.negate();
        }
        self.charge(size_of_val(set.ranges()))?;
        Ok(set)
    }

    /// The union of the items before the next operator or the end. A `]` that comes first is an item.
    fn operand(&mut self, operators: &[(&str, Operator)], mut is_first: bool) -> Read<Option<ClassUnicode>> {
        let at_operator = |this: &Self| operators.iter().any(|(sign, _)| this.rest.starts_with(sign));
        let mut union: Option<Vec<ClassUnicodeRange>> = None;
        while (self.peek() != Some(']') || is_first) && !at_operator(self) {
            if !is_first && (self.rest.starts_with("--") || self.rest.starts_with("~~")) {
                self.doubt = Some(SET_OPERATOR);
            }
            // The `regex` crate starts no range at a leading `]`.
            let is_alone = std::mem::take(&mut is_first) && operators.len() > JAVA.len() && self.rest.starts_with(']');
            let set = match self.eat("[") {
                true => self.nested(|this| this.class(operators))?,
                false => match self.member()? {
                    Escape::Set(set) => set,
                    Escape::Char(first) => {
                        self.peek();
                        let is_range = !is_alone
                            && !at_operator(self)
                            && !self.rest.starts_with("-]")
                            && !self.rest.starts_with("-[");
                        match if is_range && self.eat("-") { self.member()? } else { Escape::Char(first) } {
                            Escape::Char(last) if first <= last => self.span(first, last)?,
                            _ => return invalid("a range in a class runs backwards, or does not end in a character"),
                        }
                    }
                    Escape::Look(_) | Escape::LineBreak => {
                        return invalid("a class has an escape that is no character");
                    }
                },
            };
            union.get_or_insert_default().extend(set.iter());
        }
        Ok(union.map(ClassUnicode::new))
    }

    fn member(&mut self) -> Read<Escape> {
        match self.next(UNCLOSED)? {
            '\\' => self.escape(),
            other => Ok(Escape::Char(other.into())),
        }
    }

    /// The code points from `first` to `last`, in either case under `(?i)`. No text holds a surrogate.
    pub(super) fn span(&mut self, first: u32, last: u32) -> Read<ClassUnicode> {
        let (start, end) = (char::from_u32(first).unwrap_or('\u{e000}'), char::from_u32(last).unwrap_or('\u{d7ff}'));
        let mut set = ClassUnicode::new((start <= end).then(|| ClassUnicodeRange::new(start, end)));
        if self.flags.ignore_case && self.flags.unicode_case {
            // Folding visits each code point.
            self.charge((last - first) as usize)?;
            set.case_fold_simple();
        } else if self.flags.ignore_case {
            let letters = (start..=end.min('z')).filter(char::is_ascii_alphabetic);
            let others = letters.map(|letter| char::from(letter as u8 ^ 0x20));
            set.union(&ClassUnicode::new(others.map(|letter| ClassUnicodeRange::new(letter, letter))));
        }
        Ok(set)
    }
}
