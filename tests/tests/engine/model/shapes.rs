//! The rules that a set may have, and the calls that each is about.

use tower_sentinel::{
    BlockKind, Stage,
    rules::{
        AuthorityRule, DegradeRule, FlowRule, GatewayFlowRule, KeySource, KeyedLimit, ParamFlowRule, ParamItem, Rule,
        SystemRule,
    },
};

use self::{Measure::*, Scope::*};
use super::calls::Visit;
use crate::rig::{ms, secs};

pub(super) const MAX_WAIT: u64 = 300;
pub(super) const WARM_UP_SECONDS: u64 = 2;

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Measure {
    Denied,
    Allowed,
    /// A window of so many buckets, each so many milliseconds long.
    Rate(u64, u64),
    Running,
    MeanRt,
    /// A bucket that refills after so many seconds.
    Tokens(u64),
    Pace,
    Errors,
    ErrorShare,
    SlowShare,
}

pub(super) const PER_SECOND: Measure = Rate(2, 500);

/// The calls that a limit is about. They are calls of the resource `a`, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    All,
    /// Of any resource.
    Inbound,
    EachHost,
    FirstArg,
    LastArg,
    OriginX,
    OtherOrigins,
    ThroughDoor,
    XThroughDoor,
    RelatedToB,
    /// `a` and `b`, separately.
    Pattern,
    /// Each resource that has no breaker.
    Fallback,
}

/// In the order in which they run within their stage.
pub(super) const SHAPES: [(Measure, Scope); 37] = [
    (Denied, All),
    (Allowed, All),
    (PER_SECOND, Inbound),
    (Running, Inbound),
    (MeanRt, Inbound),
    (Tokens(1), EachHost),
    (Running, EachHost),
    (Tokens(1), FirstArg),
    (Tokens(2), FirstArg),
    (Tokens(1), LastArg),
    (Pace, FirstArg),
    (Running, FirstArg),
    (PER_SECOND, OriginX),
    (Pace, OriginX),
    (Running, OriginX),
    (PER_SECOND, OtherOrigins),
    (Rate(20, 100), OtherOrigins),
    (Pace, OtherOrigins),
    (Running, OtherOrigins),
    (PER_SECOND, XThroughDoor),
    (Running, XThroughDoor),
    (Pace, All),
    (PER_SECOND, All),
    (Rate(5, 200), All),
    (Rate(20, 100), All),
    (Running, All),
    (PER_SECOND, ThroughDoor),
    (Pace, ThroughDoor),
    (Running, ThroughDoor),
    (PER_SECOND, RelatedToB),
    (Running, RelatedToB),
    (PER_SECOND, Pattern),
    (Errors, Fallback),
    (Errors, All),
    (ErrorShare, All),
    (SlowShare, All),
    (ErrorShare, Pattern),
];

/// What a reload may change in a rule. Each shape uses the fields that it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub(super) count: u32,
    pub(super) burst: u64,
    /// The threshold of the value `v`.
    pub(super) item: Option<u32>,
    pub(super) warm_up: bool,
    /// Whether the set also has the same rule with a higher threshold, which changes nothing.
    pub(super) twin: bool,
}

/// How a call stands to a limit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    CheckedAndCounted,
    Checked,
    Counted,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Spec {
    pub(super) measure: Measure,
    pub(super) scope: Scope,
    pub(super) shadow: bool,
    pub(super) setting: Setting,
}

impl Spec {
    pub(super) fn kind(&self) -> BlockKind {
        match (self.measure, self.scope) {
            (Denied | Allowed, _) => BlockKind::Authority,
            (Errors | ErrorShare | SlowShare, _) => BlockKind::Degrade,
            (_, Inbound) => BlockKind::System,
            (_, EachHost) => BlockKind::Gateway,
            (_, FirstArg | LastArg) => BlockKind::ParamFlow,
            _ => BlockKind::Flow,
        }
    }

    /// Its place among the checks. A set has one rule at most in each place.
    pub(super) fn place(&self) -> impl Ord + use<> {
        let stage = match self.kind() {
            BlockKind::Authority => Stage::Authority,
            BlockKind::System => Stage::System,
            BlockKind::Gateway => Stage::Gateway,
            BlockKind::ParamFlow => Stage::ParamFlow,
            BlockKind::Flow => Stage::Flow,
            _ if self.scope == Fallback => Stage::DefaultDegrade,
            _ => Stage::Degrade,
        };
        (stage.order(), !self.shadow, SHAPES.iter().position(|shape| *shape == (self.measure, self.scope)))
    }

    pub(super) fn is_keyed(&self) -> bool {
        matches!(self.scope, EachHost | FirstArg | LastArg)
    }

    pub(super) fn warms_up(&self) -> bool {
        self.setting.warm_up && self.kind() == BlockKind::Flow && matches!(self.measure, PER_SECOND | Pace)
    }

    pub(super) fn probes(&self) -> usize {
        if self.measure == SlowShare { 2 } else { 1 }
    }

    pub(super) fn count(&self, key: &str) -> u32 {
        match self.setting {
            Setting { item: Some(item), .. } if self.is_keyed() && key == "v" => item,
            // These put turns on whole milliseconds, as the model's time is.
            Setting { count, .. } if self.measure == Pace && !self.is_keyed() => {
                [2, 4, 5, 8, 10, 20, 25, 40][count as usize % 8]
            }
            Setting { count, .. } => count,
        }
    }

