//! The gateway slot: param flow limits whose key is a part of the request.

use std::sync::Arc;

use super::{
    AnyCheck, Environment, Stage,
    limit::{LimitCheck, Selector},
    param_flow,
};
use crate::{
    base::{Key, Refusal, with_value},
    chain::{Applied, CallInfo, GatewayRequest, LoadedRule, Needs, Step},
    cluster::ClusterLimit,
    rules::{GatewayFlowRule, KeySource, ParamItem, ValueMatch},
};

/// The part of a request that a rule reads. With none, all requests share one limit.
#[derive(Clone)]
pub(crate) struct RequestKey(Option<Arc<KeyReader>>);

struct KeyReader {
    loaded: Arc<LoadedRule>,
    item: ParamItem,
    exact: Option<Key>,
}

pub(super) fn step(
    env: &Environment,
    loaded: &Arc<LoadedRule>,
    rule: &GatewayFlowRule,
    cluster: Option<Arc<ClusterLimit>>,
) -> Step<AnyCheck> {
    let reader = rule.key.clone().map(|item| {
        let exact =
            if let Some(ValueMatch::Exact(text)) = &item.pattern { Some(with_value(text, |key, _| key)) } else { None };
        Arc::new(KeyReader { loaded: loaded.clone(), exact, item })
    });
    let check = LimitCheck::new(RequestKey(reader), param_flow::meter(env, &rule.limit, cluster));
    Stage::Gateway.step(loaded, AnyCheck::Gateway(check))
}

impl KeyReader {
    /// Notes a name of the request's that is nearly the rule's, until the rule has been met or reported.
    fn look_for_typo(&self, request: &dyn GatewayRequest) {
        let (loaded, source) = (&self.loaded, &self.item.source);
        if let KeySource::Header(wanted) | KeySource::Query(wanted) | KeySource::Cookie(wanted) = source
            && loaded.is_under_review()
            && loaded.likely_name.get().is_none()
        {
            request.visit_names(source, &mut |name| {
                let is_near = name.len().abs_diff(wanted.len()) <= 2
                    && strsim::osa_distance(&name.to_ascii_lowercase(), &wanted.to_ascii_lowercase())
                        <= (wanted.len() / 4).clamp(1, 3);
                is_near.then(|| loaded.likely_name.set(name.into()));
            });
        }
    }

    fn matches(&self, key: Key, value: &str) -> bool {
        match &self.item.pattern {
            None => true,
            Some(ValueMatch::Exact(_)) => self.exact == Some(key),
            Some(ValueMatch::Prefix(text)) => value.starts_with(text),
            Some(ValueMatch::Contains(text)) => value.contains(text),
            Some(ValueMatch::Regex(_)) => self.loaded.pattern.as_ref().is_some_and(|regex| regex.matches(value)),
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
                with_value(value, |key, usual| {
                    if !(reader.matches(key, value) || usual != value && reader.matches(key, usual)) {
                        return Ok(());
                    }
                    applied = Applied::Yes;
                    visit(key, usual)
                })
            })?;
            if !present {
                reader.look_for_typo(request);
            }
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
