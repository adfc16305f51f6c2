//! The degrade slot: circuit breakers, and the outlier ejection that is built on them.

mod breaker;
mod circuit;
mod handle;
mod outlier;
mod pause;
mod running;
mod settings;
mod unlisted;

use std::sync::Arc;

use smol_str::SmolStr;

pub(crate) use self::{
    breaker::Breaker,
    outlier::{Attempt, Changed, Pool, Readiness},
    pause::Pause,
    unlisted::{ByName, Unlisted},
};
pub use self::{
    handle::{BreakerEvent, BreakerState, CircuitBreaker},
    outlier::{Ejection, EndpointStatus},
};
use super::{AnyCheck, Environment, Stage};
use crate::{
    base::Key,
    chain::{LoadedRule, Reach, Step},
    rules::{DegradeRule, Rule},
};

pub(crate) type OnChange = Arc<dyn Fn(&BreakerEvent<'_>) + Send + Sync>;

/// An overflow node has no `resource` of its own, with its pause.
pub(super) fn step(
    env: &Environment,
    resource: Option<(&SmolStr, &Pause)>,
    loaded: &Arc<LoadedRule>,
) -> Step<AnyCheck> {
    let check = match resource {
        Some((name, pause)) => {
            let pause = if loaded.rule.is_shadow() { Pause::default() } else { pause.clone() };
            AnyCheck::Degrade(Breaker::new(name.clone(), Key::NO_VALUE, pause, loaded, &env.on_breaker))
        }
        None => AnyCheck::DegradeByName(ByName::new(env, loaded)),
    };
    if rule_of(loaded).is_default() {
        Stage::DefaultDegrade.step(loaded, check).with_reach(Reach::Own)
    } else {
        Stage::Degrade.step(loaded, check)
    }
}

fn rule_of(loaded: &LoadedRule) -> &DegradeRule {
    if let Rule::Degrade(rule) = &loaded.rule { rule } else { unreachable!("a breaker has a degrade rule") }
}
