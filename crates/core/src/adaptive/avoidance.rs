//! The limit of a resource that has shown a queue: congestion avoidance.
//!
//! Throughput rises with concurrency up to a knee, and beyond it only latency does. The limit is held a little above
//! the knee. As in BBR, a probe now and then runs a few calls under another limit, and the two measurements give the
//! knee afresh. No older figure goes into that, so the limit does not creep.

use super::{
    cohort::{Measurement, Plan},
    limit::Load,
    neighbours::Neighbours,
    slow_start::INITIAL_WINDOW,
};
use crate::base::{MILLISECOND, Nanos};

/// The limit as a multiple of the knee, before the error of measurement is added. More would cost throughput where
/// crowding slows a dependency down.
const HEADROOM: f64 = 1.2;
/// A probe lowers the limit by the headroom to this power, which is to just under the knee.
const DEPTH: f64 = 1.6;
/// The most by which one probe is lower than the last, so that a mistaken one does not starve the resource.
const MAX_STRIDE: f64 = 4.0;
/// Two limits are both below the knee if throughput follows them with an elasticity that is within this of 1.
const CLEAR: f64 = 0.25;
/// The standard error to which latency is measured.
const PRECISION: f64 = 0.07;
/// A cohort is also cut short where it would take more rounds of calls than this, or longer.
const MOST_ROUNDS: f64 = 16.0;
const LONGEST_COHORT: f64 = (600 * MILLISECOND) as f64;
/// Calls can fall into step, so that one round is no fair sample. A cohort spans four, as far as they fit in this time.
const ROUNDS_TIME: f64 = (200 * MILLISECOND) as f64;
/// The time between probes, as a multiple of their length. Each costs about a tenth of the throughput while it lasts.
const PROBE_SPACING: u64 = 12;
/// About eight seconds. A change of latency brings a probe sooner.
const LONGEST_SPACING: Nanos = 1 << 33;

#[derive(Debug)]
pub(super) struct Avoidance {
    limit: f64,
    headroom: f64,
    /// How uneven the calls are. It is remembered, since a probe may have none of the rare slow ones.
    variation: f64,
    /// The last calls that were seen to meet no queue.
    pub(super) baseline: Measurement,
    /// The calls under the limit, since it or their latency last changed.
    steady: Measurement,
    probe: Option<Probe>,
    /// When the last probes began, and the limit then.
    probed: (Nanos, f64),
    spacing: Nanos,
    next_probe: Nanos,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    limit: u32,
    /// The calls that it is compared with, and what they ran under.
    before: Measurement,
    follows: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    SlowStart {
        is_certain: bool,
    },
    /// The probe that follows slow start, and lets its queue drain.
    Drain,
    Steady,
    /// A probe that was above the knee, or one that was below it.
    Above,
    Below,
}

impl Avoidance {
    /// For a resource whose `calls` were slower than its `baseline`. Unless a queue `is_certain`, that may well be a
    /// slower dependency, which a shallow drain finds out at little cost.
    pub(super) fn new(now: Nanos, calls: Measurement, baseline: Measurement, is_certain: bool) -> Self {
        let (crowded, knee) = (calls.concurrency(), calls.throughput() * baseline.latency());
        // A baseline of a few calls is not to be trusted far.
        let deepest = crowded / if baseline.is_thin() { MAX_STRIDE } else { MAX_STRIDE * MAX_STRIDE };
        let limit = knee.max(baseline.concurrency()).clamp(deepest, crowded / 2.0);
        let limit = if is_certain { limit } else { crowded / HEADROOM.powf(DEPTH) };
        Self {
            limit: HEADROOM * limit,
            headroom: HEADROOM,
            variation: if calls.is_uneven() { calls.variation() } else { 0.0_f64 }.max(baseline.variation()),
            baseline,
            steady: Measurement::default(),
            probe: Some(Probe {
                limit: (limit as u32).max(1),
                before: calls,
                follows: Stage::SlowStart { is_certain },
            }),
            probed: (now, calls.concurrency()),
            spacing: 0,
            next_probe: now,
        }
    }

    /// The limit between probes.
    pub(super) fn steady_limit(&self) -> u32 {
        self.limit.max(INITIAL_WINDOW).round() as u32
    }

