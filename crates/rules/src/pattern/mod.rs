//! Regular expressions and Ant patterns, compiled.
//!
//! Each text is compiled once for as long as anything holds the result. So loading rules that were just read compiles
//! nothing, and reading an edited file compiles only the patterns that are not in force.

mod ant;
mod budget;
mod java;
mod literals;
mod set;

use std::{
    collections::BTreeMap,
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use regex_automata::{
    Anchored, Input,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{self, WhichCaptures},
    util::pool::Pool,
};
use regex_syntax::hir::{Hir, Look};

pub(crate) use self::budget::compile_all;
pub use self::set::PatternSet;
use crate::{PathMatch, Rule, ValueMatch};

const MAX_LENGTH: usize = 64 << 10;
/// The most memory that one compiled pattern may take.
const MAX_COST: usize = 10 << 20;
const TOO_LARGE: &str = "would take more than the limit of 10 MiB to compile; lower its counts, or split it";
/// What each thread may keep of the states that it has met in one pattern.
const CACHE_BYTES: usize = 256 << 10;

static IN_USE: Mutex<BTreeMap<Source, Weak<Compiled>>> = Mutex::new(BTreeMap::new());

type Source = (Syntax, Arc<str>);
type NewCache = Box<dyn Fn() -> Cache + Send + Sync + UnwindSafe + RefUnwindSafe>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Syntax {
    Regex,
    /// A regular expression in which `.` is any character, since an encoded line break must not end `.*`.
    PathRegex,
    Ant,
}

/// A rule's regular expression, compiled. Clones share it.
///
/// ```
/// use tower_sentinel_rules::{FlowRule, Pattern};
///
/// let pattern = Pattern::of(&FlowRule::qps(r"/users/\d+", 10).regex().into()).unwrap();
/// assert!(pattern.matches("/users/7") && !pattern.matches("/users/7/orders"));
/// ```
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    source: Source,
    automaton: DFA,
    caches: Pool<Cache, NewCache>,
    required: Vec<literals::AnyOf>,
    /// Roughly the bytes that it took to build.
    cost: usize,
    doubt: Option<&'static str>,
}

/// What a parser makes of a pattern.
struct Parsed {
    hir: Hir,
    cost: usize,
    doubt: Option<&'static str>,
}

impl Pattern {
    /// The pattern of a valid rule's `resource` or, for a gateway rule, of its key.
    pub fn of(rule: &Rule) -> Option<Self> {
        let text = match rule {
            Rule::GatewayFlow(rule) => rule.key.as_ref()?.pattern.as_ref()?.regex()?,
            rule if rule.is_regex() => rule.resource()?,
            _ => return None,
        };
        Self::new(Syntax::Regex, text).ok()
    }

    /// Whether the pattern covers the whole of `text`.
    pub fn matches(&self, text: &str) -> bool {
        let input = Input::new(text).anchored(Anchored::Yes);
        // A search fails only if the automaton is set to give up, and this one is not.
        matches!(self.0.automaton.try_search_fwd(&mut self.0.caches.get(), &input), Ok(Some(_)))
    }

    /// The error is worded to follow a field's name.
    pub(crate) fn new(syntax: Syntax, text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!(
                "is {} bytes long, and the limit of a pattern is {} KiB",
                text.len(),
                MAX_LENGTH >> 10
            ));
        }
        let source = (syntax, Arc::from(text));
        if let Some(compiled) = IN_USE.lock().get(&source).and_then(Weak::upgrade) {
            return Ok(Self(compiled));
        }
        let compiled = Arc::new(Compiled::new(source.clone())?);
        IN_USE.lock().insert(source, Arc::downgrade(&compiled));
        Ok(Self(compiled))
    }

    /// What in it may not mean what its author thinks.
    pub(crate) fn doubt(&self) -> Option<&'static str> {
        self.0.doubt
    }
}

impl Compiled {
    fn new(source: Source) -> Result<Self, String> {
        let Parsed { hir, cost, doubt } = match source.0 {
            Syntax::Ant => ant::parse(&source.1),
            syntax => java::parse(&source.1, syntax),
        }?;
        let required = literals::required(&hir);
        let config = thompson::Config::new().which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_COST));
        let whole = Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]);
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(&whole).map_err(|_| TOO_LARGE)?;
        let cost = cost + nfa.memory_usage() + size_of::<Self>();
        let config = DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let automaton = DFA::builder().configure(config).build_from_nfa(nfa).map_err(|_| TOO_LARGE)?;
        let shared = automaton.clone();
        let caches = Pool::new(Box::new(move || shared.create_cache()) as NewCache);
        Ok(Self { source, automaton, caches, required, cost, doubt })
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        // Another thread may have compiled the same text meanwhile.
        if in_use.get(&self.source).is_some_and(|compiled| compiled.strong_count() == 0) {
            in_use.remove(&self.source);
        }
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.0.source.1).finish()
    }
}

impl PathMatch {
    /// How to compile it, unless comparing text is enough.
    pub(crate) fn syntax(&self) -> Option<Syntax> {
        match self {
            Self::Exact(_) => None,
            Self::Ant(text) => (!ant::is_plain(text.strip_suffix("/**").unwrap_or(text))).then_some(Syntax::Ant),
            Self::Regex(_) => Some(Syntax::PathRegex),
        }
    }
}

impl ValueMatch {
    pub(crate) fn regex(&self) -> Option<&str> {
        if let Self::Regex(text) = self { Some(text) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rules;

    #[test]
    fn a_text_is_compiled_once_while_it_is_held_and_then_forgotten() {
        let held = || IN_USE.lock().get(&(Syntax::Regex, "held.*".into())).cloned();
        let read = |count| {
            Rules::from_json(&format!(r#"{{"flow": {{"resource": "held.*", "regex": true, "count": {count}}}}}"#))
        };
        let rules = read(1).unwrap();
        let first = held().unwrap();
        let loaded = Pattern::of(&rules.iter().next().unwrap()).unwrap();
        drop(rules);
        let edited = read(2).unwrap();
        assert!(first.ptr_eq(&Arc::downgrade(&loaded.0)) && first.ptr_eq(&held().unwrap()));
        drop((loaded, edited));
        assert!(held().is_none());
    }
}
