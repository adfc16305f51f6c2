// The rules in force, and those that no call has met.

import { fingerprint, get, request } from '../api.js';
import { toast } from '../dialog.js';
import { h } from '../dom.js';
import { deleteRule, editRule } from '../editor.js';
import { count, plural } from '../format.js';
import { KINDS } from '../kinds.js';
import { Listing } from '../listing.js';
import { badge, button, heading, name, notice, resourceLink, table } from '../parts.js';

const listing = new Listing(50);

function target({ rule, met }) {
  const text = rule.resource ?? rule.apiName;
  if (text == null) return h('span.muted', 'All inbound calls');
  return h('div.inline', met && !rule.regex && text !== '*' ? resourceLink(text) : name(text), rule.regex && badge('pattern'));
}

const remarks = ({ rule, met, wouldBlock, unsaved }) => [
  unsaved && badge('unsaved', 'warn', 'The next reload or restart undoes it.'),
  rule.id != null && badge(rule.id, null, 'Label'),
  rule.shadow && badge(wouldBlock ? `shadow: would block ${count(wouldBlock)}` : 'shadow', 'info'),
  met === false && badge('never met', 'warn', 'No call has met this rule since it was loaded.'),
];

export const ruleTable = (page, status, empty, listing) => table({
  columns: [
    { label: 'Kind', minor: true, cell: (row) => KINDS[row.list].label },
    { label: 'Resource', cell: target },
    { label: 'Rule', wide: true, cell: (row) => h('div.inline.wrap', h('span.prose', row.summary), remarks(row)) },
    {
      label: h('span.unseen', 'Actions'),
      cell: (row) => h('div.actions.wrap',
        button('Edit', () => editRule(status, row), { class: 'small', 'data-action': 'edit' }),
        button('Delete', () => deleteRule(status, row), { class: 'small', 'data-action': 'delete' })),
    },
  ],
  page,
  listing,
  key: (row) => row.list + fingerprint(row.rule),
  empty,
});

function storage({ savedLists }, problems) {
  if (problems.length > 0) return 'The rules in force stay while a rule source is down or broken.';
  const unsaved = Object.keys(KINDS).filter((list) => !savedLists.includes(list));
  if (unsaved.length === 0) return 'Edits apply at once, and are saved to the rule source.';
  if (savedLists.length === 0) return 'Edits apply at once, and last until the next reload or restart.';
  return `Edits are saved, but these last until the next reload or restart: ${unsaved.map((list) => KINDS[list].label).join(', ')}.`;
}

async function download() {
  const { data } = await request('GET', 'rules');
  const href = URL.createObjectURL(new Blob([JSON.stringify(data, null, 2)], { type: 'application/json' }));
  Object.assign(document.createElement('a'), { href, download: 'rules.json' }).click();
  URL.revokeObjectURL(href);
}

function filter(label, list, met) {
  const pressed = listing.query.list === list && listing.query.met === met;
  return button(label, () => listing.set({ list, met }), { 'aria-pressed': pressed });
}

let [inspection, known] = [null, null];

/** A source that hangs takes seconds to ask, so only the first answer is waited for. */
function sourceProblems() {
  inspection ??= get('rules/sources').then(({ problems }) => (known = problems)).finally(() => setTimeout(() => (inspection = null), 1500));
  inspection.catch(() => {});
  return known ?? inspection;
}

export default {
  load: () => Promise.all([get('rules/status', listing.query), sourceProblems()]),
  render: ([page, problems], status) => [
    heading('Rules', storage(status, problems),
      button('Download JSON', () => download().catch((error) => toast(error.message, 'bad'))),
      button('Add rule', () => editRule(status, { list: listing.query.list }), { class: 'primary' })),
    problems.map((problem) => notice('bad', problem)),
    status.unsavedEdits > 0 && notice('warn', `The next reload or restart undoes ${plural(status.unsavedEdits, 'unsaved edit')}.`),
    status.unmetRules > 0 && notice('warn', `No call has met ${plural(status.unmetRules, 'rule')}. A mistyped resource protects nothing.`),
    h('section.card',
      h('header',
        h('div.tabs', { role: 'group', 'aria-label': 'Show' },
          filter('All'),
          Object.entries(KINDS).map(([list, { label }]) => filter(label, list)),
          filter('Never met', undefined, 'false')),
        listing.search('Search rules')),
      ruleTable(page, status, status.rules ? 'There is no such rule.' : 'There are no rules yet, so every call passes.', listing)),
  ],
};
