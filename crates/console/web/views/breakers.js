// Circuit breakers, the open ones first, and the endpoints that clients eject.

import { get, request, scope } from '../api.js';
import { showForm, toast } from '../dialog.js';
import { h } from '../dom.js';
import { editRule } from '../editor.js';
import { duration } from '../format.js';
import { Listing } from '../listing.js';
import { FIGURES, amount, badge, breakerBadge, button, card, heading, name, optional, resourceLink, table } from '../parts.js';

const listing = new Listing(50);
const endpointListing = new Listing(50, {}, 'endpoints-');

const FOR_PAUSES = 'No rule. It holds the pauses that the upstream asks for.';

const ACTIONS = {
  'force-open': ['Force open', 'Every call is refused until the breaker is reset.'],
  'force-closed': ['Force closed', 'Every call passes the breaker, however many fail, until it is reset.'],
  reset: ['Reset', 'The breaker closes, ends any pause, and starts its counts from zero.'],
};

// Rows move as states change, so each action names its target before it is taken.
function act({ resource, id, summary = FOR_PAUSES }, action) {
  const [label, effect] = ACTIONS[action];
  const query = { scope: scope.value };
  const reach = query.scope ? 'This affects every replica, and those that start later.' : 'This affects only this process.';
  showForm({
    title: `${label}?`,
    action: label,
    danger: action !== 'reset',
    content: () => [h('p', name(resource), summary), h('p.muted', `${effect} ${reach}`)],
    submit: async () => {
      const { data } = await request('POST', 'breakers', { query, body: { resource, id, action } });
      toast(`The breaker is ${data.forced ? 'forced ' : ''}${data.state}.`);
    },
  });
}

/** How many replicas have it in each condition, unless they all agree. */
function spread(replicas = {}) {
  const conditions = Object.entries(replicas).filter(([, count]) => count > 0);
  return conditions.length > 1 && conditions.map(([condition, count]) => badge(`${count} ${condition}`));
}

/** Without a `listing` the rows are of one resource, which they need not name. */
export const breakerTable = (page, listing) => table({
  columns: [
    {
      label: 'State',
      cell: ({ state, forced, pausedMs, rule, replicas }) => h('div.inline.wrap',
        pausedMs == null ? breakerBadge(state, forced ? 'forced ' : '') : badge(`paused for ${duration(pausedMs)}`, 'bad'),
        rule?.shadow && badge('shadow'),
        spread(replicas)),
    },
    listing && { label: 'Resource', cell: (row) => resourceLink(row.resource) },
    { label: 'Rule', wide: true, cell: (row) => h('span.prose', row.summary ?? FOR_PAUSES) },
    FIGURES.errors,
    { ...FIGURES.blocked, minor: true },
    {
      label: h('span.unseen', 'Actions'),
      cell: (row) => h('div.actions.wrap', Object.entries(ACTIONS).map(([action, [label]]) =>
        button(label, () => act(row, action), { class: 'small', 'data-action': action }))),
    },
  ].filter(Boolean),
  page,
  listing,
  key: (row) => `${row.index} ${row.resource}`,
  empty: 'No resource has a breaker. A breaker rule on * gives one to each.',
});

const nextProbe = ({ nextProbeMs }) => (nextProbeMs > 0 ? `in ${duration(nextProbeMs)}` : 'due');

export const endpointTable = (page, listing) => table({
  columns: [
    { label: 'State', cell: ({ ejected }) => (ejected ? badge('ejected', 'bad') : badge('in service', 'good')) },
    listing && { label: 'Resource', cell: (row) => resourceLink(row.resource) },
    { label: 'Endpoint', wide: true, cell: (row) => name(row.endpoint) },
    { label: 'Next probe', numeric: true, cell: (row) => optional(row.ejected ? nextProbe(row) : null) },
    { label: 'Ejections', numeric: true, cell: (row) => amount(row.ejections, 'warn') },
    { label: 'In flight', numeric: true, cell: (row) => amount(row.inFlight) },
  ].filter(Boolean),
  page,
  listing,
  key: (row) => JSON.stringify([row.resource, row.endpoint]),
});

export default {
  load: () => Promise.all([get('breakers', listing.query), get('endpoints', endpointListing.query)]),
  render: ([page, endpoints], status) => [
    heading('Breakers', 'An open breaker refuses calls until probes succeed.',
      button('Add breaker', () => editRule(status, { list: 'degrade' }), { class: 'primary' })),
    card('Open ones first', listing.search('Search resources'), breakerTable(page, listing)),
    (endpoints.total > 0 || endpointListing.query.search !== '')
      && card('Endpoints, ejected ones first', endpointListing.search('Search endpoints'), endpointTable(endpoints, endpointListing)),
  ],
};
