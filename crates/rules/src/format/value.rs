//! The tree that every syntax is parsed into, and that canonical JSON is written from.

use std::{cell::Cell, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use smol_str::SmolStr;

use super::{MAX_DEPTH, MAX_ENTRIES, MAX_FIELDS, MAX_RULES, MAX_VALUES, fields::same_name};
use crate::error::Quoted;

/// Unlike `serde_json::Value`, it keeps the order of keys and any repeated ones.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Null,
    Flag(bool),
    Integer(i128),
    Float(f64),
    Text(SmolStr),
    List(Vec<Value>),
    Object(Vec<Member>),
}

pub(super) type Member = (SmolStr, Value);

impl Value {
    /// The values of the keys in `as_text` are asked for as text.
    pub(super) fn parse<'de, D: Deserializer<'de>>(deserializer: D, as_text: &[&str]) -> Result<Self, D::Error> {
        Bounded { depth: 0, values: &Cell::new(0), as_text }.deserialize(deserializer)
    }

    /// A null, or the blank text that a form leaves in an unused field.
    pub(super) fn is_unset(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    pub(super) fn number(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
        .filter(|number| number.is_finite())
    }

    pub(super) fn integer(&self) -> Option<i128> {
        match self {
            Self::Integer(number) => Some(*number),
            Self::Text(text) if let Ok(number) = text.trim().parse() => Some(number),
            _ => self.number().filter(|number| number.fract() == 0.0).map(|number| number as i128),
        }
    }

    pub(super) fn flag(&self) -> Option<bool> {
        match self {
            Self::Flag(flag) => Some(*flag),
            Self::Integer(number @ (0 | 1)) => Some(*number == 1),
            Self::Text(text) => match text.trim().to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Some(true),
                "false" | "no" | "off" | "0" => Some(false),
                _ => None,
            },
            _ => None,
        }
    }

    /// A fraction is not text, because its spelling is lost: `1.10` would name `1.1`.
    pub(super) fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.as_str().to_owned()),
            Self::Integer(number) => Some(number.to_string()),
            Self::Flag(flag) => Some(flag.to_string()),
            _ => None,
        }
    }

    /// The elements of a list. A lone value stands for a list of one.
    pub(super) fn elements(&self) -> &[Value] {
        match self {
            Self::Null => &[],
            Self::List(elements) => elements,
            lone => std::slice::from_ref(lone),
        }
    }

    pub(super) fn members(&self) -> &[Member] {
        match self {
            Self::Object(members) => members,
            _ => &[],
        }
    }
}

/// The value as an error message mentions it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => Quoted(text).fmt(f),
            Self::List(_) => f.write_str("a list"),
            Self::Object(_) => f.write_str("an object"),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Flag(flag) => serializer.serialize_bool(*flag),
            Self::Integer(number) => match i64::try_from(*number) {
                Ok(number) => serializer.serialize_i64(number),
                // TOML has no larger integer, and the reader takes numbers as text.
                Err(_) => serializer.collect_str(number),
            },
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(elements) => serializer.collect_seq(elements),
            Self::Object(members) => serializer.collect_map(members.iter().map(|(key, value)| (key.as_str(), value))),
        }
    }
}

/// Reads a value within the caps on nesting and size.
#[derive(Clone, Copy)]
struct Bounded<'a> {
    depth: usize,
    values: &'a Cell<usize>,
    as_text: &'a [&'a str],
}

impl Bounded<'_> {
    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom(format_args!("more than {MAX_VALUES} keys and values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("rules")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        // The lists at the top are those of rules. Refusing one here saves parsing the rest.
        let (most, what) = if self.depth < 2 { (MAX_RULES, "rules") } else { (MAX_ENTRIES, "entries in a list") };
        let mut elements = Vec::new();
        while let Some(element) = list.next_element_seed(inner)? {
            if elements.len() == most {
                return Err(de::Error::custom(format_args!("more than {most} {what}")));
            }
            elements.push(element);
        }
        Ok(Value::List(fitted(elements)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut members = Vec::new();
        while let Some(key) = object.next_key_seed(inner)? {
            if members.len() == MAX_FIELDS {
                return Err(de::Error::custom(format_args!("more than {MAX_FIELDS} fields in an object")));
            }
            let key = if let Value::Text(key) = key { key } else { key.to_string().into() };
            let value = if self.as_text.iter().any(|name| same_name(name, &key)) {
                object.next_value::<Option<String>>()?.map_or(Value::Null, |text| Value::Text(text.into()))
            } else {
                object.next_value_seed(inner)?
            };
            members.push((key, value));
        }
        Ok(Value::Object(fitted(members)))
    }
}

/// A `Vec` starts with room for four, and a document can have millions that hold one. Shrinking in place would leave gaps.
fn fitted<T>(mut values: Vec<T>) -> Vec<T> {
    if values.len() > 2 {
        return values;
    }
    let mut exact = Vec::with_capacity(values.len());
    exact.append(&mut values);
    exact
}
