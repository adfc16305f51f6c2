// The replicas of the fleet: each one's part, which have gone quiet or run other rules, and the orders that stand.

import { get, request } from '../api.js';
import { showForm } from '../dialog.js';
import { h } from '../dom.js';
import { duration, plural } from '../format.js';
import { FIGURES, amount, badge, button, card, heading, name, notice, resourceLink, table } from '../parts.js';

export const replicaTable = (rows) => table({
  columns: [
    {
      label: 'Replica',
      wide: true,
      cell: (row) => h('div.inline.wrap',
        name(row.name),
        row.own && badge('this process', 'info'),
        row.quiet && badge(row.ageMs ? `quiet for ${duration(row.ageMs)}` : 'quiet', 'bad'),
        row.otherRules && badge('other rules', 'warn'),
        row.enabled === false && badge('protection off', 'bad')),
    },
    FIGURES.passed, FIGURES.blocked, FIGURES.errors, FIGURES.inFlight, FIGURES.rt,
    { label: 'Calls in all', numeric: true, minor: true, cell: ({ stats: { total } }) => amount(total.passed + total.blocked) },
  ],
  page: { rows },
  key: (row) => row.id,
  empty: 'No replica has published its figures yet.',
});

const describe = ({ order, resource, action }) =>
  (order === 'switch' ? 'Protection is off.' : h('div.inline.wrap', badge(action.replace('force-', 'forced '), 'bad'), resourceLink(resource)));

const end = (order) => showForm({
  title: 'End this order?',
  action: 'End',
  content: () => [describe(order), h('p.muted', 'Every replica goes by its rules again.')],
  submit: () => request('POST', 'orders/end', { query: { scope: 'fleet' }, body: order }),
});

const ORDER_COLUMNS = [
  { label: 'Order', wide: true, cell: describe },
  { label: h('span.unseen', 'Actions'), cell: (order) => button('End', () => end(order), { class: 'small', 'data-action': 'end' }) },
];

export default {
  load: () => get('replicas', { scope: 'fleet' }),
  render: ({ rows, orders }, { fleet }) => [
    heading('Replicas', 'The inbound calls of each. One that has gone quiet is listed for two minutes.'),
    fleet?.unreadable > 0 && notice('warn', `The figures leave out ${plural(fleet.unreadable, 'replica')} of another version.`),
    card(plural(rows.length, 'replica'), null, replicaTable(rows)),
    orders.length > 0 && card('What a replica obeys when it starts', null,
      table({ columns: ORDER_COLUMNS, page: { rows: orders }, key: JSON.stringify })),
  ],
};
