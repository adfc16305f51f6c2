// A rule being edited, and the controls that edit it. What the user does not touch stays as it was.

import { h } from './dom.js';
import { button } from './parts.js';

const read = (object, path) => path.split('.').reduce((inner, key) => inner?.[key], object);

/** Without a value the field is removed, and so is an object that this leaves empty. */
function write(object, path, value) {
  const [key, ...rest] = path.split('.');
  if (rest.length > 0) {
    write((object[key] ??= {}), rest.join('.'), value);
    if (Object.keys(object[key]).length === 0) delete object[key];
  } else if (value === undefined) delete object[key];
  else object[key] = value;
}

/** An empty text field shows its default as a hint. A choice or a flag has no empty state, and takes it. */
function valueOf(field, draft) {
  const value = read(draft, field.path);
  if (field.type === 'choice') return field.options.find(({ name, code }) => value === name || value === code)?.name ?? field.unset;
  return value ?? (field.type === 'flag' ? field.unset : '');
}

const reader = (fields, draft) => (path) => valueOf(fields.find((field) => field.path === path), draft);
const isVisible = (field, fields, draft) => field.when?.(reader(fields, draft)) ?? true;

export class Form {
  constructor(fields, rule) {
    Object.assign(this, { fields, original: rule, draft: structuredClone(rule), remarks: [], placed: new Set() });
    for (const { path } of fields.filter((field) => field.named)) {
      this.draft[path] = Object.entries(rule[path] ?? {}).map(([name, value]) => ({ name, value }));
    }
  }

  /** The rule as edited. Numbers go as they were typed. */
  rule() {
    const { fields, original, draft } = this;
    const rule = structuredClone(draft);
    for (const field of fields) {
      const { path, named, offers } = field;
      // A setting goes when an edit takes its effect away, but not if it had none to begin with.
      const isHidden = !isVisible(field, fields, draft);
      const isDropped = isHidden && (isVisible(field, fields, original) || read(original, path) == null);
      if (isDropped || (offers && !offers(valueOf(field, draft), reader(fields, draft))) || (named && rule[path].length === 0)) write(rule, path);
      else if (named) rule[path] = Object.fromEntries(rule[path].map((row) => [row.name ?? '', row.value ?? '']));
    }
    return rule;
  }

  /** A rule has room for one row of each name, so the server would never see the other. */
  checkNames() {
    for (const { path, label } of this.fields.filter((field) => field.named && isVisible(field, this.fields, this.draft))) {
      const names = this.draft[path].map((row) => row.name ?? '');
      const repeated = names.find((name, index) => names.indexOf(name) < index);
      if (repeated != null) throw new Error(`${label}: “${repeated}” is listed twice.`);
    }
  }

  /** Draws it with the server's `remarks`, each `{field, message, tone}`. Those that name no visible field are left over. */
  render(remarks, draw) {
    Object.assign(this, { remarks, draw, placed: new Set() });
    return this.controls(this.fields, this.draft, '');
  }

  leftOver() {
    return this.remarks.filter((remark) => !this.placed.has(remark))
      .map(({ field, message, tone }) => ({ tone, text: field ? `${this.inWords(field)}: ${this.inWords(message)}` : this.inWords(message) }));
  }

  label({ label }) {
    return typeof label === 'function' ? label(reader(this.fields, this.draft)) : label;
  }

  /** The server's text, with the form's labels in place of the format's names and codes. */
  inWords(text) {
    const named = (name) => this.fields.find(({ path, label }) => label && (path === name || path.startsWith(`${name}.`)));
    const labelled = (whole, name) => (named(name) ? `“${this.label(named(name))}”` : whole);
    return text.replace(/(?:\ban? )?\b([a-z]+[A-Z][\w.]*\w)/g, labelled).replace(/\b\d \(([a-z-]+)\)/g, '$1');
  }

  controls(fields, draft, prefix) {
    return fields.filter((field) => isVisible(field, fields, draft)).map((field) => {
      const path = prefix + field.path;
      const body = field.type === 'rows' ? this.rows(field, draft, path) : this.labelled(field, draft, path, reader(fields, draft));
      return h(`div.field.${field.type}-field`, { key: path, class: field.wide && 'wide' }, body);
    });
  }

  /** The remarks on `path`, or else the field's hint. */
  notes(path, hint) {
    const remarks = this.remarks.filter(({ field }) => field === path);
    remarks.forEach((remark) => this.placed.add(remark));
    // Many of the server's messages continue from the field's name.
    const sentence = ({ message }) => this.inWords(message).replace(/^(is|must|has|needs|cannot|acts|names|lists) /, 'This $&');
    const notes = remarks.map((remark) => [remark.tone === 'bad' ? 'error' : 'warning', sentence(remark)]);
    if (notes.length === 0 && hint != null) notes.push(['hint', hint]);
    return notes.map(([style, text], index) => h(`p.${style}`, { id: index === 0 ? `${path}-note` : null }, text));
  }

  labelled(field, draft, path, value) {
    const notes = this.notes(path, field.hint);
    const invalid = this.remarks.some((remark) => remark.field === path && remark.tone === 'bad');
    const props = { id: path, name: path, 'aria-invalid': invalid, 'aria-describedby': notes.length ? `${path}-note` : null };
    const control = this.control(field, valueOf(field, draft), props, value, (typed) => {
      write(draft, field.path, typed === '' ? undefined : typed);
      this.draw();
    });
    const label = h('label', { for: path }, this.label(field));
    return [field.type === 'flag' ? [control, label] : [label, control], notes];
  }

  control({ type, options, offers, words, unset, suggest }, current, props, value, set) {
    if (type === 'flag') return h('input', { ...props, type: 'checkbox', checked: current, onchange: ({ target }) => set(target.checked) });
    if (type === 'choice') {
      const offered = options.filter(({ name }) => offers?.(name, value) ?? true);
      const shown = offered.find(({ name }) => name === current) ?? offered[0];
      const onchange = ({ target }) => set(offered.find(({ code }) => String(code) === target.value).code);
      return h('select', { ...props, key: offered.length, value: String(shown.code), onchange },
        offered.map(({ name, code }) => h('option', { value: String(code) }, words?.[name] ?? name)));
    }
    return h('input', {
      ...props,
      type: 'text',
      value: String(current),
      placeholder: unset,
      autocomplete: 'off',
      spellcheck: 'false',
      list: suggest && 'resource-names',
      oninput: ({ target }) => set(target.value),
    });
  }

  rows(field, draft, path) {
    const rows = draft[field.path] ?? [];
    const change = (edit) => () => ((draft[field.path] = edit()), this.draw());
    return h('fieldset',
      h('legend', field.label),
      this.notes(path),
      rows.map((row, index) => h('div.row',
        this.controls(field.fields, row, `${path}[${index}].`),
        button('Remove', change(() => rows.toSpliced(index, 1))),
        this.notes(`${path}[${index}]`))),
      button(field.add ?? 'Add', change(() => [...rows, {}]), { class: 'small' }));
  }
}
