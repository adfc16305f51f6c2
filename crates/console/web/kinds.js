// The form of each kind of rule. A field's `path` is its place in the rule format, which is also how errors name it.
// `when` hides a field that would have no effect, and `unset` is the default that an empty field stands for.

const text = (path, label, more) => ({ type: 'text', path, label, ...more });
const number = (path, label, more) => ({ type: 'number', path, label, ...more });
const flag = (path, label, more) => ({ type: 'flag', path, label, unset: false, ...more });
/** `options` maps each code to its words. */
const choice = (path, label, options, unset, more) => ({ type: 'choice', path, label, options, unset, ...more });
const rows = (path, label, add, fields, more) => ({ type: 'rows', path, label, add, fields, ...more });

// Each test is given a function from a path to the field's value.
const is = (path, ...codes) => (value) => codes.includes(value(path));
const both = (first, second) => (value) => first(value) && second(value);
const isRate = is('grade', 1);
const slides = both(isRate, is('period', ''));
const rejects = both(isRate, is('controlBehavior', 0));
const neverWaits = (value) => !isRate(value) || rejects(value);
const paces = both(isRate, is('controlBehavior', 2, 3));

const resource = (hint) => text('resource', 'Resource', { wide: true, suggest: true, hint });
const regex = flag('regex', 'The resource is a regular expression');
const grade = choice('grade', 'Limit on', { 1: 'Calls per interval', 0: 'Calls running at once' }, 1);
const common = [
  text('id', 'Label', { unset: 'Optional, for logs and reports' }),
  flag('shadow', 'Shadow: refuse nothing, and count what would be refused'),
];

// A ticked box stays when cluster mode becomes impossible. Dropping it would give each replica the fleet's whole limit.
function cluster(possible) {
  const when = is('clusterMode', true);
  const thresholds = { '': 'Default', 1: 'The total of the fleet', 0: 'Per replica' };
  return [
    flag('clusterMode', 'Share the limit across the fleet', { when: (value) => possible(value) || when(value) }),
    choice('clusterConfig.thresholdType', 'The threshold is', thresholds, '', { when }),
    number('clusterConfig.flowId', 'Flow id', { when, unset: 'Optional' }),
    flag('clusterConfig.fallbackToLocalWhenFail', 'Enforce a local share in an outage', { when, unset: true }),
  ];
}

const keyedLimit = (interval, burst, maxWait, defaultWait) => [
  number('count', 'Threshold for each value'),
  grade,
  number(interval, 'Interval (s)', { when: isRate, unset: 1 }),
  choice('controlBehavior', 'Over the limit', { 0: 'Reject', 2: 'Pace evenly' }, 0, { when: isRate }),
  number(burst, 'Burst', { when: rejects, unset: 0 }),
  number(maxWait, 'Longest wait (ms)', { when: paces, unset: defaultWait }),
  rows('paramFlowItemList', 'Exceptions', 'Add an exception', [text('object', 'Value'), number('count', 'Threshold')]),
  ...cluster(neverWaits),
];

const hasKey = is('paramItem.parseStrategy', 0, 1, 2, 3, 4);
const KEY_SOURCES = { '': 'All requests together', 0: 'Client address', 1: 'Host', 2: 'Header', 3: 'Query parameter', 4: 'Cookie' };

