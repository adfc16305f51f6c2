//! What an operator tells every replica. Orders are stored as JSON, so later versions must go on reading them.

use serde::{Deserialize, Serialize};
use tower_sentinel_core::{CircuitBreaker, Sentinel, rules::Trip};

/// An operator's order to a fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "kebab-case")]
pub enum Order {
    /// Sets the switch that turns every check off.
    Switch {
        /// Whether rules are enforced.
        enabled: bool,
    },
    /// Forces or resets a breaker.
    Breaker {
        /// The breaker's resource.
        resource: String,
        /// Which of its breakers.
        breaker: BreakerKey,
        /// What is done to it.
        action: Action,
    },
}

/// What an operator can do to a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Refuse every call.
    ForceOpen,
    /// Admit every call.
    ForceClosed,
    /// Go by the calls again, from closed.
    Reset,
}

impl Action {
    /// Does it.
    pub fn apply(self, breaker: &CircuitBreaker) {
        match self {
            Self::ForceOpen => breaker.force_open(),
            Self::ForceClosed => breaker.force_closed(),
            Self::Reset => breaker.reset(),
        }
    }
}

/// Names one of a resource's breakers by what it watches, since a force outlasts a change of its thresholds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BreakerKey(String);

impl BreakerKey {
    /// The key of each of a resource's `breakers`.
    pub fn of_each(breakers: &[CircuitBreaker]) -> impl Iterator<Item = Self> {
        let sort = |breaker: &CircuitBreaker| {
            let trip = match breaker.rule().trip {
                _ if breaker.is_for_pauses() => "pauses",
                Trip::SlowRatio { .. } => "slow-ratio",
                Trip::ErrorRatio(_) => "error-ratio",
                _ => "error-count",
            };
            (if breaker.rule().shadow { "shadow " } else { "" }, trip)
        };
        breakers.iter().enumerate().map(move |(index, breaker)| {
            let (shadow, trip) = sort(breaker);
            let nth = breakers[..index].iter().filter(|other| sort(other) == (shadow, trip)).count();
            Self(format!("{shadow}{trip} {nth}"))
        })
    }
}

/// An order as it is stored. The same order given twice is obeyed twice.
#[derive(Serialize, Deserialize)]
pub(crate) struct Issued {
    #[serde(flatten)]
    pub(crate) order: Order,
    pub(crate) nonce: u32,
    /// The replica that gave it, and has obeyed it already.
    pub(crate) by: String,
}

impl Issued {
    /// An order of a later version is passed over.
    pub(crate) fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }
}

impl Order {
    /// What it is about. A later order about the same replaces it.
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::Switch { .. } => "switch".into(),
            Self::Breaker { resource, breaker, .. } => format!("breaker {} {resource}", breaker.0),
        }
    }

    pub(crate) fn issue(&self, by: &str) -> String {
        serde_json::json!(Issued { order: self.clone(), nonce: fastrand::u32(..), by: by.into() }).to_string()
    }

    /// Whether it is for replicas that start later too. The others only put things back as they start.
    pub(crate) fn stands(&self) -> bool {
        !matches!(self, Self::Switch { enabled: true } | Self::Breaker { action: Action::Reset, .. })
    }

    /// The order that ends this one.
    #[must_use]
    pub fn undone(self) -> Self {
        match self {
            Self::Switch { .. } => Self::Switch { enabled: true },
            Self::Breaker { resource, breaker, .. } => Self::Breaker { resource, breaker, action: Action::Reset },
        }
    }

    /// Obeys it and gives true, unless the breaker does not exist.
    pub fn obey(&self, sentinel: &Sentinel) -> bool {
        match self {
            Self::Switch { enabled } => sentinel.set_enabled(*enabled),
            Self::Breaker { resource, breaker, action } => {
                let breakers = sentinel.resource(resource).breakers();
                let Some(index) = BreakerKey::of_each(&breakers).position(|key| key == *breaker) else { return false };
                action.apply(&breakers[index]);
            }
        }
        tracing::info!(target: "tower_sentinel", order = ?self, "obeyed an order to the fleet");
        true
    }
}
