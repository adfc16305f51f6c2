//! Reading and clearing what a caller has used.

use std::{cmp::Reverse, fmt, time::Duration};

use futures::future::{self, BoxFuture};

use super::{Blocked, Call};
use crate::{
    base::Balance,
    chain::Check,
    engine::Charged,
    rules::{Counts, Rule},
};

/// What is left of one limit for one caller.
#[derive(Clone)]
#[non_exhaustive]
pub struct Quota {
    /// How much the limit allows when none of it is used.
    pub limit: u64,
    /// How much it allows now.
    pub remaining: u64,
    /// How much is used. A call that is settled for more than its estimate can take this past `limit`.
    pub used: u64,
    /// How long until it next allows more, or allows the call if it does not now. It is zero if none is used.
    pub reset: Duration,
    charged: Charged,
}

/// The token service did not answer, so a rule in cluster mode could not be read or reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store of the fleet's limits did not answer")]
#[non_exhaustive]
pub struct QuotaError;

impl Quota {
    /// Pacing spaces calls, and so has none.
    #[inline]
    pub(super) fn of(charged: Charged) -> Option<Self> {
        let pace = match &charged.step().rule.as_ref()?.rule {
            Rule::Flow(rule) => rule.pace,
            Rule::ParamFlow(rule) => rule.limit.pace,
            Rule::GatewayFlow(rule) => rule.limit.pace,
            _ => return None,
        };
        let Balance { limit, used, reset, .. } =
            (pace.is_none() && !charged.step().shadow).then(|| charged.balance())??;
        Some(Self { limit, remaining: limit.saturating_sub(used), used, reset: Duration::from_nanos(reset), charged })
    }

    /// The rule that sets the limit.
    pub fn rule(&self) -> &Rule {
        &self.charged.step().rule.as_ref().expect("a limit has a rule").rule
    }

    /// The resource that it is on.
    pub fn resource(&self) -> &str {
        &self.charged.local.node.name
    }

    /// What a call uses of it, or `None` for a concurrency limit.
    pub fn counts(&self) -> Option<Counts> {
        self.charged.step().check.counts()
    }

    /// Of the limits on a rate, the one that has room for the fewest more such calls, and of those the last to reset.
    pub fn tightest(quotas: impl IntoIterator<Item = Self>) -> Option<Self> {
        let rank =
            |quota: &Self| (quota.remaining / u64::from(quota.charged.charge.units.max(1)), Reverse(quota.reset));
        quotas.into_iter().filter(|quota| quota.charged.step().is_rate()).min_by_key(rank)
    }
}

/// The figures are compared, and not the rules.
impl PartialEq for Quota {
    fn eq(&self, other: &Self) -> bool {
        (self.limit, self.used, self.reset) == (other.limit, other.used, other.reset)
    }
}

impl Eq for Quota {}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, remaining, used, reset, .. } = self;
        let mut fields = f.debug_struct("Quota");
        fields
            .field("limit", limit)
            .field("remaining", remaining)
            .field("used", used)
            .field("reset", reset)
            .finish_non_exhaustive()
    }
}

impl Call<'_> {
    /// Reads each limit that this call would meet, without making it. Pacing, relate and shadow rules have no quota.
    ///
    /// ```
    /// # use tower_sentinel_core::{ManualClock, Rules, Sentinel, rules::FlowRule};
    /// # futures::executor::block_on(async {
    /// # let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
    /// sentinel.load_rules(Rules::new().with(FlowRule::qps("api", 10).per_origin().tier("pro", 100)))?;
    /// let call = || sentinel.call("api").origin("acme").tier("pro");
    /// call().count(30).enter().await?;
    /// assert_eq!(call().quotas().await?[0].remaining, 70);
    ///
    /// call().reset().await?;
    /// assert_eq!(call().quotas().await?[0].remaining, 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn quotas(mut self) -> impl Future<Output = Result<Vec<Quota>, QuotaError>> + Send + use<> {
        let (mut charges, mut answers) = (Vec::new(), Vec::new());
        self.visit_charges(|charged, text| {
            answers.extend(charged.step().check.refresh(&charged.charge, text, false));
            charges.push(charged);
        });
        async { all_answered(answers).await.map(|()| charges.into_iter().filter_map(Quota::of).collect()) }
    }

    /// Clears what this call's origin, arguments and request keys have used of their own rate limits, on every replica.
    ///
    /// A limit that all callers share stays as it is, and so does the count of running calls.
    pub async fn reset(mut self) -> Result<(), QuotaError> {
        let mut answers = Vec::new();
        self.visit_charges(|charged, text| {
            if text.is_some() && charged.step().is_rate() {
                charged.local.engine.resets.note(&charged);
                answers.extend(charged.step().check.refresh(&charged.charge, text, true));
            }
        });
        all_answered(answers).await
    }

    /// The [tightest](Quota::tightest) of the [`quotas`](Self::quotas), at once. A rule in cluster mode is given as this
    /// replica last heard of it.
    pub fn quota(mut self) -> Option<Quota> {
        let mut quotas = Vec::new();
        self.visit_charges(|charged, _| quotas.extend(Quota::of(charged)));
        Quota::tightest(quotas)
    }

    fn visit_charges(&mut self, visit: impl FnMut(Charged, Option<&str>)) {
        self.arrive();
        self.state.visit_charges(&self.input, visit);
    }
}

async fn all_answered(answers: Vec<BoxFuture<'static, bool>>) -> Result<(), QuotaError> {
    future::join_all(answers).await.into_iter().all(|is_answered| is_answered).then_some(()).ok_or(QuotaError)
}

impl Blocked {
    /// The rate limit that refuses the call for longest, if one refused it. Its `reset` is [`retry_after`](Self::retry_after).
    pub fn quota(&self) -> Option<Quota> {
        self.0.step().check.counts()?;
        let quota = Quota::of(self.0.charged()?)?;
        // A replica's share can be used up while the fleet's limit is not.
        let remaining = quota.remaining.min(quota.charged.charge.units.saturating_sub(1).into());
        Some(Quota { remaining, reset: self.retry_after().unwrap_or(quota.reset), ..quota })
    }
}
