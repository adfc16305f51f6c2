//! Finds fields by their names in a JSON object, in any order and at any depth.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{
    fields::{Slot, Slots, Values},
    keys::Keys,
    text::{Pattern, variable},
};

/// Caddy logs these with a stand-in for their value, which would make every caller one key.
const REDACTED: [&str; 3] = ["cookie", "authorization", "proxy-authorization"];

/// A compiled template.
pub(super) enum Tree {
    Object(Vec<(String, Tree)>),
    /// `$headers`: an object of request headers, of which these are needed.
    Headers(Vec<(String, Slot)>),
    /// A string, a number, or a list of them.
    Leaf(Pattern),
}

impl Tree {
    /// Adds the slots that the tree fills to `slots`.
    pub(super) fn new(template: &str, keys: &Keys, slots: &mut Slots) -> Result<Self, String> {
        let template = serde_json::from_str(&with_variables_quoted(template));
        Self::of(&template.map_err(|error| format!("it starts like JSON, but is not: {error}"))?, keys, slots)
    }

    fn of(template: &Value, keys: &Keys, slots: &mut Slots) -> Result<Self, String> {
        Ok(match template {
            Value::Object(members) => {
                let members = members.iter().map(|(name, member)| Ok((name.clone(), Self::of(member, keys, slots)?)));
                Self::Object(members.collect::<Result<_, String>>()?)
            }
            Value::String(text) if text == "$headers" => {
                let headers = keys.all.iter().enumerate().map(|(key, of)| (of.header.to_string(), Slot::Key(key)));
                let headers: Vec<_> = headers.filter(|(name, _)| !REDACTED.contains(&name.as_str())).collect();
                headers.iter().for_each(|(_, slot)| slots.insert(*slot));
                Self::Headers(headers)
            }
            Value::String(text) => Self::Leaf(Pattern::new(text, keys, slots)?),
            Value::Array(elements) if elements.len() == 1 => Self::of(&elements[0], keys, slots)?,
            _ => Self::Leaf(Pattern::new("", keys, slots)?),
        })
    }

    /// Puts the fields of `line` in `values`, and says whether the line is JSON of this shape.
    pub(super) fn find<'a>(&self, line: &'a str, values: &mut Values<'a>) -> bool {
        let mut json = serde_json::Deserializer::from_str(line);
        Walk { tree: self, values }.deserialize(&mut json).and_then(|()| json.end()).is_ok()
    }
}

/// Makes JSON of a template such as `{"status": $status}`.
fn with_variables_quoted(template: &str) -> String {
    let (mut json, mut rest, mut in_string, mut is_escaped) = (String::new(), template, false, false);
    while let Some(character) = rest.chars().next() {
        if let Some((name, after)) = variable(rest).filter(|_| !in_string) {
            json.extend(["\"$", name, "\""]);
            rest = after;
        } else {
            in_string ^= character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            json.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    json
}

/// Walks a line and a tree together, and builds nothing for the members that the tree does not name.
struct Walk<'w, 'a> {
    tree: &'w Tree,
    values: &'w mut Values<'a>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> DeserializeSeed<'a> for Walk<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        let Tree::Leaf(pattern) = self.tree else { return json.deserialize_any(self) };
        let find = |text| pattern.find(text, self.values).or(text.is_empty().then_some(()));
        for_each_text(Deserialize::deserialize(json)?, find).ok_or_else(|| de::Error::custom("another shape"))
    }
}

impl<'a> Visitor<'a> for Walk<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<(), A::Error> {
        let (members, headers): (&[_], &[_]) = match self.tree {
            Tree::Object(members) => (members, &[]),
            Tree::Headers(headers) => (&[], headers),
            Tree::Leaf(_) => (&[], &[]),
        };
        // A header that the object lacks was not sent, and the line records that much.
        headers.iter().for_each(|(_, slot)| self.values.set(*slot, ""));
        while let Some(Name(name)) = object.next_key()? {
            if let Some((_, tree)) = members.iter().find(|(member, _)| *member == name) {
                object.next_value_seed(Walk { tree, values: self.values })?;
            } else if let Some((_, slot)) = headers.iter().find(|(header, _)| header.eq_ignore_ascii_case(&name)) {
                for_each_text(object.next_value()?, |text| {
                    self.values.set(*slot, text);
                    Some(())
                });
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Visits a value, or each element of a list, as it is written: escapes are undone later, as for a line of text.
fn for_each_text<'a>(value: &'a RawValue, mut visit: impl FnMut(&'a str) -> Option<()>) -> Option<()> {
    let mut visit = |value: &'a RawValue| match value.get() {
        "null" => visit(""),
        text => visit(text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)),
    };
    if value.get().starts_with('[') {
        serde_json::from_str::<Vec<_>>(value.get()).ok()?.into_iter().try_for_each(visit)
    } else {
        visit(value)
    }
}
