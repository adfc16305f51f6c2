//! One object of a document, with its keys matched to a table's fields and its values read leniently.

use std::{cell::RefCell, collections::BTreeMap, fmt::Display, time::Duration};

use smallvec::{SmallVec, smallvec};

use super::{
    fields::{Absent, DASHBOARD, Shape, Table, same_name},
    unknown_fields::refuse_meaningful,
    value::{Member, Value},
};
use crate::RuleError;

pub(super) type Read<T> = Result<T, RuleError>;

/// The key under which the dashboard stores some kinds of rule.
pub(super) const NESTED_RULE: &str = "rule";

pub(super) struct Object<'a> {
    table: &'static Table,
    /// In the table's order.
    values: SmallVec<[Option<&'a Value>; 16]>,
    warnings: RefCell<Vec<RuleError>>,
}

impl<'a> Object<'a> {
    /// Reads `value` with `read`, and returns the warnings too.
    pub(super) fn read<T>(
        value: &'a Value,
        table: &'static Table,
        read: impl FnOnce(&Self) -> Read<T>,
    ) -> Read<(T, Vec<RuleError>)> {
        let Value::Object(members) = value else {
            return Err(RuleError::new(format!("must be an object, not {value}")));
        };
        let mut object = Self { table, values: smallvec![None; table.fields.len()], warnings: RefCell::default() };
        let mut unknown = Vec::new();
        object.take(members, &mut unknown)?;
        if !unknown.is_empty() {
            refuse_meaningful(&unknown, table, |name| object.written(name).filter(|value| !value.is_unset()))?;
            for (key, value) in unknown.iter().take(super::MAX_WARNINGS) {
                let hint =
                    if *value == Value::Null { "; if it is part of the value before it, quote that" } else { "" };
                object.warn(key, format!("unknown field, ignored{hint}"));
            }
        }
        Ok((read(&object)?, object.warnings.into_inner()))
    }

    fn take(&mut self, members: &'a [Member], unknown: &mut Vec<&'a Member>) -> Read<()> {
        let ignored = || DASHBOARD.iter().chain(self.table.ignored);
        for member @ (key, value) in members {
            if DASHBOARD[1..].contains(&key.as_str()) {
                continue;
            }
            match self.table.position(key) {
                Some(_) if *value == Value::Null || is_reference(value) && self.has(key) => {}
                Some(index) => match self.values[index].replace(value) {
                    Some(other) if other != value && !is_reference(other) && !same_name(key, "id") => {
                        let message = format!("is given twice, as {other} and as {value}");
                        return Err(RuleError::at_field(self.table.fields[index].name, message));
                    }
                    _ => {}
                },
                None if same_name(key, NESTED_RULE) && matches!(value, Value::Object(_)) => {}
                None if ignored().any(|name| same_name(name, key)) => {}
                None => unknown.push(member),
            }
        }
        let mut nested = members.iter().filter(|(key, _)| same_name(key, NESTED_RULE));
        nested.try_for_each(|(_, rule)| self.take(rule.members(), unknown))
    }

    pub(super) fn warn(&self, field: &str, message: impl Into<String>) {
        self.note([RuleError::at_field(field, message)]);
    }

    fn note(&self, found: impl IntoIterator<Item = RuleError>) {
        let mut warnings = self.warnings.borrow_mut();
        let room = super::MAX_WARNINGS - warnings.len();
        warnings.extend(found.into_iter().take(room));
    }

    /// Warns of `field` if it is given and the field that switches it on is not.
    pub(super) fn warn_without(&self, field: &str, switch: &str) {
        if self.has(field) && !self.has(switch) {
            self.warn(field, format!("has no effect without {switch}"));
        }
    }

    fn index(&self, name: &str) -> usize {
        self.table.position(name).expect("the reader asks only for fields that are in the table")
    }

