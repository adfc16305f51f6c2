// Adding, editing and deleting a rule. The server does all the checking, and its error is shown at the field it names.

import { get, replaceRule } from './api.js';
import { showForm, toast } from './dialog.js';
import { h } from './dom.js';
import { KINDS } from './kinds.js';
import { button, name } from './parts.js';

const read = (object, path) => path.split('.').reduce((inner, key) => inner?.[key], object);

function write(object, path, value) {
  const keys = path.split('.');
  keys.slice(0, -1).reduce((inner, key) => (inner[key] ??= {}), object)[keys.at(-1)] = value;
}

/** An empty text field shows its default as a hint. A choice or a flag has no empty state, and takes it. */
const valueOf = (field, draft) =>
  read(draft, field.path) ?? (field.type === 'choice' || field.type === 'flag' ? field.unset : '');

function visible(fields, draft) {
  const value = (path) => valueOf(fields.find((field) => field.path === path), draft);
  return fields.filter((field) => field.when?.(value) ?? true);
}

/** A copy of `rule` to edit, in which the members of a `named` field are rows. */
function draftOf(fields, rule) {
  const draft = structuredClone(rule);
  for (const { path } of fields.filter((field) => field.named)) {
    draft[path] = Object.entries(draft[path] ?? {}).map(([name, value]) => ({ name, value }));
  }
  return draft;
}

/** The rule that the visible fields describe. Numbers go as they were typed. */
function collect(fields, draft) {
  const rule = {};
  for (const field of visible(fields, draft)) {
    const value = valueOf(field, draft);
    if (field.named) write(rule, field.path, Object.fromEntries((value || []).map((row) => [row.name ?? '', row.value ?? ''])));
    else if (field.type === 'rows') write(rule, field.path, (value || []).map((row) => collect(field.fields, row)));
    else if (value !== '') write(rule, field.path, value);
  }
  return rule;
}

class Form {
  /** `fault` is the server's problem with this rule, if it has one. */
  constructor(fault, draw) {
    Object.assign(this, { fault, draw, placed: false });
  }

  fields(fields, draft, prefix = '') {
    return visible(fields, draft).map((field) => {
      const path = prefix + field.path;
      const body = field.type === 'rows' ? this.rows(field, draft, path) : this.labelled(field, draft, path);
      return h(`div.field.${field.type}-field`, { key: path, class: field.wide && 'wide' }, body);
    });
  }

  /** The error at `path`, or else the field's hint. */
  note(path, hint) {
    const invalid = this.fault?.field === path;
    this.placed ||= invalid;
    const id = `${path}-note`;
    // Many of the server's messages continue from the field's name.
    if (invalid) return h('p.error', { id }, this.fault.message.replace(/^(is|must|has|needs) /, 'This $&'));
    return hint != null && h('p.hint', { id }, hint);
  }

  labelled(field, draft, path) {
    const note = this.note(path, field.hint);
    const described = note ? `${path}-note` : null;
    const props = { id: path, name: path, 'aria-invalid': this.fault?.field === path, 'aria-describedby': described };
    const control = this.control(field, valueOf(field, draft), props, (value) => {
      write(draft, field.path, value);
      this.draw();
    });
    const label = h('label', { for: path }, field.label);
    return [field.type === 'flag' ? [control, label] : [label, control], note];
  }

  control({ type, options, unset, suggest }, value, props, set) {
    if (type === 'flag') return h('input', { ...props, type: 'checkbox', checked: value, onchange: ({ target }) => set(target.checked) });
    if (type === 'choice') {
      const onchange = ({ target }) => set(/^\d+$/.test(target.value) ? Number(target.value) : target.value);
      return h('select', { ...props, value: String(value), onchange },
        Object.entries(options).sort(([a], [b]) => (b === String(unset)) - (a === String(unset)))
          .map(([code, words]) => h('option', { value: code }, words)));
    }
    return h('input', {
      ...props,
      type: 'text',
      value: String(value),
      placeholder: unset,
      autocomplete: 'off',
      spellcheck: 'false',
      list: suggest && 'resource-names',
      oninput: ({ target }) => set(target.value),
    });
  }

