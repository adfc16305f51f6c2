//! Finds fields by the text between them, in one pass over a line.

use super::{
    fields::{Field, Slot, Slots, Values},
    keys::Keys,
    proxies::address,
};

const LOCAL_TIME_BYTES: usize = "10/Oct/2026:13:55:36 -0700".len();

/// A compiled template. Whatever a line has after the template's last text is ignored.
pub(super) struct Pattern {
    start: String,
    steps: Vec<Step>,
}

/// A variable, and the text that follows it.
struct Step {
    slot: Option<Slot>,
    end: End,
    then: String,
}

/// Where a variable's value ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// Where the text that follows it first appears.
    First,
    /// The same, but past the spaces inside `a, b` and `a : b`.
    List,
    /// The same, but past the spaces inside `GET / HTTP/1.1`.
    RequestLine,
    /// The same, unless the value is an address: that is the client, in a line with one more field in front.
    Ident,
    /// After the fixed width of `$time_local`.
    LocalTime,
    /// Where `$time_local` follows. A client chooses the user's name that stands there, brackets and all.
    BeforeLocalTime,
    /// At the slash that starts a path.
    BeforePath,
    /// At the end of the line.
    Last,
}

impl Pattern {
    /// Adds the slots that the pattern fills to `slots`.
    pub(super) fn new(template: &str, keys: &Keys, slots: &mut Slots) -> Result<Self, String> {
        let (start, variables) = split(&template.replace("$uri$is_args$args", "$request_uri"));
        let mut steps = Vec::new();
        for (index, (name, then)) in variables.iter().enumerate() {
            let (slot, next) = (keys.slot(name), variables.get(index + 1).map(|(next, _)| next.as_str()));
            let end = match (name.as_str(), then.as_str(), next) {
                ("time_local", ..) => End::LocalTime,
                (_, "", None) => End::Last,
                (_, "", Some("request_uri" | "uri")) => End::BeforePath,
                (_, "", Some(next)) if slot.is_none() && keys.slot(next).is_none() => continue,
                (_, "", Some(next)) => return Err(format!("nothing shows where ${name} ends and ${next} starts")),
                (_, " ", _) if is_list(name) => End::List,
                ("request", " ", _) => End::RequestLine,
                ("remote_ident", ..) => End::Ident,
                ("remote_user", _, Some("time_local")) => End::BeforeLocalTime,
                _ => End::First,
            };
            slot.into_iter().for_each(|slot| slots.insert(slot));
            steps.push(Step { slot, end, then: then.clone() });
        }
        Ok(Self { start, steps })
    }

    /// Puts the fields of `text` in `values`, if it fits.
    pub(super) fn find<'a>(&self, text: &'a str, values: &mut Values<'a>) -> Option<()> {
        let mut rest = after(text, &self.start)?;
        for (index, step) in self.steps.iter().enumerate() {
            let (value, following) = rest.split_at_checked(self.length(index, rest, values.has_escapes)?)?;
            if let Some(slot) = step.slot {
                values.set(slot, value);
            }
            rest = after(following, &step.then)?;
        }
        Some(())
    }

    /// The length of the value that `rest` starts with.
    fn length(&self, index: usize, rest: &str, has_escapes: bool) -> Option<usize> {
        let (Step { end, then, .. }, text) = (&self.steps[index], rest.as_bytes());
        let first = |accept: &dyn Fn(usize) -> bool| first(text, then.as_bytes(), accept);
        match end {
            End::First if has_escapes && then.starts_with('"') => first(&|at| !is_escaped(text, at)),
            End::First => first(&|_| true),
            End::List => first(&|at| {
                let (before, after) = text.split_at(at);
                !(before.ends_with(b",") || before.ends_with(b" :") || after.starts_with(b" : "))
            }),
            End::RequestLine if text.starts_with(b"- ") => Some(1),
            End::RequestLine => memchr::memchr_iter(b' ', text).nth(2),
            End::Ident => first(&|_| true).filter(|end| &rest[..*end] == "-" || address(&rest[..*end]).is_none()),
            End::LocalTime => Some(LOCAL_TIME_BYTES),
            End::BeforeLocalTime => first(&|at| {
                let after_time = text.get(at + then.len() + LOCAL_TIME_BYTES..);
                after_time.is_some_and(|rest| starts_with(rest, self.steps[index + 1].then.as_bytes()))
            }),
            End::BeforePath => memchr::memchr(b'/', text),
            End::Last => Some(text.len()),
        }
    }
}

/// The text before the first variable, and then each variable's name in lower case with the text after it.
fn split(template: &str) -> (String, Vec<(String, String)>) {
    let (mut start, mut variables, mut rest) = (String::new(), Vec::<(_, String)>::new(), template);
    while let Some(character) = rest.chars().next() {
        if let Some((name, after)) = variable(rest) {
            variables.push((name.to_ascii_lowercase(), String::new()));
            rest = after;
        } else {
            variables.last_mut().map_or(&mut start, |(_, then)| then).push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    (start, variables)
}

/// The name in the `$name` or `${name}` that `text` starts with, and what follows.
pub(super) fn variable(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('$')?;
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
    if length > 0 { Some(text.split_at(length)) } else { text.strip_prefix('{')?.split_once('}') }
}

fn is_list(variable: &str) -> bool {
    variable.starts_with("upstream_")
        || variable.ends_with("forwarded_for")
        || Field::of(variable) == Some(Field::Client)
}

/// The first place of `needle`, which is not empty, that `accept` agrees to.
fn first(text: &[u8], needle: &[u8], accept: impl Fn(usize) -> bool) -> Option<usize> {
    memchr::memchr_iter(needle[0], text).find(|at| starts_with(&text[*at..], needle) && accept(*at))
}

fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.get(start.len()..).filter(|_| starts_with(text.as_bytes(), start.as_bytes()))
}

/// For the few bytes between two fields, a loop is faster than the call of `memcmp` that the standard method makes.
fn starts_with(text: &[u8], start: &[u8]) -> bool {
    text.len() >= start.len() && text.iter().zip(start).all(|(byte, expected)| byte == expected)
}

fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}
