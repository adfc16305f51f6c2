//! The authority slot: allow and deny lists.

use std::sync::Arc;

use super::{Check, Stage, Step, Verdict, chain::Source};
use crate::{
    CallInfo,
    base::{BlockKind, KeySet, Refusal, named_keys},
    rules::{Access, AuthorityRule},
};

#[derive(Clone)]
pub(super) struct AuthorityCheck {
    access: Access,
    listed: Arc<KeySet>,
}

pub(super) fn step(rule: &AuthorityRule, source: Source<'_>) -> Step {
    let listed = Arc::new(rule.origins.iter().flat_map(|origin| named_keys(origin)).collect());
    let check = Check::Authority(AuthorityCheck { access: rule.access, listed });
    Step::new(Stage::Authority, BlockKind::Authority, source.loaded, check)
}

impl AuthorityCheck {
    pub(super) fn check(&self, call: &CallInfo<'_>) -> Result<Verdict, Refusal> {
        let listed = call.origin().is_some_and(|origin| self.listed.contains(&origin.key));
        if listed == (self.access == Access::Allow) { Ok(Verdict::Admitted) } else { Err(Refusal::default()) }
    }
}
