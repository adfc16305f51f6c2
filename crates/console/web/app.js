// The frame around the views: navigation, the switch, the token prompt and the refresh loop.

import { get, hasToken, request, scope, setToken } from './api.js';
import { showForm } from './dialog.js';
import { h, render } from './dom.js';
import { count, plural } from './format.js';
import { address } from './listing.js';
import { badge, button, icon, notice } from './parts.js';
import breakers from './views/breakers.js';
import callers from './views/callers.js';
import overview from './views/overview.js';
import replicas from './views/replicas.js';
import resource from './views/resource.js';
import rules from './views/rules.js';
import tree from './views/tree.js';

const VIEWS = new Map(Object.entries({ '': overview, resource, tree, breakers, callers, rules, replicas }));
const LINKS = [
  ['', 'Overview', 'M3 12h4l3-8 4 16 3-8h4'],
  ['tree', 'Call tree', 'M4 4h7M7 4v14h5M7 11h5M15 11h5M15 18h5'],
  ['breakers', 'Breakers', 'M13 3 5 14h6l-1 7 8-11h-6z', ({ openBreakers, ejectedEndpoints }) =>
    openBreakers + ejectedEndpoints > 0 && badge(count(openBreakers + ejectedEndpoints), 'bad', 'Not closed, or ejected')],
  ['callers', 'Callers', 'M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8M4 20c1-3.5 4-5 8-5s7 1.5 8 5'],
  ['rules', 'Rules', 'M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6', (status) => status.unmetRules > 0 && badge(count(status.unmetRules), 'warn', 'Never met')],
  ['replicas', 'Replicas', 'M4 5h16v5H4zM4 14h16v5H4z', ({ fleet }) =>
    fleet?.quiet + fleet?.otherRules > 0 && badge(count(fleet.quiet + fleet.otherRules), 'warn', 'Quiet, or with other rules')],
];
const [THEME, SCOPE] = ['sentinel theme', 'sentinel scope'];
const REFRESH_MS = 1000;
/** Figures that are older than this are not live, whatever the reason. */
const STALE_MS = 4000;

const state = {
  route: null, params: null, status: null, data: null, error: null, fleetError: null, paused: false, arrived: false,
  /** When the figures that are shown were given, or else when they were first asked for. */
  answered: performance.now(),
  resumed: 0,
  seenLosses: 0,
};
let [timer, latest] = [null, 0];

/** The fleet's status if there is a fleet and it answers, and otherwise this process's. */
async function readStatus() {
  const own = () => get('status', { scope: null });
  const known = state.status ?? await own();
  if (!known.hasFleet || sessionStorage.getItem(SCOPE) === 'process') return [state.status ? await own() : known, null];
  try {
    return [await get('status', { scope: 'fleet' }), null];
  } catch (error) {
    if (!error.isOurs || error.wantsToken) throw error;
    return [await own(), error.status === 503 ? error.message : null];
  }
}

async function refresh() {
  clearTimeout(timer);
  const [turn, started] = [++latest, performance.now()];
  const next = {};
  try {
    [next.status, next.fleetError] = await readStatus();
    if (turn !== latest) return;
    scope.value = next.status.fleet ? 'fleet' : null;
    next.data = await VIEWS.get(state.route).load(state.params);
    Object.assign(next, { error: null, answered: performance.now() });
  } catch (error) {
    // The process's own refusal is an answer, and means that the old figures are no longer so.
    Object.assign(next, { error }, error.isOurs && { data: null, answered: performance.now() });
    // Nor may the figures of one process or scope be shown under the status of another.
    if (next.status && (next.status.instance !== state.status?.instance || !next.status.fleet !== !state.status?.fleet)) next.data = null;
  }
  if (turn !== latest) return;
  if (next.status && next.status.instance !== state.status?.instance) state.seenLosses = 0;
  Object.assign(state, next);
  // A process that answers slowly is busy, and is asked less often.
  const took = performance.now() - started;
  const wait = Math.min(STALE_MS / 2, Math.max(REFRESH_MS - took, took));
  if (!state.paused && !document.hidden && !state.error?.wantsToken) timer = setTimeout(refresh, wait);
  draw();
  document.getElementById('token')?.focus();
  if (state.arrived && state.data) {
    state.arrived = false;
    document.querySelector('h1')?.focus();
  }
}

function navigate(event) {
  const { route, params } = address();
  Object.assign(state, { route: VIEWS.has(route) ? route : '', params, data: null, arrived: event != null });
  refresh();
}

const age = () => performance.now() - state.answered;
const isOffline = () => (state.error != null && !state.error.isOurs) || (!state.paused && Math.min(age(), performance.now() - state.resumed) > STALE_MS);

/** What must not be missed, on any view: each in a word for the tab's title, and in full. */
function alarms() {
  const { status, error } = state;
  const some = status?.fleet && status.fleet.unprotected < status.fleet.live ? ` on ${plural(status.fleet.unprotected, 'replica')}` : '';
  return [
    isOffline() && ['Offline', `Offline: ${error?.isOurs === false ? error.message : 'the process does not answer.'}${state.data ? ` These figures are ${count(age() / 1000)} s old.` : ''}`],
    status?.enabled === false && ['Protection off', `Protection is off${some}: every call passes unchecked.`],
    status?.forcedClosed > 0 && ['Forced closed', `Forced closed: ${plural(status.forcedClosed, 'breaker')} cannot open, however many calls fail.`],
  ].filter(Boolean);
}

