//! The gateway slot: param flow limits whose key is a part of the request.

use std::sync::Arc;

use regex::Regex;

use super::{Check, Seat, Stage, Step, Verdict, chain::Source, param_flow, per_key::PerKey};
use crate::{
    CallInfo,
    base::{Arg, BlockKind, Key, Refusal},
    engine::Engine,
    rules::{GatewayFlowRule, KeySource, ParamItem, ValueMatch, anchored},
};

/// A request from which gateway rules take their keys. The Layers implement it for HTTP.
///
/// ```
/// use tower_sentinel_core::{Arg, GatewayRequest, Sentinel, rules::KeySource};
///
/// struct Message {
///     tenant: String,
/// }
///
/// impl GatewayRequest for Message {
///     fn value(&self, source: &KeySource) -> Arg<'_> {
///         match source {
///             KeySource::Header(name) if name == "tenant" => Arg::from(&self.tenant),
///             _ => Arg::missing(),
///         }
///     }
/// }
///
/// let message = Message { tenant: "acme".into() };
/// assert!(Sentinel::new().call("inbox").request(&message).try_enter().is_ok());
/// ```
pub trait GatewayRequest: Sync {
    /// The value that `source` names, or [`Arg::missing`]. Each element of a list is limited in turn.
    fn value(&self, source: &KeySource) -> Arg<'_>;
}

#[derive(Clone)]
pub(super) struct GatewayCheck {
    key: Option<Arc<KeyReader>>,
    pub(super) limiter: PerKey,
}

struct KeyReader {
    item: ParamItem,
    regex: Option<Regex>,
}

pub(super) fn step(engine: &Engine, rule: &GatewayFlowRule, source: Source<'_>) -> Step {
    let previous = if let Some(Check::Gateway(check)) = source.previous { Some(&check.limiter) } else { None };
    let key = rule.key.clone().map(|item| {
        let pattern = if let Some(ValueMatch::Regex(pattern)) = &item.pattern { Some(pattern) } else { None };
        Arc::new(KeyReader { regex: pattern.and_then(|pattern| Regex::new(&anchored(pattern)).ok()), item })
    });
    let check = GatewayCheck { key, limiter: param_flow::limiter(engine, &rule.limit, source, previous) };
    Step::new(Stage::Gateway, BlockKind::Gateway, source.loaded, Check::Gateway(check))
}

impl KeyReader {
    fn matches(&self, value: &str) -> bool {
        match &self.item.pattern {
            None => true,
            Some(ValueMatch::Exact(text)) => value == text,
            Some(ValueMatch::Prefix(text)) => value.starts_with(text),
            Some(ValueMatch::Contains(text)) => value.contains(text),
            Some(ValueMatch::Regex(_)) => self.regex.as_ref().is_some_and(|regex| regex.is_match(value)),
        }
    }
}

impl GatewayCheck {
    pub(super) fn check(&self, call: &CallInfo<'_>, seat: &mut Seat<'_>) -> Result<Verdict, Refusal> {
        self.each_key(call, |key, text| self.limiter.take(seat, key, text))
    }

    /// Visits the keys by which the rule limits `call`, each with its text, until one is refused.
    pub(super) fn each_key(
        &self,
        call: &CallInfo<'_>,
        mut visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Verdict, Refusal> {
        let mut verdict = Verdict::Skipped;
        let mut present = false;
        if let (Some(reader), Some(request)) = (&self.key, call.request) {
            request.value(&reader.item.source).try_for_each(&mut |value| {
                present = true;
                if !reader.matches(value) {
                    return Ok(());
                }
                verdict = Verdict::Admitted;
                visit(Key::of(value), value)
            })?;
        }
        if !present && self.key.as_ref().is_none_or(|reader| reader.item.required) {
            visit(Key::NO_VALUE, "")?;
            verdict = Verdict::Admitted;
        }
        Ok(verdict)
    }
}