/** By the name of the kind's list in a rule document. */
export const KINDS = {
  flow: {
    label: 'Flow',
    about: 'Limits the rate or concurrency of a resource.',
    fields: [
      resource(), regex,
      number('count', 'Threshold'),
      grade,
      choice('period', 'Per', { '': 'An interval', day: 'A calendar day (UTC)', month: 'A calendar month (UTC)' }, '', { when: isRate }),
      number('statIntervalMs', 'Interval (ms)', { when: slides, unset: 1000 }),
      choice('counts', 'A call uses', { '': 'Its cost', calls: 'One' }, ''),
      choice('controlBehavior', 'Over the limit', { 0: 'Reject', 1: 'Warm up, and reject', 2: 'Pace evenly', 3: 'Warm up, and pace' }, 0, { when: isRate }),
      choice('controlBehavior', 'Over the limit', { 0: 'Reject', queue: 'Queue' }, 0, { when: is('grade', 0) }),
      number('warmUpPeriodSec', 'Warm-up (s)', { when: both(isRate, is('controlBehavior', 1, 3)), unset: 10 }),
      number('maxQueueingTimeMs', 'Longest wait (ms)', { when: (value) => paces(value) || is('controlBehavior', 'queue')(value), unset: 500 }),
      text('limitApp', 'Callers', { unset: 'All together', hint: 'An origin, or “other” for each one apart.' }),
      rows('tiers', 'Tiers', 'Add a tier', [text('name', 'Tier'), number('value', 'Threshold')], { named: true }),
      choice('strategy', 'Measure', { 0: 'This resource', 1: 'A related resource', 2: 'Calls through one entrance' }, 0),
      text('refResource', 'Related resource or entrance', { when: is('strategy', 1, 2), wide: true, suggest: true }),
      ...cluster(both(neverWaits, is('strategy', 0))),
      number('sampleCount', 'Buckets in the window', { when: slides, unset: 'Automatic' }),
      ...common,
    ],
  },
  degrade: {
    label: 'Breaker',
    about: 'Stops calls to a slow or failing resource for a while.',
    fields: [
      resource('* gives each resource that has no breaker its own copy.'), regex,
      choice('grade', 'Opens on', { 0: 'Slow calls', 1: 'Error ratio', 2: 'Error count' }, 0),
      number('count', 'Slower than (ms)', { when: is('grade', 0) }),
      number('count', 'Ratio above (0 to 1)', { when: is('grade', 1) }),
      number('count', 'Errors above', { when: is('grade', 2) }),
      number('slowRatioThreshold', 'Share of slow calls (0 to 1)', { when: is('grade', 0), unset: 1 }),
      number('timeWindow', 'Stays open for (s)'),
      number('minRequestAmount', 'Fewest calls to judge by', { unset: 5 }),
      number('statIntervalMs', 'Counted over (ms)', { unset: 1000 }),
      number('probeNum', 'Probes to close', { unset: 1 }),
      ...common,
    ],
  },
  paramFlow: {
    label: 'Hot key',
    about: 'Limits each value of an argument, such as a path parameter.',
    fields: [
      resource(), regex,
      number('paramIdx', 'Argument', { wide: true, hint: 'Its position from 0; -1 is the last.' }),
      ...keyedLimit('durationInSec', 'burstCount', 'maxQueueingTimeMs', 0),
      ...common,
    ],
  },
  authority: {
    label: 'Authority',
    about: 'Allows or denies callers by their origin.',
    fields: [
      resource(), regex,
      choice('strategy', 'Listed origins are', { 0: 'The only ones allowed', 1: 'Denied' }, 0),
      text('limitApp', 'Origins', { hint: 'Separated by commas.' }),
      ...common,
    ],
  },
  system: {
    label: 'System',
    about: 'Limits all inbound calls together.',
    fields: [
      flag('adaptive', 'Adaptive: shed load when overloaded, with no threshold to tune'),
      number('qps', 'Calls per second', { unset: 'Off' }),
      number('maxThread', 'Other calls running', { unset: 'Off' }),
      number('avgRt', 'Mean latency (ms)', { unset: 'Off' }),
      number('highestCpuUsage', 'CPU usage (0 to 1)', { unset: 'Off' }),
      number('highestSystemLoad', 'Load average', { unset: 'Off' }),
      ...common,
    ],
  },
  gatewayFlow: {
    label: 'Gateway',
    about: 'Limits each client address, host, header, query parameter or cookie.',
    fields: [
      text('resource', 'Route or API group', { suggest: true }),
      choice('resourceMode', 'Which is', { 0: 'A route', 1: 'An API group' }, 0),
      choice('paramItem.parseStrategy', 'Keyed by', KEY_SOURCES, ''),
      text('paramItem.fieldName', 'Its name', { when: is('paramItem.parseStrategy', 2, 3, 4) }),
      text('paramItem.pattern', 'Only values that match', { when: hasKey, unset: 'Every value' }),
      choice('paramItem.matchStrategy', 'Match', { 0: 'Exactly', 1: 'As a prefix', 2: 'As a regular expression', 3: 'Anywhere' }, 0, { when: hasKey }),
      flag('paramItem.required', 'Requests without the value share one limit', { when: hasKey }),
      ...keyedLimit('intervalSec', 'burst', 'maxQueueingTimeoutMs', 500),
      ...common,
    ],
  },
  apiGroups: {
    label: 'API group',
    about: 'Names a set of paths for gateway rules.',
    initial: { predicateItems: [{}] },
    fields: [
      text('apiName', 'Name', { wide: true }),
      rows('predicateItems', 'Paths', 'Add a path', [
        text('pattern', 'Path'),
        choice('matchStrategy', 'Match', { 0: 'Exactly', 1: 'As an Ant pattern', 2: 'As a regular expression' }, 0),
      ]),
    ],
  },
};
