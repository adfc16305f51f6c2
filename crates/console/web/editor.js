// Adding, editing and deleting a rule. The server checks an edit first, and nothing changes until its warnings are seen.

import { Edit, fingerprint, get } from './api.js';
import { showForm, toast } from './dialog.js';
import { h } from './dom.js';
import { Form } from './form.js';
import { KINDS, fieldsOf } from './kinds.js';
import { button, name, notice } from './parts.js';

const UNSAVED = 'until the next reload or restart';
let schema = null;

function lifetime(status, list) {
  if (status.savedLists.includes(list)) return 'This is saved to the rule source.';
  return `This lasts ${UNSAVED}${status.hasFleet ? ', in this process only' : ''}.`;
}

function report(done, { changed, saved }) {
  if (changed || saved) toast(saved ? `Rule ${done} and saved.` : `Rule ${done}, ${UNSAVED}.`);
  else toast('Nothing changed: the same rule is in force already.', 'warn');
}

/** Submits edits. One that has warnings is held back, until it is submitted again unchanged. */
class Review {
  held = null;

  /** The warnings about `after`, if they are being shown. */
  of(after) {
    return this.held?.about === fingerprint(after) ? this.held : null;
  }

  async submit(list, before, after, options, done) {
    const edit = await Edit.prepare(list, before, after);
    const found = { about: fingerprint(after), ...await edit.check() };
    const isNews = found.warnings.length + found.consequences.length > 0 && fingerprint(found) !== fingerprint(this.held);
    this.held = isNews || this.of(after) ? found : null;
    if (isNews) return false;
    report(done, await edit.apply(options));
    return true;
  }
}

const warnings = (held) => (held?.consequences ?? []).map((text) => notice('warn', text));

/** Edits `rule` of `list`. Without one it adds a rule, of any kind, that starts with the fields in `preset`. */
export async function editRule(status, { list = 'flow', rule = null, preset = {} }) {
  try {
    schema ??= await get('rules/schema');
  } catch (error) {
    return toast(`The form cannot be opened: ${error.message}`, 'bad');
  }
  const start = () => {
    const fields = fieldsOf(schema, list);
    const presets = Object.entries(preset).filter(([path, value]) => value != null && list !== 'system' && fields.some((field) => field.path === path));
    return new Form(fields, rule ?? { ...KINDS[list].initial, ...Object.fromEntries(presets) });
  };
  const review = new Review();
  let [form, names, drawAgain] = [start(), [], null];
  get('resources', { sort: 'minutePassed', limit: 500 }).then(({ rows }) => {
    names = rows.map((row) => row.name);
    drawAgain();
  }, () => {}); // Suggestions are a convenience, and the page reports a lost connection by itself.

  const kindPicker = (draw) => h('div.tabs', { role: 'group', 'aria-label': 'Kind of rule' },
    Object.entries(KINDS).map(([key, { label }]) => button(label, () => {
      if (key === list) return;
      [list, preset] = [key, { resource: form.draft.resource ?? preset.resource }];
      form = start();
      draw();
    }, { 'aria-pressed': key === list, 'data-list': key })));

  showForm({
    title: rule ? `${KINDS[list].label} rule` : 'Add a rule',
    action: () => `${rule ? 'Apply' : 'Add rule'}${review.of(form.rule()) ? ' anyway' : ''}`,
    content: (error, draw) => {
      drawAgain = draw;
      const fault = error?.own && error.problem.list === list ? [{ ...error.problem, tone: 'bad' }] : [];
      const doubts = (review.of(form.rule())?.warnings ?? []).map((warning) => ({ ...warning, tone: 'warn' }));
      return [
        !rule && kindPicker(draw),
        h('p.muted', KINDS[list].about),
        h('div.fields', { key: list }, form.render([...fault, ...doubts], draw)),
        h('datalist', { id: 'resource-names' }, names.map((value) => h('option', { value }))),
      ];
    },
    notices: () => [form.leftOver().map(({ tone, text }) => notice(tone, text)), warnings(review.of(form.rule()))],
    note: () => lifetime(status, list),
    explain: (error) => !error.own && error.message,
    submit: (options) => {
      form.checkNames();
      return review.submit(list, rule, form.rule(), options, rule ? 'changed' : 'added');
    },
  });
  // In an incident it is nearly always the threshold that is to change.
  const first = document.querySelector(rule || preset.resource ? 'dialog [name=count]' : 'dialog input');
  first?.focus();
  first?.select();
}

export function deleteRule(status, { list, rule, summary }) {
  const review = new Review();
  showForm({
    title: 'Delete this rule?',
    action: () => (review.of(null) ? 'Delete anyway' : 'Delete'),
    danger: true,
    content: () => h('p', name(rule.resource ?? rule.apiName ?? 'System'), summary),
    notices: () => warnings(review.of(null)),
    note: () => lifetime(status, list),
    submit: (options) => review.submit(list, rule, null, options, 'deleted'),
  });
}
