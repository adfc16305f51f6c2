// One resource: its charts, why it blocks, its rules, breakers, endpoints and callers.

import { get } from '../api.js';
import { charts } from '../chart.js';
import { h } from '../dom.js';
import { editRule } from '../editor.js';
import { count } from '../format.js';
import { KINDS } from '../kinds.js';
import { Listing } from '../listing.js';
import { badge, button, card, heading, name, tiles } from '../parts.js';
import { showQuota } from '../quota.js';
import { breakerTable, endpointTable } from './breakers.js';
import { keyTable, originTable } from './callers.js';
import { replicaTable } from './replicas.js';
import { ruleTable } from './rules.js';

const TOP = 10;
// Those who are refused come first, since they are why an operator looks.
const callers = new Listing(TOP, { sort: 'minuteBlocked' });
const LISTS = { 'param-flow': 'paramFlow', 'gw-flow': 'gatewayFlow' };

const reasons = (counts, verb, tone) => Object.entries(counts).map(([kind, calls]) =>
  badge(`${KINDS[LISTS[kind] ?? kind]?.label ?? 'Custom'} rules ${verb} ${count(calls)}`, tone, 'Since the start'));

function inFlightNote({ limits: { concurrency }, adaptiveLimit }) {
  if (concurrency != null) return `of at most ${count(concurrency)}`;
  return adaptiveLimit == null ? null : `of an adaptive ${count(adaptiveLimit)}`;
}

export default {
  load: (params) => {
    const resource = params.get('name') ?? '';
    const top = { resource, limit: TOP };
    return Promise.all([get('resource', { name: resource }), get('breakers', { resource }), get('endpoints', { resource }), get('origins', { ...callers.query, resource }), get('hot-keys', top)]);
  },
  render: ([resource, breakers, endpoints, origins, keys], status) => [
    heading(
      name(resource.name),
      h('span.inline.wrap', badge(resource.type), reasons(resource.blockedBy, 'blocked', 'bad'), reasons(resource.wouldBlock, 'would block', 'warn')),
      button("A caller's quota", () => showQuota(resource.name), { 'data-action': 'quota' }),
      button('Add rule', () => editRule(status, { preset: { resource: resource.name } }), { class: 'primary' })),
    tiles(resource.stats, inFlightNote(resource)),
    charts(resource.history, resource.limits),
    card('Rules', null, ruleTable({ rows: resource.rules }, status, 'No rule is on this resource.')),
    resource.replicas && card('Replicas', null, replicaTable(resource.replicas)),
    breakers.total > 0 && card('Breakers', null, breakerTable(breakers)),
    endpoints.total > 0 && card('Endpoints', null, endpointTable(endpoints)),
    origins.total > 0 && card('Top origins', null, originTable(origins, callers, true)),
    keys.total > 0 && card('Hot keys', null, keyTable(keys)),
  ],
};