  rows(field, draft, path) {
    const rows = (draft[field.path] ??= []);
    const change = (edit) => () => (edit(), this.draw());
    return h('fieldset',
      h('legend', field.label),
      rows.map((row, index) => h('div.row',
        this.fields(field.fields, row, `${path}[${index}].`),
        button('Remove', change(() => rows.splice(index, 1))),
        this.note(`${path}[${index}]`))),
      this.note(path),
      button(field.add, change(() => rows.push({})), { class: 'small' }));
  }
}

const UNSAVED = 'until the next reload or restart';

const lifetime = (status, list) =>
  status.savedLists.includes(list) ? 'This is saved to the rule source.' : `This lasts ${UNSAVED}.`;

function report(done, { changed, saved, warnings }) {
  if (changed || saved) toast(saved ? `Rule ${done} and saved.` : `Rule ${done}, ${UNSAVED}.`);
  else toast('Nothing changed: the same rule is in force already.', 'warn');
  warnings.forEach(({ field, message }) => toast(`Check ${field ?? 'the rule'}: ${message}`, 'warn'));
}

/** Edits `rule` of `list`. Without one it adds a rule, of any kind, that starts with the fields in `preset`. */
export function editRule(status, { list = 'flow', rule = null, preset = {} }) {
  const start = () => draftOf(KINDS[list].fields, rule ?? { ...KINDS[list].initial, ...preset });
  let [draft, names, form, drawAgain] = [start(), [], null, null];
  get('resources', { sort: 'minutePassed', limit: 500 }).then(({ rows }) => {
    names = rows.map((row) => row.name);
    drawAgain();
  }, () => {}); // Suggestions are a convenience, and the page reports a lost connection by itself.

  const kindPicker = (draw) => h('div.tabs', { role: 'group', 'aria-label': 'Kind of rule' },
    Object.entries(KINDS).map(([key, { label }]) => button(label, () => {
      [list, preset] = [key, { resource: draft.resource ?? preset.resource }];
      draft = start();
      draw();
    }, { 'aria-pressed': key === list, 'data-list': key })));

  showForm({
    title: rule ? `${KINDS[list].label} rule` : 'Add a rule',
    action: rule ? 'Apply' : 'Add rule',
    content: (error, draw) => {
      drawAgain = draw;
      form = new Form(error?.own && error.problem.list === list ? error.problem : null, draw);
      return [
        !rule && kindPicker(draw),
        h('p.muted', KINDS[list].about),
        h('div.fields', { key: list }, form.fields(KINDS[list].fields, draft)),
        h('datalist', { id: 'resource-names' }, names.map((value) => h('option', { value }))),
      ];
    },
    note: () => lifetime(status, list),
    explain: (error) => {
      if (!error.own) return error.message;
      const { list: faulty, field, message } = error.problem;
      return faulty === list && !form.placed && [field, message].filter(Boolean).join(': ');
    },
    submit: async (options) =>
      report(rule ? 'changed' : 'added', await replaceRule(list, rule, collect(KINDS[list].fields, draft), options)),
  });
  // In an incident it is nearly always the threshold that is to change.
  const first = document.querySelector(rule || preset.resource ? 'dialog [name=count]' : 'dialog input');
  first?.focus();
  first?.select();
}

export function deleteRule(status, { list, rule, summary }) {
  showForm({
    title: 'Delete this rule?',
    action: 'Delete',
    danger: true,
    content: () => h('p', name(rule.resource ?? rule.apiName ?? 'System'), summary),
    note: () => lifetime(status, list),
    submit: async (options) => report('deleted', await replaceRule(list, rule, null, options)),
  });
}
