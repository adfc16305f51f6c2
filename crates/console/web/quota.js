// Looking up what one caller has left of a resource's limits, and clearing what it has used.

import { get, request } from './api.js';
import { showForm, toast } from './dialog.js';
import { h } from './dom.js';
import { count, duration } from './format.js';
import { button, name, notice, table } from './parts.js';

const FIELDS = { origin: 'Origin', tier: 'Tier', key: 'Key (an argument, header or the like)' };

const COLUMNS = [
  { label: 'Rule', wide: true, cell: (row) => h('span.prose', row.summary) },
  { label: 'Used', numeric: true, cell: (row) => `${count(row.used)} of ${count(row.limit)}` },
  { label: 'More in', numeric: true, cell: (row) => duration(row.resetMs || null) },
];

export function showQuota(resource) {
  const caller = { resource };
  let [rows, failure, drawAgain] = [null, null, null];

  async function lookUp() {
    const asked = JSON.stringify(caller);
    const answer = await get('quotas', { ...caller, scope: null }).then(({ rows }) => [rows, null], (error) => [null, error.message]);
    // Figures are shown only beside the caller that they are of.
    if (asked === JSON.stringify(caller)) [rows, failure] = answer;
    drawAgain();
  }

  const input = ([field, label]) => h('div.field', { key: field },
    h('label', { for: field }, label),
    h('input', {
      id: field, name: field, type: 'text', value: caller[field] ?? '', autocomplete: 'off', spellcheck: 'false',
      oninput: ({ target }) => {
        [caller[field], rows, failure] = [target.value || null, null, null];
        drawAgain();
      },
      // Enter would otherwise submit the form, which resets.
      onkeydown: (event) => {
        if (event.key === 'Enter') (event.preventDefault(), lookUp());
      },
    }));

  showForm({
    title: "A caller's quota",
    action: 'Reset this caller',
    danger: true,
    content: (_, draw) => {
      drawAgain = draw;
      return [
        h('p', name(resource)),
        h('div.fields', Object.entries(FIELDS).map(input)),
        h('p', button('Look up', lookUp, { 'data-action': 'look-up' })),
        failure && notice('bad', failure),
        rows && table({ columns: COLUMNS, page: { rows }, key: (row) => row.summary, empty: 'This caller meets no limit here.' }),
      ];
    },
    note: () => 'A reset clears its own limits, and not those that all callers share.',
    submit: async () => {
      await request('POST', 'quotas/reset', { body: caller });
      toast('The caller starts afresh.');
    },
  });
}