function view() {
  const { status, data, route } = state;
  try {
    return status && data && VIEWS.get(route).render(data, status);
  } catch (error) {
    return notice('bad', `This view cannot be drawn: ${error.message}`);
  }
}

function draw() {
  const { status, error, fleetError, route, params } = state;
  const raised = error?.wantsToken ? [] : alarms();
  const place = params.get('name') ?? LINKS.find(([path]) => path === route)?.[1] ?? 'Resource';
  document.title = [...raised.map(([word]) => `⚠ ${word}`), place, 'Sentinel'].join(' · ');
  const dismiss = () => ((state.seenLosses = status.lostEdits), draw());
  render(document.getElementById('app'), error?.wantsToken ? signIn() : [
    sidebar(),
    h('main', { key: route, class: isOffline() && 'stale' },
      raised.length > 0 && h('div.alarms', { key: 'alarms', role: 'alert' }, raised.map(([, text]) => notice('bad', text))),
      error?.isOurs && notice('bad', error.message),
      fleetError && notice('warn', `Only this process is shown, because ${fleetError}`),
      status?.lostEdits > state.seenLosses
        && notice('warn', 'A reload has undone an edit that was not saved. ', button('Dismiss', dismiss, { class: 'small' })),
      view()),
  ]);
}

const brand = () => h('div.brand', h('img', { src: new URL('icon.svg', import.meta.url).href, alt: '' }), 'Sentinel');

function sidebar() {
  const { status, paused, route } = state;
  const current = route === 'resource' ? '' : route;
  const [tone, liveness] = isOffline() ? ['blocked', 'Offline'] : paused ? ['limit', 'Paused'] : status ? ['passed', 'Live'] : ['limit', 'Connecting'];
  const pause = () => {
    Object.assign(state, { paused: !paused, resumed: performance.now() });
    refresh();
  };
  const choose = (name) => () => (sessionStorage.setItem(SCOPE, name), refresh());
  return h('aside',
    brand(),
    status?.hasFleet && h('div.tabs', { role: 'group', 'aria-label': 'Scope' },
      button('Fleet', choose('fleet'), { 'aria-pressed': status.fleet != null, 'data-scope': 'fleet' }),
      button('This process', choose('process'), { 'aria-pressed': status.fleet == null, 'data-scope': 'process' })),
    h('nav', LINKS.filter(([path]) => path !== 'replicas' || status?.hasFleet).map(([path, label, drawing, note]) =>
      h('a', { href: `#/${path}`, 'aria-current': path === current ? 'page' : null }, icon(drawing), h('span.text', label), status && note?.(status)))),
    h('div.controls',
      status && button(['Protection', h('span.track')], toggleProtection, { key: 'switch', role: 'switch', 'aria-checked': status.enabled }),
      button([h(`span.label.${tone}`, liveness), h('span.muted', paused ? 'Resume' : 'Pause')], pause, { id: 'liveness' }),
      button(['Theme', h('span.muted', isDark() ? 'Dark' : 'Light')], toggleTheme, { id: 'theme' })));
}

function toggleProtection() {
  const [enabled, query] = [!state.status.enabled, { scope: scope.value }];
  const action = enabled ? 'Turn on' : 'Turn off';
  const off = query.scope
    ? 'Every call to every replica passes unchecked until protection is turned on again. So it does on a replica that starts later.'
    : 'Every call to this process passes unchecked until protection is turned on again, or the process restarts.';
  showForm({
    title: `${action} protection${query.scope ? ' for the fleet' : ''}?`,
    action,
    danger: !enabled,
    content: () => h('p', enabled ? 'Every rule is enforced again.' : off),
    submit: () => request('PUT', 'switch', { query, body: { enabled } }),
  });
}

const isDark = () => (localStorage.getItem(THEME) ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : '')) === 'dark';
const applyTheme = () => (document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? '');

function toggleTheme() {
  localStorage.setItem(THEME, isDark() ? 'light' : 'dark');
  applyTheme();
  draw();
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    // No token has other characters, and a header cannot carry them.
    setToken(event.target.elements.token.value.replace(/[^!-~]/g, ''));
    refresh();
  };
  return h('form.card.sign-in', { onsubmit },
    brand(),
    h('div.field',
      h('label', { for: 'token' }, 'Token'),
      h('input', { id: 'token', type: 'password', autocomplete: 'current-password', 'aria-invalid': hasToken() }),
      hasToken() ? h('p.error', { role: 'alert' }, 'That is not this console’s token.') : h('p.hint', 'It is kept until this tab is closed.')),
    h('button.primary', { type: 'submit' }, 'Open the console'));
}

addEventListener('hashchange', navigate);
addEventListener('refresh', refresh);
addEventListener('redraw', draw);
// A request that hangs brings no answer to draw.
setInterval(() => isOffline() && draw(), 500);
document.addEventListener('visibilitychange', () => !document.hidden && !state.paused && refresh());
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target.closest('input, select, dialog')) return;
  event.preventDefault();
  document.querySelector('[type=search]')?.focus();
});
applyTheme();
navigate();
