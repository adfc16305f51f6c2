// Circuit breakers, the open ones first.

import { get, request } from '../api.js';
import { showForm, toast } from '../dialog.js';
import { h } from '../dom.js';
import { editRule } from '../editor.js';
import { FIGURES, Listing, badge, breakerBadge, button, card, heading, name, resourceLink, table } from '../parts.js';

const listing = new Listing(50);

const ACTIONS = {
  'force-open': ['Force open', 'Every call is refused until the breaker is reset.'],
  'force-closed': ['Force closed', 'Every call passes the breaker, however many fail, until it is reset.'],
  reset: ['Reset', 'The breaker closes, and starts its counts from zero.'],
};

// Rows move as states change, so each action names its target before it is taken.
function act({ resource, index, summary }, action) {
  const [label, effect] = ACTIONS[action];
  showForm({
    title: `${label}?`,
    action: label,
    danger: action !== 'reset',
    content: () => [h('p', name(resource), summary), h('p.muted', `${effect} This affects only this process.`)],
    submit: async () => {
      const { data } = await request('POST', 'breakers', { body: { resource, index, action } });
      toast(`The breaker is ${data.forced ? 'forced ' : ''}${data.state}.`);
    },
  });
}

/** Without a `listing` the rows are of one resource, which they need not name. */
export const breakerTable = (page, listing) => table({
  columns: [
    { label: 'State', cell: ({ state, forced, rule }) => h('div.inline', breakerBadge(state, forced ? 'forced ' : ''), rule.shadow && badge('shadow')) },
    listing && { label: 'Resource', cell: (row) => resourceLink(row.resource) },
    { label: 'Rule', wide: true, cell: (row) => h('span.prose', row.summary) },
    FIGURES.errors,
    FIGURES.blocked,
    {
      label: h('span.unseen', 'Actions'),
      cell: (row) => h('div.actions', Object.entries(ACTIONS).map(([action, [label]]) =>
        button(label, () => act(row, action), { class: 'small', 'data-action': action }))),
    },
  ].filter(Boolean),
  page,
  listing,
  key: (row) => `${row.index} ${row.resource}`,
  empty: 'No resource has a breaker. A breaker rule on * gives one to each.',
});

export default {
  load: () => get('breakers', listing.query),
  render: (page, status) => [
    heading('Breakers', 'An open breaker refuses calls until probes succeed.',
      button('Add breaker', () => editRule(status, { list: 'degrade' }), { class: 'primary' })),
    card('Open ones first', listing.search('Search resources'), breakerTable(page, listing)),
  ],
};