    fn probe_limit(&self) -> u32 {
        let steady = self.steady_limit();
        ((f64::from(steady) / self.headroom.powf(DEPTH)).round() as u32).clamp(1, steady - 1)
    }

    /// The limit in force.
    pub(super) fn limit(&self, now: Nanos, neighbours: &Neighbours) -> u32 {
        match self.probe {
            Some(probe) => probe.limit,
            None if neighbours.are_probing(now, self.baseline.latency()) => self.probe_limit(),
            None => self.steady_limit(),
        }
    }

    /// The latency that calls wait for a slot in proportion to. If there is no queue, they must outlast the drain.
    pub(super) fn latency(&self) -> f64 {
        let drain = self.probe.filter(|probe| probe.follows == Stage::SlowStart { is_certain: false });
        drain.map_or(self.baseline, |drain| drain.before).latency()
    }

    /// The latency before a probe that is lowering the limit now.
    pub(super) fn probing_from(&self) -> Option<f64> {
        let probe = self.probe.filter(|probe| f64::from(probe.limit) < probe.before.concurrency())?;
        Some(probe.before.latency())
    }

    pub(super) fn has_queue(&self, calls: &Measurement) -> bool {
        calls.is_slower(HEADROOM.sqrt(), &self.baseline)
    }

    /// Only calls that met the limit show what it does.
    pub(super) fn plan(&self) -> Plan {
        let limit = self.probe.map_or(self.steady_limit(), |probe| probe.limit);
        let is_drain = self.probe.is_some_and(|probe| matches!(probe.follows, Stage::SlowStart { .. }));
        let has_changed = self.probe.is_some() || self.steady.count == 0.0;
        let skip = if has_changed { limit } else { 0 };
        let latency = self.probe.filter(|_| !is_drain).map_or(self.baseline, |probe| probe.before).latency();
        let rounds = (LONGEST_COHORT / latency).clamp(1.0, if is_drain { 4.0 } else { MOST_ROUNDS });
        let size = self.calls_needed().min(rounds * f64::from(limit)).max(4.0);
        let duration = (4.0 * self.baseline.latency()).min(ROUNDS_TIME);
        Plan { size, duration, concurrency: limit - limit / 8, skip, is_urgent: false }
    }

    /// Learns from a cohort's `calls`. If they show that there never was a queue, returns the window to go back to.
    pub(super) fn judge(&mut self, now: Nanos, calls: Measurement, load: Load) -> Option<f64> {
        self.variation = self.probe.map_or(self.variation, |_| self.variation.max(calls.variation()));
        match self.probe.take() {
            // The calls of slow start met a growing queue, so only their latency can be compared.
            Some(Probe { limit, before, follows: Stage::SlowStart { .. } }) => {
                let relief = (calls.concurrency() / before.concurrency()).cbrt();
                if calls.latency() > relief * before.latency() && !load.is_strained && before.timed_out() < 0.5 {
                    return Some(2.0 * before.concurrency());
                }
                // Calls that are far quicker than the baseline show that it met a queue itself, and so may they have.
                let limit = self
                    .deeper(&calls, limit, self.baseline.is_slower(HEADROOM * HEADROOM, &calls))
                    .unwrap_or(2 * limit);
                self.probe = Some(Probe { limit, before: calls, follows: Stage::Drain });
            }
            Some(probe) => self.learn(now, probe, calls),
            None => self.hold(now, calls, load),
        }
        None
    }

    /// The limit of the next probe, if the `calls` under this `limit` seem to have met a queue.
    fn deeper(&mut self, calls: &Measurement, limit: u32, is_above: bool) -> Option<u32> {
        let error = 1.5 * self.variation * (calls.count.recip() + self.baseline.count.recip()).sqrt();
        let change = (calls.latency() / self.baseline.latency()).ln();
        let share = if change > HEADROOM.ln() + error {
            ((-change).exp() / HEADROOM).max(MAX_STRIDE.recip())
        } else {
            self.baseline = *calls;
            if is_above { 0.5 } else { 1.0 }
        };
        // Under too low a limit, uneven calls would be too few to measure.
        let deeper = (f64::from(limit) * share).max(self.calls_needed() / MOST_ROUNDS / 2.0).max(1.0) as u32;
        (deeper < limit).then_some(deeper)
    }

    fn calls_needed(&self) -> f64 {
        (self.variation / PRECISION).powi(2).min(Measurement::PLENTY)
    }