    /// The value as it was written, even if it is blank.
    pub(super) fn written(&self, name: &str) -> Option<&'a Value> {
        self.values[self.index(name)]
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.written(name).is_some_and(|value| !value.is_unset())
    }

    /// The field's value or its default, converted. `expected` says what `convert` takes.
    fn get<T>(&self, name: &str, expected: impl Display, convert: impl FnOnce(&'a Value) -> Option<T>) -> Read<T> {
        let index = self.index(name);
        let value = match (self.values[index], &self.table.fields[index].absent) {
            (Some(value), _) if !value.is_unset() => value,
            (_, Absent::Means(default)) => default,
            _ => return Err(RuleError::at_field(name, "is required")),
        };
        convert(value).ok_or_else(|| RuleError::at_field(name, format!("must be {expected}, not {value}")))
    }

    /// Reads a field that has no default, if it is there.
    pub(super) fn optional<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Read<T>) -> Read<Option<T>> {
        self.has(name).then(|| read(self, name)).transpose()
    }

    pub(super) fn text(&self, name: &str) -> Read<String> {
        self.get(name, "text in quotes", Value::text)
    }

    /// Text in which spaces count, so that blank text is a value too.
    pub(super) fn verbatim(&self, name: &str) -> Read<String> {
        self.written(name).and_then(Value::text).map_or_else(|| self.text(name), Ok)
    }

    pub(super) fn texts(&self, name: &str) -> Read<Vec<String>> {
        self.get(name, "text, or a list of texts", |value| value.elements().iter().map(Value::text).collect())
    }

    pub(super) fn flag(&self, name: &str) -> Read<bool> {
        self.get(name, "true or false", Value::flag)
    }

    pub(super) fn number(&self, name: &str) -> Read<f64> {
        self.get(name, "a number", Value::number)
    }

    pub(super) fn amount(&self, name: &str) -> Read<f64> {
        self.get(name, "a number, 0 or more", |value| value.number().filter(|number| *number >= 0.0))
    }

    pub(super) fn amounts(&self, name: &str) -> Read<BTreeMap<String, f64>> {
        let members = self.get(name, r#"names with their thresholds, as in {"pro": 600}"#, |value| {
            if let Value::Object(members) = value { Some(members) } else { None }
        })?;
        let mut amounts = BTreeMap::new();
        for (key, value) in members {
            let fault = |problem| RuleError::at_field(name, format!("has {} {problem}", crate::error::Quoted(key)));
            let amount = value.number().filter(|number| *number >= 0.0);
            let amount = amount.ok_or_else(|| fault(format!("as {value}, which must be a number, 0 or more")))?;
            if amounts.insert(key.trim().to_owned(), amount).is_some() {
                return Err(fault("twice".into()));
            }
        }
        Ok(amounts)
    }

    pub(super) fn integer<T: TryFrom<i128>>(&self, name: &str) -> Read<T> {
        let number = self.get(name, "a whole number", Value::integer)?;
        T::try_from(number).map_err(|_| {
            let problem = if number < 0 && T::try_from(-1).is_err() { "must not be negative" } else { "is too large" };
            RuleError::at_field(name, format!("{problem}: {number}"))
        })
    }

    pub(super) fn millis(&self, name: &str) -> Read<Duration> {
        self.integer(name).map(Duration::from_millis)
    }

    pub(super) fn seconds(&self, name: &str) -> Read<Duration> {
        self.integer(name).map(Duration::from_secs)
    }

    /// A code, given by its number or by any of its names.
    pub(super) fn code(&self, name: &str) -> Read<usize> {
        let Shape::Code(codes) = self.table.fields[self.index(name)].shape else { unreachable!("{name} is a code") };
        let expected = std::fmt::from_fn(|f| {
            let known = usual_names(codes)
                .map(|(code, name)| code.map_or_else(|| name.into(), |code| format!("{code} ({name})")));
            f.write_str(&known.collect::<Vec<_>>().join(" or "))
        });
        self.get(name, expected, |value| match (value.integer(), value) {
            (Some(code), _) => usual_names(codes).filter_map(|(code, _)| code).find(|known| *known as i128 == code),
            (_, Value::Text(text)) => {
                codes.iter().position(|names| names.split('|').any(|n| !n.is_empty() && same_name(n, text)))
            }
            _ => None,
        })
    }

    /// Reads the object in the field `name`.
    pub(super) fn object<T>(&self, name: &str, read: impl FnOnce(&Self) -> Read<T>) -> Read<T> {
        self.inner(name, name, self.get(name, "", Some)?, read)
    }

    /// Reads each object of the list in the field `name`.
    pub(super) fn list<T>(&self, name: &str, mut read: impl FnMut(&Self) -> Read<T>) -> Read<Vec<T>> {
        let elements = self.get(name, "", Some)?.elements().iter().enumerate();
        elements.map(|(index, value)| self.inner(name, format_args!("{name}[{index}]"), value, &mut read)).collect()
    }

    fn inner<T>(
        &self,
        name: &str,
        place: impl Display,
        value: &'a Value,
        read: impl FnOnce(&Self) -> Read<T>,
    ) -> Read<T> {
        let (Shape::Object(table) | Shape::List(table)) = self.table.fields[self.index(name)].shape else {
            unreachable!("{name} holds objects")
        };
        let (result, warnings) = Self::read(value, table, read).map_err(|error| error.inside(&place))?;
        self.note(warnings.into_iter().map(|warning| warning.inside(&place)));
        Ok(result)
    }
}

/// Each code of a field, with its usual name.
pub(super) fn usual_names(codes: &'static [&'static str]) -> impl Iterator<Item = (Option<usize>, &'static str)> {
    let usual = |(code, names): (usize, &&'static str)| {
        Some(((!names.starts_with('|')).then_some(code), names.split('|').find(|name| !name.is_empty())?))
    };
    codes.iter().enumerate().filter_map(usual)
}

fn is_reference(value: &Value) -> bool {
    value.elements().iter().any(|element| matches!(element.members(), [(key, _)] if key == "$ref"))
}
