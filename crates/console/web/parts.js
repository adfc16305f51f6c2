// The pieces that views are made of.

import { h } from './dom.js';
import { NONE, count, duration, percent } from './format.js';

export const icon = (d) => h('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': true }, h('path', { d }));
export const badge = (text, tone, title) => h('span.badge', { class: tone, title }, text);
export const button = (text, onclick, props) => h('button', { type: 'button', onclick, ...props }, text);
export const notice = (tone, ...content) => h('p.notice', { class: tone }, content);

/** A name from a caller. It is isolated, so that its direction marks cannot reorder the text around it. */
export const name = (text) => h('bdi.name', { title: text }, text);
export const resourceLink = (text) => h('a', { href: `#/resource?${new URLSearchParams({ name: text })}` }, name(text));

export const heading = (title, about, ...actions) =>
  h('header.heading', h('div', h('h1', { tabindex: -1 }, title), h('p.muted', about)), h('div.actions', actions));

export const card = (title, controls, ...content) =>
  h('section.card', { key: title }, h('header', h('h2', title), h('div.actions', controls)), content);

const BREAKER_TONES = { closed: 'good', 'half-open': 'warn', open: 'bad' };
export const breakerBadge = (state, prefix = '') => badge(prefix + state, BREAKER_TONES[state]);

export function tiles({ second, minute, inFlight }, inFlightNote) {
  const tile = (label, tone, value, note) =>
    h('div.card.tile', h(`span.label.${tone}`, label), h('b', value), h('span.muted', note));
  const calls = minute.passed + minute.blocked;
  return h('div.tiles',
    tile('Passed / s', 'passed', count(second.passed), `${count(minute.passed)} in the last minute`),
    tile('Blocked / s', 'blocked', count(second.blocked), `${percent(minute.blocked, calls)} of the last minute`),
    tile('Errors / s', 'errors', count(second.errors), `${percent(minute.errors, minute.completed)} of the last minute`),
    tile('Mean latency', 'latency', duration(second.meanRtMs), `${duration(minute.meanRtMs)} in the last minute`),
    tile('In flight', 'limit', count(inFlight), inFlightNote ?? 'calls running now'));
}

/** A count, faint at zero so that the others stand out. */
export const amount = (value, tone) => h('span', { class: value ? tone : 'faint' }, count(value));
export const optional = (text) => text ?? h('span.faint', NONE);

const figure = (label, sort, cell) => ({ label, sort, numeric: true, minor: !['passed', 'blocked'].includes(sort), cell: ({ stats }) => cell(stats) });

/** The columns of any row that has `stats`. */
export const FIGURES = {
  passed: figure('Passed/s', 'passed', ({ second }) => amount(second.passed)),
  blocked: figure('Blocked/s', 'blocked', ({ second }) => amount(second.blocked, 'bad')),
  errors: figure('Errors/s', 'errors', ({ second }) => amount(second.errors, 'warn')),
  inFlight: figure('In flight', 'inFlight', ({ inFlight }) => amount(inFlight)),
  rt: figure('Latency 1m', 'rt', ({ minute }) => optional(minute.meanRtMs == null ? null : duration(minute.meanRtMs))),
  minutePassed: figure('Passed 1m', 'minutePassed', ({ minute }) => amount(minute.passed)),
  minuteBlocked: figure('Blocked 1m', 'minuteBlocked', ({ minute }) => amount(minute.blocked, 'bad')),
};

/** A column is `{label, cell, numeric?, wide?, minor?, sort?}`. A phone leaves out the minor ones. */
export function table({ columns, page, key, empty, listing }) {
  const style = ({ numeric, wide, minor }) => (numeric ? '.number' : wide ? '.wide' : '') + (minor ? '.minor' : '');
  const header = (column) => (column.sort && listing?.query.sort ? listing.header(column) : [column.label]);
  return [
    page.rows.length === 0
      ? h('p.empty', listing?.query.search.trim() ? 'Nothing matches the search.' : empty)
      : h('div.scroll', h('table',
        h('thead', h('tr', columns.map((column) => h(`th${style(column)}`, ...header(column))))),
        h('tbody', page.rows.map((row) =>
          h('tr', { key: key(row) }, columns.map((column) => h(`td${style(column)}`, column.cell(row)))))))),
    listing?.pager(page.total),
  ];
}
