//! A parsed document: finds its rules, reads them, and traces a problem back to its place.

use serde::{Deserialize, Deserializer};

use super::{
    MAX_ENTRIES, MAX_RULES, MAX_WARNINGS,
    fields::{letters, same_name, table},
    object::{NESTED_RULE, Object, Read},
    read,
    unknown_fields::{is_rule_field, nearest},
    value::{Member, Value},
};
use crate::{Rule, RuleError, RuleKind, Rules, lint::lint, pattern::compile_all};

/// A document in any syntax that serde can read, before its fields are interpreted.
#[derive(Clone, Debug)]
pub struct Document(Value);

/// One step on the way from the top of a document to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// A member of an object, by its key as written.
    Key(&'a str),
    /// An element of a list.
    Index(usize),
}

/// Valid rules, and what looked like a mistake in them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// The rules, validated.
    pub rules: Rules,
    /// Unknown fields, and rules that cannot do what they seem to: the first 100.
    pub warnings: Vec<RuleError>,
}

impl Reading {
    /// Logs the warnings now, and returns the rules. Otherwise loading the rules logs those that are new.
    pub fn logged(mut self) -> Rules {
        for warning in &self.warnings {
            tracing::warn!(target: "tower_sentinel", %warning, "a rule may not do what was meant");
        }
        self.rules.findings.are_logged = true;
        self.rules
    }

    /// Names the file, URL or key that the rules came from in each warning.
    #[must_use]
    pub fn in_file(mut self, file: &str) -> Self {
        self.warnings = self.warnings.into_iter().map(|warning| warning.in_file(file)).collect();
        self.rules.findings.warnings.clone_from(&self.warnings);
        self
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::parse(deserializer, &[]).map(Self)
    }
}

/// The rules of one kind in a document.
struct Section<'a> {
    kind: RuleKind,
    key: Option<&'a str>,
    rules: &'a Value,
}

const EMPTY: &str = "there is nothing to read; to have no rules, write an empty list or object";
const KIND_UNSTATED: &str = "these rules are of one kind, which is not stated: give it (`--kind flow` to `sentinel \
    check`, `.kind(..)` on a source, `Rules::from_json_kind`), or put them under its key, as in {\"flow\": [..]}";

impl Document {
    /// Deserializes a syntax that guesses types, such as YAML, asking for text where spelling counts: `+86` is not `86`.
    pub fn deserialize_untyped<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::parse(deserializer, &["object", "pattern"]).map(Self)
    }

    /// Adds the members of `more`, for a syntax that is parsed in pieces. A list continues the one under the same key.
    pub fn append(&mut self, more: Self) {
        let (Value::Object(members), Value::Object(more)) = (&mut self.0, more.0) else { return };
        for (key, value) in more {
            // A document with more keys than this is refused later, so the search can be short.
            match (members.iter_mut().take(2 * RuleKind::ALL.len()).find(|(known, _)| *known == key), value) {
                (Some((_, Value::List(list))), Value::List(rest)) => list.extend(rest),
                (_, value) => members.push((key, value)),
            }
        }
    }

    /// Whether any value in it is null.
    pub fn has_null(&self) -> bool {
        fn within(value: &Value) -> bool {
            match value {
                Value::List(elements) => elements.iter().any(within),
                Value::Object(members) => members.iter().any(|(_, value)| within(value)),
                _ => *value == Value::Null,
            }
        }
        within(&self.0)
    }

    /// Reads and validates the rules. With a `kind`, the document may be a bare list or one rule, and holds no other kind.
    ///
    /// `line_of` finds a place in the text. It is called only for an error or a warning.
    pub fn read(
        &self,
        kind: Option<RuleKind>,
        line_of: impl Fn(&[Step<'_>]) -> Option<usize>,
    ) -> Result<Reading, RuleError> {
        let sections = self.sections(kind).map_err(|error| {
            let line = error.field().and_then(|key| line_of(&[Step::Key(key)]));
            error.at_line(line)
        })?;
        let place = |problem: RuleError| {
            let line = path_to(&problem, &sections).and_then(|path| line_of(&path));
            problem.at_line(line)
        };
        let (mut rules, mut warnings) = read_sections(&sections).map_err(place)?;
        // These know a group's paths only as one flat list.
        let place_flat = |problem| place(as_nested(problem, &sections));
        rules.findings.patterns = compile_all(&rules).map_err(place_flat)?;
        let unlinted = warnings.len();
        lint(&rules, &mut warnings);
        let mut rules = rules.validated().map_err(place)?;
        let mut found = warnings.into_iter().take(MAX_WARNINGS);
        let mut warnings: Vec<_> = found.by_ref().take(unlinted).map(place).collect();
        warnings.extend(found.map(place_flat));
        rules.findings.warnings.clone_from(&warnings);
        Ok(Reading { rules, warnings })
    }

    fn sections(&self, stated: Option<RuleKind>) -> Read<Vec<Section<'_>>> {
        let is_rule = |members: &[Member]| {
            members.iter().all(|(key, _)| key.parse::<RuleKind>().is_err())
                && members.iter().any(|(key, _)| is_rule_field(key) || same_name(key, NESTED_RULE))
        };
        match &self.0 {
            Value::Null => Err(RuleError::new(EMPTY)),
            Value::List(rules) if rules.is_empty() => Ok(Vec::new()),
            Value::Object(members) if !is_rule(members) => keyed_sections(members, stated),
            rules @ (Value::List(_) | Value::Object(_)) => {
                Ok(vec![Section { kind: stated.ok_or_else(|| RuleError::new(KIND_UNSTATED))?, key: None, rules }])
            }
            other => Err(RuleError::new(format!("expected an object or a list of rules, not {other}"))),
        }
    }
}

