// Figures as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' });

export const NONE = '–';

export const count = (value) => (value < 1e6 ? whole : short).format(value);
export const compact = (value) => short.format(value);
export const rate = (value) => (value < 100 ? short.format(value) : count(value));
export const time = (seconds) => clock.format(seconds * 1000);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const percent = (part, all) => `${short.format(all ? Math.round((1000 * part) / all) / 10 : 0)}%`;

export function duration(ms) {
  if (ms == null) return NONE;
  if (ms >= 1000) return `${short.format(ms / 1000)} s`;
  return ms >= 1 || ms === 0 ? `${short.format(ms)} ms` : `${short.format(ms * 1000)} µs`;
}

const INTERVALS = { 1000: 's', 60_000: 'min', 3_600_000: 'h', 86_400_000: 'day' };
const CALLS = { all: '', eachOrigin: ' for each origin', eachKey: ' for each key', some: ' for some calls' };

/** A rule's limit, in the rule's own terms. */
export function threshold({ count: most, intervalMs, period, of, perReplica }, adaptiveLimit) {
  if (most == null) return adaptiveLimit == null ? 'adaptive' : `adaptive ${count(adaptiveLimit)}`;
  const per = intervalMs == null ? ' at once' : `/${period ?? INTERVALS[intervalMs] ?? duration(intervalMs)}`;
  return rate(most) + per + CALLS[of] + (perReplica ? ' on each replica' : '');
}