    fn hold(&mut self, now: Nanos, calls: Measurement, load: Load) {
        let differs = |one: &Measurement, other| one.is_slower(HEADROOM.sqrt(), other);
        if self.steady.count > 0.0 && (differs(&calls, &self.steady) || differs(&self.steady, &calls)) {
            // This cohort may have calls from both sides of the change, so the probe waits for the next.
            (self.steady, self.next_probe) = (Measurement::default(), now);
            return;
        }
        self.steady.absorb(&calls, 4.0 * calls.count);
        // With no queue at the limit, the knee has moved above it.
        let error = self.variation * (self.steady.count.recip() + self.baseline.count.recip()).sqrt();
        let has_room = self.steady.latency() * (2.0 * error).exp() < self.baseline.latency() * HEADROOM.cbrt();
        // Probes cost throughput, which is not worth it for calls that wait only briefly.
        if load.is_pressing && (now >= self.next_probe || has_room) {
            self.probe = Some(Probe { limit: self.probe_limit(), before: self.steady, follows: Stage::Steady });
            self.probed = (now, self.limit);
        }
    }

    fn learn(&mut self, now: Nanos, probe: Probe, calls: Measurement) {
        let went_down = calls.concurrency() < probe.before.concurrency();
        let (low, high) = if went_down { (calls, probe.before) } else { (probe.before, calls) };
        let error = self.variation * (low.count.recip() + high.count.recip()).sqrt();
        // The throughput that the higher concurrency bought. Below the knee that is all of `span`, and above it none.
        let (span, gain) = (high.concurrency() / low.concurrency(), high.throughput() / low.throughput());
        // Too high a limit costs some latency, and too low a one costs calls, so it is the higher that is risked.
        let (is_level, gain) = (gain.ln() < CLEAR / 2.0 * span.ln(), gain * (error / 2.0).exp());
        let (knee, elasticity) = (low.concurrency() * gain.clamp(1.0, span), gain.ln() / span.ln());
        (self.steady, self.next_probe) = (Measurement::default(), now);
        if low.is_slower(HEADROOM.sqrt(), &high) && probe.follows == Stage::Steady {
            // Something else has held the probe up.
            return;
        }

        self.headroom = HEADROOM + (3.0 * error).min(0.8);
        // Once the knee has been found, the more of a step chance could explain, the less of it is taken.
        let step = ((self.headroom * knee).max(knee + 1.0) / self.limit).ln();
        let trust =
            if probe.follows == Stage::Steady { step.abs() / step.hypot(2.0 * error).max(f64::EPSILON) } else { 1.0 };
        self.limit *= (step * trust).exp();

        let has_slack = self.baseline.latency() > (1.0 + PRECISION) * low.latency();
        let (is_below, is_above) = (elasticity > 1.0 - CLEAR, is_level && has_slack);
        let may_descend = !is_below && probe.follows != Stage::Below;
        let deeper = may_descend.then(|| self.deeper(&low, low.concurrency().round() as u32, is_above)).flatten();
        if deeper.is_none() {
            self.baseline = low;
        }
        // A queue makes calls more alike, so only those that met none can show that they have become so.
        if elasticity > CLEAR || low.variation() < PRECISION {
            self.variation += (low.variation() - self.variation) * low.count / (low.count + Measurement::PLENTY / 4.0);
        }
        if let Some(limit) = deeper {
            self.probe = Some(Probe { limit, before: low, follows: Stage::Above });
        } else if is_below && probe.follows != Stage::Above {
            let limit = high.concurrency() * if probe.follows == Stage::Steady { span.min(2.0) } else { 2.0 };
            self.probe = Some(Probe { limit: limit.ceil() as u32, before: high, follows: Stage::Below });
        } else if (self.limit / self.probed.1).ln().abs() < PRECISION + error {
            // Probes that agree come ever less often. They keep to the clock, so that those of several resources
            // overlap.
            let length = now.saturating_sub(self.probed.0);
            self.spacing = (2 * self.spacing).clamp(length * PROBE_SPACING / 4, length * PROBE_SPACING);
            self.spacing = self.spacing.clamp(LONGEST_SPACING / 16, LONGEST_SPACING);
            self.next_probe = (now + self.spacing / 2).next_multiple_of(self.spacing.next_power_of_two());
        } else {
            self.spacing = 0;
        }
    }
}
