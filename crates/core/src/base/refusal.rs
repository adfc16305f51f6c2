//! Why a call is refused.

use std::{fmt, time::Duration};

use crate::base::{Nanos, nanos};

/// Declares the kinds once, so that none can be missing from the list that sizes the counters.
macro_rules! block_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// The sort of rule that refused a call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum BlockKind {
            $($(#[$doc])* $kind,)*
        }

        impl BlockKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];
            pub(crate) const COUNT: usize = Self::ALL.len();

            /// The kind's name, spelled as that of its rules.
            pub fn as_str(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

block_kinds! {
    /// A flow rule.
    Flow = "flow",
    /// An open circuit breaker.
    Degrade = "degrade",
    /// An allow or deny list.
    Authority = "authority",
    /// A system rule, or adaptive overload protection.
    System = "system",
    /// A param flow rule.
    ParamFlow = "param-flow",
    /// A gateway rule.
    Gateway = "gw-flow",
    /// A [`Slot`](crate::Slot) of the application's own.
    Custom = "custom",
}

impl fmt::Display for BlockKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A [`Slot`](crate::Slot)'s answer to a call that it will not admit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) reason: Option<&'static str>,
    /// Zero if unknown.
    pub(crate) retry_after: Nanos,
}

impl Refusal {
    /// A refusal whose [`Blocked::reason`](crate::Blocked::reason) is `reason`.
    pub fn new(reason: &'static str) -> Self {
        Self { reason: Some(reason), retry_after: 0 }
    }

    /// Tells the caller when to try again.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.retry_after = nanos(delay);
        self
    }

    #[inline]
    pub(crate) fn until(retry_at: Option<Nanos>, now: Nanos) -> Self {
        Self { reason: None, retry_after: retry_at.map_or(0, |retry_at| retry_at.saturating_sub(now).max(1)) }
    }
}
