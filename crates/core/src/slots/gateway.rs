//! The gateway slot: param flow limits whose key is a part of the request.

use std::sync::Arc;

use regex::Regex;

use super::{
    AnyCheck, Environment, Stage,
    meter::{LimitCheck, Selector},
    param_flow,
};
use crate::{
    base::{Key, Refusal},
    chain::{Applied, CallInfo, LoadedRule, Needs, Step},
    cluster::ClusterLimit,
    rules::{GatewayFlowRule, ParamItem, ValueMatch, anchored},
};

/// The part of a request that a rule reads. With none, all requests share one limit.
#[derive(Clone)]
pub(crate) struct RequestKey(Option<Arc<KeyReader>>);

struct KeyReader {
    item: ParamItem,
    regex: Option<Regex>,
}

pub(super) fn step(
    env: &Environment,
    loaded: &Arc<LoadedRule>,
    rule: &GatewayFlowRule,
    cluster: Option<Arc<ClusterLimit>>,
) -> Step<AnyCheck> {
    let reader = rule.key.clone().map(|item| {
        let pattern = if let Some(ValueMatch::Regex(pattern)) = &item.pattern { Some(pattern) } else { None };
        Arc::new(KeyReader { regex: pattern.and_then(|pattern| Regex::new(&anchored(pattern)).ok()), item })
    });
    let check = LimitCheck { selector: RequestKey(reader), meter: param_flow::meter(env, &rule.limit, cluster) };
    Stage::Gateway.step(loaded, AnyCheck::Gateway(check))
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

impl Selector for RequestKey {
    fn each_key(
        &self,
        call: &CallInfo<'_>,
        mut visit: impl FnMut(Key, &str) -> Result<(), Refusal>,
    ) -> Result<Applied, Refusal> {
        let (mut applied, mut present) = (Applied::No, false);
        if let (Some(reader), Some(request)) = (&self.0, call.request) {
            request.value(&reader.item.source).try_for_each(&mut |value| {
                present = true;
                if !reader.matches(value) {
                    return Ok(());
                }
                applied = Applied::Yes;
                visit(Key::of(value), value)
            })?;
        }
        if !present && self.0.as_ref().is_none_or(|reader| reader.item.required) {
            visit(Key::NO_VALUE, "")?;
            applied = Applied::Yes;
        }
        Ok(applied)
    }

    fn needs(&self) -> Needs {
        Needs { request: self.0.is_some(), ..Needs::default() }
    }
}
