// The form of each kind of rule. Its fields, with their types, choices and defaults, come from the rule format's schema.
// This file adds only words and order, and says `when` a field has an effect. One that it leaves out is shown all the same.

// Each test is given a function from a path to the field's value. A choice's value is its name.
const is = (path, ...names) => (value) => names.includes(value(path));
const both = (first, second) => (value) => first(value) && second(value);
const never = () => false;
const isRate = is('grade', 'qps');
const isFixed = is('adaptive', false);
const slides = both(isRate, is('period', ''));
const rejects = both(isRate, is('controlBehavior', 'reject'));
const neverWaits = (value) => !isRate(value) || rejects(value);
const paces = both(isRate, is('controlBehavior', 'pace', 'warm-up-pace'));
const fixed = (test = () => true) => both(isFixed, test);

const resource = (hint) => ({ resource: { label: 'Resource', wide: true, suggest: true, hint }, regex: { label: 'The resource is a regular expression' } });
const grade = { label: 'Limit on', words: { qps: 'Calls per interval', concurrency: 'Calls running at once' } };
const common = {
  id: { label: 'Label', unset: 'Optional, for logs and reports' },
  shadow: { label: 'Shadow: refuse nothing, and count what would be refused' },
};
const idle = (...paths) => Object.fromEntries(paths.map((path) => [path, { when: never }]));

// A ticked box stays when cluster mode becomes impossible. Dropping it would give each replica the fleet's whole limit.
function cluster(possible) {
  const when = is('clusterMode', true);
  return {
    clusterMode: { label: 'Share the limit across the fleet', when: (value) => possible(value) || when(value) },
    'clusterConfig.thresholdType': { label: 'The threshold is', when, words: { '': 'Default', total: 'The total of the fleet', 'per-replica': 'Per replica' } },
    'clusterConfig.flowId': { label: 'Flow id', when, unset: 'Optional' },
    'clusterConfig.fallbackToLocalWhenFail': { label: 'Enforce a local share in an outage', when },
    ...idle('clusterConfig.strategy', 'clusterConfig.windowIntervalMs'),
  };
}

const keyedLimit = (interval, burst, maxWait) => ({
  count: { label: 'Threshold for each value' },
  grade,
  [interval]: { label: 'Interval (s)', when: isRate },
  controlBehavior: { label: 'Over the limit', when: isRate, words: { reject: 'Reject', pace: 'Pace evenly' } },
  [burst]: { label: 'Burst', when: rejects },
  [maxWait]: { label: 'Longest wait (ms)', when: paces },
  paramFlowItemList: { label: 'Exceptions', add: 'Add an exception', rows: { object: { label: 'Value' }, count: { label: 'Threshold' }, ...idle('classType') } },
  ...cluster(neverWaits),
});

const hasKey = (value) => value('paramItem.parseStrategy') !== '';
const off = (label) => ({ label, unset: 'Off' });

