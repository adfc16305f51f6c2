// The search, order and page of one list. The server applies them, so the page holds few rows however many exist.
// They are kept in the address, so that a reload, Back or a copied link shows the same rows.

import { h, refresh } from './dom.js';
import { count } from './format.js';
import { button } from './parts.js';

export function address() {
  const [route, query] = location.hash.slice(2).split('?');
  return { route, params: new URLSearchParams(query) };
}

export class Listing {
  /** `prefix` tells its parameters from those of another list in the same view. */
  constructor(limit, defaults = {}, prefix = '') {
    Object.assign(this, { defaults: { limit, offset: 0, search: '', ...defaults }, prefix });
  }

  get query() {
    const query = { ...this.defaults };
    const { params } = address();
    for (const key of ['search', 'sort', 'reverse', 'offset', 'list', 'met']) query[key] = params.get(this.prefix + key) ?? query[key];
    return { ...query, offset: Math.max(0, Math.trunc(Number(query.offset)) || 0), reverse: query.reverse === 'true' };
  }

  set(change) {
    const { route, params } = address();
    for (const [key, value] of Object.entries({ offset: 0, ...change })) {
      if (value == null || value === (this.defaults[key] ?? (key === 'reverse' ? false : null))) params.delete(this.prefix + key);
      else params.set(this.prefix + key, value);
    }
    history.replaceState(null, '', `#/${route}${params.size ? `?${params}` : ''}`);
    refresh();
  }

  search(label) {
    const oninput = ({ target }) => this.set({ search: target.value });
    return h('input', { type: 'search', 'aria-label': label, placeholder: label, value: this.query.search, oninput });
  }

  pager(total) {
    const { offset, limit } = this.query;
    const turn = (text, to) => {
      const possible = to >= 0 && to < Math.max(total, 1);
      return button(text, () => possible && this.set({ offset: to }), { class: 'small', 'aria-disabled': !possible });
    };
    return (total > limit || offset > 0) && h('footer.pager',
      h('span.muted', `${count(Math.min(offset + 1, total))}–${count(Math.min(offset + limit, total))} of ${count(total)}`),
      turn('Previous', Math.min(offset - limit, Math.floor(total / limit) * limit)),
      turn('Next', offset + limit));
  }

  header({ label, sort }) {
    const { sort: current, reverse } = this.query;
    const order = sort === current ? ((sort === 'name') !== reverse ? 'ascending' : 'descending') : null;
    return [{ 'aria-sort': order }, button(label, () => this.set({ sort, reverse: sort === current && !reverse }))];
  }
}
