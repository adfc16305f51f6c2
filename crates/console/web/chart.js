// Line charts of the last minute. The pointer or the arrow keys pick a second, and the legend shows its figures.

import { h, redraw } from './dom.js';
import { compact, duration, rate, time } from './format.js';

const STEPS = 4;
/** A limit more than this many times the peak would flatten the lines, so only the legend shows it. */
const MAX_HEADROOM = 5;
/** The picked second, counted from the left. Both charts share it. */
let picked = null;

export function charts(history, limits) {
  const traffic = [
    { label: 'Passed', tone: 'passed', value: (second) => second.passed },
    { label: 'Blocked', tone: 'blocked', value: (second) => second.blocked },
    { label: 'Errors', tone: 'errors', value: (second) => second.errors },
  ];
  const latency = [{ label: 'Mean', tone: 'latency', value: (second) => second.meanRtMs }];
  return history.length > 1 && h('div.charts',
    chart('Calls per second', history, traffic, limits.perSecond, { figure: rate, tick: compact, least: STEPS }),
    chart('Latency', history, latency, limits.rtMs, { figure: duration, tick: duration, least: 0.001 }));
}

function chart(title, history, series, limit, { figure, tick, least }) {
  const last = history.length - 1;
  const peak = Math.max(least, ...series.flatMap(({ value }) => history.map(value)));
  const drawsLimit = limit != null && limit <= peak * MAX_HEADROOM;
  const top = roundUp(Math.max(peak, drawsLimit ? limit * 1.05 : 0) / STEPS) * STEPS;
  const x = (index) => (100 * index) / last;
  const y = (value) => 100 - (100 * value) / top;
  const ticks = Array.from({ length: STEPS + 1 }, (_, step) => (top * step) / STEPS);
  const level = (selector, value) => h(selector, { x1: 0, x2: 100, y1: y(value), y2: y(value) });
  // A series of zeros would only paint over the base line.
  const lines = series.filter(({ value }, index) => index === 0 || history.some(value)).map(({ tone, value }) => {
    const runs = unbroken(history.map((second, index) => value(second) != null && [x(index), y(value(second))]));
    const area = runs.map((run) => `M${run[0][0]},100L${run.join('L')}V100`).join('');
    return { tone, area, stroke: runs.map((run) => `M${run.join('L')}h0`).join('') };
  });
  const shown = history[Math.min(picked ?? last, last)];

  const pick = (index) => {
    picked = index == null ? null : Math.max(0, Math.min(last, Math.round(index)));
    redraw();
  };
  const plot = {
    tabindex: 0,
    role: 'img',
    'aria-label': `${title} over the last minute. The arrow keys pick a second.`,
    onpointermove: ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      pick(((clientX - left) / width) * last);
    },
    onpointerleave: () => pick(null),
    onblur: () => pick(null),
    onkeydown: ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) pick((picked ?? last) + step);
    },
  };

  return h('section.card.chart',
    h('header',
      h('h2', title, picked != null && h('span.muted', ` at ${time(shown.time)}`)),
      h('ul.legend',
        series.map(({ label, tone, value }) => h(`li.${tone}`, label, h('b', figure(value(shown))))),
        limit != null && h('li.limit', 'Limit', h('b', figure(limit))))),
    h('div.plot', plot,
      h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
        lines.map(({ tone, area }) => h(`path.area.${tone}`, { d: area })),
        ticks.map((value) => level('line.grid', value)),
        lines.toReversed().map(({ tone, stroke }) => h(`path.stroke.${tone}`, { d: stroke })),
        drawsLimit && level('line.limit', limit),
        picked != null && h('line.cursor', { x1: x(picked), x2: x(picked), y1: 0, y2: 100 })),
      ticks.map((value) => h('span.y', { style: `top:${y(value)}%` }, value ? tick(value) : 0)),
      history.map((second, index) =>
        second.time % 15 === 0 && index < last - 1 && h('span.x', { style: `left:${x(index)}%` }, time(second.time)))));
}

/** The least round number that is at least `value`. Whole steps stay whole. */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  const steps = magnitude === 1 ? [1, 2, 3, 4, 5, 6, 8, 10] : [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10];
  return (steps.find((step) => step * magnitude >= value) ?? 10) * magnitude;
}

/** Splits points at the gaps. A second without calls has no latency, which is not a latency of zero. */
function unbroken(points) {
  const runs = [[]];
  points.forEach((point) => (point ? runs.at(-1).push(point) : runs.push([])));
  return runs.filter((run) => run.length);
}