/** By the name of the kind's list in a rule document. */
export const KINDS = {
  flow: {
    label: 'Flow',
    about: 'Limits the rate or concurrency of a resource.',
    fields: {
      ...resource(),
      adaptive: { label: 'Adaptive: find how many calls it can run at once' },
      count: { label: 'Threshold', when: isFixed },
      grade: { ...grade, when: isFixed },
      period: { label: 'Per', when: fixed(isRate), words: { '': 'An interval', day: 'A calendar day (UTC)', month: 'A calendar month (UTC)' } },
      statIntervalMs: { label: 'Interval (ms)', when: fixed(slides) },
      counts: { label: 'A call uses', when: isFixed, words: { cost: 'Its cost', calls: 'One' } },
      controlBehavior: {
        label: 'Over the limit',
        when: isFixed,
        words: { reject: 'Reject', 'warm-up': 'Warm up, and reject', pace: 'Pace evenly', 'warm-up-pace': 'Warm up, and pace', queue: 'Queue' },
        offers: (name, value) => name === 'reject' || (name === 'queue') !== isRate(value),
      },
      warmUpPeriodSec: { label: 'Warm-up (s)', when: fixed(both(isRate, is('controlBehavior', 'warm-up', 'warm-up-pace'))) },
      maxQueueingTimeMs: { label: 'Longest wait (ms)', when: fixed((value) => paces(value) || is('controlBehavior', 'queue')(value)) },
      limitApp: { label: 'Callers', when: isFixed, unset: 'All together', hint: 'An origin, or “other” for each one apart.' },
      tiers: { label: 'Tiers', when: isFixed, add: 'Add a tier', rows: { name: { label: 'Tier' }, value: { label: 'Threshold' } } },
      strategy: { label: 'Measure', when: isFixed, words: { direct: 'This resource', relate: 'A related resource', chain: 'Calls through one entrance' } },
      refResource: { label: 'Related resource or entrance', when: fixed(is('strategy', 'relate', 'chain')), wide: true, suggest: true },
      'memory.count': { label: 'Threshold when memory is short', when: isFixed, unset: 'The same' },
      'memory.low': { label: 'It starts to fall at (0 to 1)', when: fixed((value) => value('memory.count') !== ''), hint: 'The share of memory in use.' },
      'memory.high': { label: 'It stops falling at (0 to 1)', when: fixed((value) => value('memory.count') !== '') },
      ...cluster(fixed(both(neverWaits, is('strategy', 'direct')))),
      sampleCount: { label: 'Buckets in the window', when: fixed(slides), unset: 'Automatic' },
      ...common,
    },
  },
  degrade: {
    label: 'Breaker',
    about: 'Stops calls to a slow or failing resource for a while.',
    fields: {
      ...resource('* gives each resource that has no breaker its own copy.'),
      grade: { label: 'Opens on', words: { 'slow-ratio': 'Slow calls', 'error-ratio': 'Error ratio', 'error-count': 'Error count' } },
      count: { label: (value) => ({ 'slow-ratio': 'Slower than (ms)', 'error-ratio': 'Ratio above (0 to 1)' })[value('grade')] ?? 'Errors above' },
      slowRatioThreshold: { label: 'Share of slow calls (0 to 1)', when: is('grade', 'slow-ratio') },
      timeWindow: { label: 'Stays open for (s)' },
      minRequestAmount: { label: 'Fewest calls to judge by' },
      statIntervalMs: { label: 'Counted over (ms)' },
      probeNum: { label: 'Probes to close' },
      ...common,
      ...idle('limitApp'),
    },
  },
  paramFlow: {
    label: 'Hot key',
    about: 'Limits each value of an argument, such as a path parameter.',
    fields: {
      ...resource(),
      paramIdx: { label: 'Argument', wide: true, hint: 'Its position from 0; -1 is the last.' },
      ...keyedLimit('durationInSec', 'burstCount', 'maxQueueingTimeMs'),
      ...common,
      ...idle('limitApp'),
    },
  },
  authority: {
    label: 'Authority',
    about: 'Allows or denies callers by their origin.',
    fields: {
      ...resource(),
      strategy: { label: 'Listed origins are', words: { allow: 'The only ones allowed', deny: 'Denied' } },
      limitApp: { label: 'Origins', hint: 'Separated by commas.' },
      ...common,
    },
  },
  system: {
    label: 'System',
    about: 'Limits all inbound calls together.',
    fields: {
      adaptive: { label: 'Adaptive: shed load when overloaded, with no threshold to tune' },
      qps: off('Calls per second'),
      maxThread: off('Other calls running'),
      avgRt: off('Mean latency (ms)'),
      highestCpuUsage: off('CPU usage (0 to 1)'),
      highestSystemLoad: off('Load average'),
      ...common,
      ...idle('limitApp', 'resource'),
    },
  },
  gatewayFlow: {
    label: 'Gateway',
    about: 'Limits each client address, host, header, query parameter or cookie.',
    fields: {
      resource: { label: 'Route or API group', suggest: true },
      resourceMode: { label: 'Which is', words: { route: 'A route', 'api-group': 'An API group' } },
      'paramItem.parseStrategy': {
        label: 'Keyed by',
        unset: '',
        words: { '': 'All requests together', 'client-ip': 'Client address', host: 'Host', header: 'Header', query: 'Query parameter', cookie: 'Cookie' },
      },
      'paramItem.fieldName': { label: 'Its name', when: is('paramItem.parseStrategy', 'header', 'query', 'cookie') },
      'paramItem.pattern': { label: 'Only values that match', when: hasKey, unset: 'Every value' },
      'paramItem.matchStrategy': { label: 'Match', when: hasKey, words: { exact: 'Exactly', prefix: 'As a prefix', regex: 'As a regular expression', contains: 'Anywhere' } },
      'paramItem.required': { label: 'Requests without the value share one limit', when: hasKey },
      ...keyedLimit('intervalSec', 'burst', 'maxQueueingTimeoutMs'),
      ...common,
      ...idle('interval', 'intervalUnit'),
    },
  },
  apiGroups: {
    label: 'API group',
    about: 'Names a set of paths for gateway rules.',
    initial: { predicateItems: [{}] },
    fields: {
      apiName: { label: 'Name', wide: true },
      predicateItems: {
        label: 'Paths',
        add: 'Add a path',
        rows: { pattern: { label: 'Path' }, matchStrategy: { label: 'Match', words: { exact: 'Exactly', ant: 'As an Ant pattern', regex: 'As a regular expression' } }, ...idle('items') },
      },
    },
  },
};

/** The fields of the form for `list`. A field's `path` is its place in the rule format, which is also how errors name it. */
export const fieldsOf = (schema, list) => described(schema, schema.properties[list].items, KINDS[list].fields);

function described(schema, reference, words) {
  const order = Object.keys(words);
  const rank = ({ path }) => (order.includes(path) ? order.indexOf(path) : order.length);
  return leaves(schema, reference, '').map(([path, property]) => field(schema, path, property, words[path])).sort((a, b) => rank(a) - rank(b));
}

/** The fields of an object, with those of the objects in it. */
function leaves(schema, { $ref }, prefix) {
  const properties = Object.entries(schema.definitions[$ref.split('/').at(-1)].properties).filter(([, property]) => !property.doNotSuggest);
  return properties.flatMap(([name, property]) => (property.allOf ? leaves(schema, property.allOf[0], `${prefix}${name}.`) : [[prefix + name, property]]));
}

function field(schema, path, property, words = { label: path, hint: property.description }) {
  if (property.type === 'array') return { type: 'rows', path, ...words, fields: words.when === never ? [] : described(schema, property.items, words.rows ?? {}) };
  if (property.type === 'object') {
    const fields = ['name', 'value'].map((key) => ({ type: 'text', path: key, label: key, ...words.rows?.[key] }));
    return { type: 'rows', named: true, path, ...words, fields };
  }
  if (!property.enum) return { type: property.type === 'boolean' ? 'flag' : 'text', path, unset: property.default, ...words };
  // Each name is followed by its number, if Sentinel has one for it.
  const named = property.enum.flatMap((name, index) => (typeof name === 'string' ? [{ name, code: property.enum[index + 1] }] : []));
  const options = named.map(({ name, code }) => ({ name, code: typeof code === 'number' ? code : name }));
  const unset = words.unset ?? options.find(({ code }) => code === property.default)?.name ?? '';
  return { type: 'choice', path, ...words, unset, options: unset === '' ? [{ name: '', code: '' }, ...options] : options };
}