    /// Its rule, and then any twin.
    pub(super) fn rules(&self) -> Vec<Rule> {
        let rejects = self.kind() == BlockKind::Flow && self.measure != Pace && !self.warms_up();
        let twin = self.setting.twin && rejects && !self.shadow && self.scope != RelatedToB;
        let looser = Self { setting: Setting { count: self.setting.count + 3, ..self.setting }, ..*self };
        [self.rule()].into_iter().chain(twin.then(|| looser.rule())).collect()
    }

    pub(super) fn rule(&self) -> Rule {
        macro_rules! finish {
            ($rule:expr) => {
                if self.shadow { $rule.shadow() } else { $rule }.into()
            };
        }
        let count = self.count("");
        match (self.kind(), self.measure) {
            (_, Denied) => finish!(AuthorityRule::deny("a", ["z"])),
            (_, Allowed) => finish!(AuthorityRule::allow("a", ["x", "y"])),
            (_, MeanRt) => finish!(SystemRule::new().avg_rt(ms(10) * count)),
            (BlockKind::System, Running) => finish!(SystemRule::new().max_thread(count.into())),
            (BlockKind::System, _) => finish!(SystemRule::new().qps(count)),
            (BlockKind::Gateway, _) => {
                finish!(GatewayFlowRule::route("a", self.keyed_limit()).key(ParamItem::new(KeySource::Host).required()))
            }
            (BlockKind::ParamFlow, _) => {
                finish!(ParamFlowRule::new("a", if self.scope == LastArg { -1 } else { 0 }, self.keyed_limit()))
            }
            (BlockKind::Flow, _) => finish!(self.flow_rule()),
            _ => finish!(self.breaker()),
        }
    }

    fn keyed_limit(&self) -> KeyedLimit {
        let count = self.setting.count.into();
        let limit = match self.measure {
            Tokens(seconds) => KeyedLimit::qps(count).per(secs(seconds)).burst(self.setting.burst),
            Pace => KeyedLimit::qps(count).pace(ms(MAX_WAIT)),
            _ => KeyedLimit::concurrency(count),
        };
        self.setting.item.into_iter().fold(limit, |limit, count| limit.item("v", count.into()))
    }

    fn flow_rule(&self) -> FlowRule {
        let (resource, count) = (self.resource(), self.count(""));
        let rule = match self.measure {
            Rate(buckets, length) => {
                FlowRule::qps(resource, count).per(ms(buckets * length)).sample_count(buckets as u32)
            }
            Pace => FlowRule::qps(resource, count).pace(ms(MAX_WAIT)),
            _ => FlowRule::concurrency(resource, count),
        };
        let rule = if self.warms_up() { rule.warm_up(secs(WARM_UP_SECONDS)) } else { rule };
        match self.scope {
            OriginX => rule.origin("x"),
            OtherOrigins => rule.per_origin(),
            ThroughDoor => rule.chain("door"),
            XThroughDoor => rule.chain("door").origin("x"),
            RelatedToB => rule.relate("b"),
            Pattern => rule.regex(),
            _ => rule,
        }
    }

    fn breaker(&self) -> DegradeRule {
        let (resource, count) = (self.resource(), f64::from(self.setting.count));
        let rule = match self.measure {
            Errors => DegradeRule::error_count(resource, count / 8.0, secs(1)),
            ErrorShare => DegradeRule::error_ratio(resource, count / 40.0, secs(1)),
            _ => DegradeRule::slow_ratio(resource, ms(200), count / 40.0, secs(1)),
        };
        let rule = rule.min_calls(3).probes(self.probes() as u32);
        if self.scope == Pattern { rule.regex() } else { rule }
    }

    fn resource(&self) -> &'static str {
        match self.scope {
            Pattern => "[ab]",
            Fallback => "*",
            _ => "a",
        }
    }

    /// Whether a default breaker guards `resource`, in a set of `specs`.
    pub(super) fn falls_back(resource: &str, specs: &[Self]) -> bool {
        let guards = |spec: &Self| spec.scope == Pattern || spec.scope == All && resource == "a";
        !specs.iter().any(|spec| spec.kind() == BlockKind::Degrade && !spec.shadow && guards(spec))
    }

    /// The keys under which the limit meets `visit`, in a set of `specs`.
    pub(super) fn meets(&self, visit: &Visit<'_>, specs: &[Self]) -> (Role, Vec<&'static str>) {
        let (call, only_if) = (visit.call, |meets: bool, key| Vec::from_iter(meets.then_some(key)));
        let names_x = |other: &Self| matches!(other.scope, OriginX | XThroughDoor) && (self.shadow || !other.shadow);
        let keys = match self.scope {
            Inbound => only_if(visit.own && call.inbound, ""),
            Pattern => only_if(visit.own, visit.resource),
            Fallback => only_if(visit.own && Self::falls_back(visit.resource, specs), visit.resource),
            RelatedToB => vec![""],
            _ if visit.resource != "a" => Vec::new(),
            All => vec!["a"],
            EachHost => vec![call.host.unwrap_or("")],
            FirstArg => call.args.first().cloned().unwrap_or_default(),
            LastArg => call.args.last().cloned().unwrap_or_default(),
            OriginX => only_if(call.origin == "x", ""),
            OtherOrigins => {
                only_if(!(call.origin.is_empty() || call.origin == "x" && specs.iter().any(names_x)), call.origin)
            }
            ThroughDoor | XThroughDoor => only_if(call.entrance == "door", ""),
        };
        let role = match self.scope {
            RelatedToB if visit.resource == "a" => Role::Checked,
            RelatedToB => Role::Counted,
            XThroughDoor if call.origin != "x" => Role::Counted,
            _ => Role::CheckedAndCounted,
        };
        (role, keys)
    }
}
