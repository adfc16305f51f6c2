// The busiest origins and the most refused keys.

import { get } from '../api.js';
import { h } from '../dom.js';
import { Listing } from '../listing.js';
import { FIGURES, amount, badge, card, heading, name, resourceLink, table } from '../parts.js';

const origins = new Listing(10, { sort: 'minutePassed' });
const keys = new Listing(10, {}, 'keys-');

// The rows of one resource need not name it.
const resourceColumn = (isShown, wide) => (isShown ? [{ label: 'Resource', wide, cell: (row) => resourceLink(row.resource) }] : []);

export const originTable = (page, listing, isOfOne) => table({
  columns: [
    { label: 'Origin', wide: isOfOne, cell: (row) => name(row.origin) },
    ...resourceColumn(!isOfOne, true),
    ...[FIGURES.passed, FIGURES.blocked, FIGURES.rt].map((column) => ({ ...column, minor: true })),
    ...[FIGURES.minutePassed, FIGURES.minuteBlocked].map((column) => ({ ...column, minor: false })),
  ],
  page,
  listing,
  key: (row) => JSON.stringify([row.origin, row.resource]),
  empty: 'No call has had an origin. The layer finds one when it is told where to look.',
});

export const keyTable = (page, listing) => table({
  columns: [
    { label: 'Key', cell: (row) => name(row.key) },
    ...resourceColumn(listing),
    { label: 'Rule', wide: true, cell: (row) => h('div.inline', h('span.prose', row.summary), row.shadow && badge('shadow')) },
    { label: 'Blocked lately', numeric: true, cell: (row) => amount(row.blocked, row.shadow ? 'warn' : 'bad') },
  ],
  page,
  listing,
  key: (row) => JSON.stringify([row.key, row.resource, row.summary]),
  empty: 'No rule has refused a particular key lately.',
});

export default {
  load: () => Promise.all([get('origins', origins.query), get('hot-keys', keys.query)]),
  render: ([originPage, keyPage], { fleet }) => [
    heading('Callers', `Who calls most, and which keys are refused most.${fleet ? ' Each replica reports the top callers of its busiest resources.' : ''}`),
    card('Top origins', origins.search('Search origins'), originTable(originPage, origins)),
    card('Hot keys', keys.search('Search keys'), keyTable(keyPage, keys)),
  ],
};