fn keyed_sections(members: &[Member], stated: Option<RuleKind>) -> Read<Vec<Section<'_>>> {
    let mut sections = Vec::<Section<'_>>::new();
    for (key, rules) in members.iter().filter(|(key, _)| key != "$schema") {
        let refuse = |message: String| RuleError::at_field(key.as_str(), message);
        let kind = key.parse().map_err(|_| refuse(unknown_key(key)))?;
        if sections.iter().any(|section| section.kind == kind) {
            return Err(refuse("is given twice; put the rules in one list".into()));
        }
        if let Some(stated) = stated.filter(|&stated| stated != kind && !rules.elements().is_empty()) {
            return Err(refuse(format!("holds {kind} rules, but the kind was stated as {stated}")));
        }
        sections.push(Section { kind, key: Some(key), rules });
    }
    // `flow:` alone is more likely the start of a YAML file than a wish to have no rules.
    if !sections.is_empty() && sections.iter().all(|section| *section.rules == Value::Null) {
        return Err(RuleError::new(EMPTY));
    }
    Ok(sections)
}

fn unknown_key(key: &str) -> String {
    let keys = || RuleKind::ALL.iter().map(|kind| kind.key());
    match nearest(key, keys()).or_else(|| nearest(letters(key).collect::<String>().strip_suffix("rules")?, keys())) {
        Some((name, _)) => format!("unknown key; did you mean `{name}`?"),
        None => format!("unknown key; a document has {}", keys().collect::<Vec<_>>().join(", ")),
    }
}

fn read_sections(sections: &[Section<'_>]) -> Read<(Rules, Vec<RuleError>)> {
    if sections.iter().map(|section| section.rules.elements().len()).sum::<usize>() > MAX_RULES {
        return Err(RuleError::new(format!("more than {MAX_RULES} rules")));
    }
    let (mut rules, mut warnings, mut listed) = (Rules::new(), Vec::new(), 0);
    for &Section { kind, rules: list, .. } in sections {
        for (index, value) in list.elements().iter().enumerate() {
            let place = |problem: RuleError| {
                let name = ["resource", "apiName"].iter().find_map(|name| member(value, name, &mut Vec::new())?.text());
                problem.in_rule(kind, index, name.as_deref())
            };
            let (rule, doubts) = Object::read(value, table(kind), |fields| read::rule(kind, fields)).map_err(place)?;
            listed += entries(&rule);
            if listed > MAX_ENTRIES {
                return Err(place(RuleError::new(format!("more than {MAX_ENTRIES} origins, paths and items in all"))));
            }
            rules.push(rule);
            warnings.extend(doubts.into_iter().take(MAX_WARNINGS - warnings.len()).map(place));
        }
    }
    Ok((rules, warnings))
}

fn entries(rule: &Rule) -> usize {
    match rule {
        Rule::Authority(rule) => rule.origins.iter().map(|list| list.split(',').count()).sum(),
        Rule::ParamFlow(rule) => rule.limit.items.len(),
        Rule::GatewayFlow(rule) => rule.limit.items.len(),
        Rule::ApiGroup(group) => group.paths.len(),
        Rule::Flow(_) | Rule::Degrade(_) | Rule::System(_) => 0,
    }
}

/// Renames the field `predicateItems[n].pattern`, where `n` counts a group's paths, as the document nests it.
fn as_nested(problem: RuleError, sections: &[Section<'_>]) -> RuleError {
    fn find(object: &Value, list: &str, left: &mut usize) -> Option<String> {
        member(object, list, &mut Vec::new())?.elements().iter().enumerate().find_map(|(index, item)| {
            if member(item, "pattern", &mut Vec::new()).is_some_and(|pattern| !pattern.is_unset()) {
                let Some(fewer) = left.checked_sub(1) else { return Some(format!("{list}[{index}].pattern")) };
                *left = fewer;
            }
            find(item, "items", left).map(|inner| format!("{list}[{index}].{inner}"))
        })
    }
    let nested = || {
        let mut left = problem.field()?.strip_prefix("predicateItems[")?.strip_suffix("].pattern")?.parse().ok()?;
        let groups = sections.iter().find(|section| section.kind == RuleKind::ApiGroup)?.rules.elements();
        find(groups.get(problem.index()?)?, "predicateItems", &mut left)
    };
    match nested() {
        Some(field) => problem.with_field(field),
        None => problem,
    }
}

/// The way to a problem's field as the document spells it, or as near as the document goes.
fn path_to<'a>(problem: &RuleError, sections: &[Section<'a>]) -> Option<Vec<Step<'a>>> {
    let section = sections.iter().find(|section| Some(section.kind) == problem.kind())?;
    let mut path = Vec::from_iter(section.key.map(Step::Key));
    let mut value = element(section.rules, problem.index()?, &mut path);
    for part in problem.field().unwrap_or_default().split(['.', '[', ']']).filter(|part| !part.is_empty()) {
        value = value.and_then(|value| match part.parse() {
            Ok(index) => element(value, index, &mut path),
            Err(_) => member(value, part, &mut path),
        });
    }
    Some(path)
}

fn element<'a>(list: &'a Value, index: usize, path: &mut Vec<Step<'a>>) -> Option<&'a Value> {
    let element = list.elements().get(index)?;
    path.extend(matches!(list, Value::List(_)).then_some(Step::Index(index)));
    Some(element)
}

fn member<'a>(object: &'a Value, name: &str, path: &mut Vec<Step<'a>>) -> Option<&'a Value> {
    let find = |name| object.members().iter().find(|(key, _)| same_name(key, name));
    let (key, value) = find(name).or_else(|| find(NESTED_RULE))?;
    path.push(Step::Key(key));
    if same_name(key, name) { Some(value) } else { member(value, name, path) }
}
