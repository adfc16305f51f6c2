//! The authority slot: allow and deny lists.

use std::sync::Arc;

use super::{AnyCheck, Stage};
use crate::{
    base::{OriginList, Refusal},
    chain::{Applied, CallInfo, Check, CheckContext, LoadedRule, RuleState, Step},
    rules::{Access, AuthorityRule},
};

#[derive(Clone)]
pub(crate) struct AuthorityCheck {
    access: Access,
    listed: Arc<OriginList>,
}

pub(super) fn step(loaded: &Arc<LoadedRule>, rule: &AuthorityRule) -> Step<AnyCheck> {
    let RuleState::List(listed) = &loaded.state else { unreachable!("the list is made when the rule is loaded") };
    let listed = listed.clone();
    Stage::Authority.step(loaded, AnyCheck::Authority(AuthorityCheck { access: rule.access, listed }))
}

impl Check for AuthorityCheck {
    #[inline]
    fn try_check(&self, call: &CallInfo<'_>, cx: &mut CheckContext<'_>) -> Option<Result<(), Refusal>> {
        Some(self.check(call, cx).map(drop))
    }

    #[inline]
    fn check(&self, call: &CallInfo<'_>, _: &mut CheckContext<'_>) -> Result<Applied, Refusal> {
        let listed = call.origin().is_some_and(|origin| self.listed.contains(origin));
        if listed == (self.access == Access::Allow) { Ok(Applied::Yes) } else { Err(Refusal::default()) }
    }
}
