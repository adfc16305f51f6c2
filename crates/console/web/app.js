// The frame around the views: navigation, the switch, the token prompt and the refresh loop.

import { get, hasToken, request, setToken } from './api.js';
import { showForm } from './dialog.js';
import { h, render } from './dom.js';
import { count } from './format.js';
import { badge, button, icon, notice } from './parts.js';
import breakers from './views/breakers.js';
import callers from './views/callers.js';
import overview from './views/overview.js';
import resource from './views/resource.js';
import rules from './views/rules.js';
import tree from './views/tree.js';

const VIEWS = new Map(Object.entries({ '': overview, resource, tree, breakers, callers, rules }));
const LINKS = [
  ['', 'Overview', 'M3 12h4l3-8 4 16 3-8h4'],
  ['tree', 'Call tree', 'M4 4h7M7 4v14h5M7 11h5M15 11h5M15 18h5'],
  ['breakers', 'Breakers', 'M13 3 5 14h6l-1 7 8-11h-6z', ({ openBreakers, ejectedEndpoints }) =>
    openBreakers + ejectedEndpoints > 0 && badge(count(openBreakers + ejectedEndpoints), 'bad', 'Not closed, or ejected')],
  ['callers', 'Callers', 'M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8M4 20c1-3.5 4-5 8-5s7 1.5 8 5'],
  ['rules', 'Rules', 'M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6', (status) => status.unmetRules > 0 && badge(count(status.unmetRules), 'warn', 'Never met')],
];
const THEME = 'sentinel theme';
const REFRESH_MS = 1000;

const state = { route: null, params: null, status: null, data: null, error: null, paused: false, arrived: false };
let [timer, latest] = [null, 0];

async function refresh() {
  clearTimeout(timer);
  const [turn, started] = [++latest, performance.now()];
  const [status, data] = await Promise.allSettled([get('status'), VIEWS.get(state.route).load(state.params)]);
  if (turn !== latest) return;
  state.status = status.value ?? state.status;
  state.data = data.value ?? state.data;
  state.error = status.reason ?? data.reason ?? null;
  draw();
  document.getElementById('token')?.focus();
  if (state.arrived && state.data) {
    state.arrived = false;
    document.querySelector('h1')?.focus();
  }
  // A process that answers slowly is busy, and is asked less often.
  const wait = Math.min(10_000, Math.max(REFRESH_MS - (performance.now() - started), 3 * (performance.now() - started)));
  if (!state.paused && !document.hidden && !state.error?.wantsToken) timer = setTimeout(refresh, wait);
}

function navigate(event) {
  const [route, query] = location.hash.slice(2).split('?');
  Object.assign(state, { route: VIEWS.has(route) ? route : '', params: new URLSearchParams(query), data: null, arrived: event != null });
  document.title = `${state.params.get('name') ?? LINKS.find(([path]) => path === state.route)?.[1] ?? 'Resource'} · Sentinel`;
  refresh();
}

function draw() {
  const { status, data, error, route } = state;
  render(document.getElementById('app'), error?.wantsToken ? signIn() : [
    sidebar(),
    h('main', { key: route },
      error && notice('bad', error.status ? error.message : 'The process does not answer. These figures are the last that it gave.'),
      status?.enabled === false && notice('bad', 'Protection is off: every call passes unchecked.'),
      status && data && VIEWS.get(route).render(data, status)),
  ]);
}

const brand = () => h('div.brand', h('img', { src: new URL('icon.svg', import.meta.url).href, alt: '' }), 'Sentinel');

function sidebar() {
  const { status, error, paused, route } = state;
  const current = route === 'resource' ? '' : route;
  const [tone, liveness] = error && !error.status ? ['blocked', 'Offline'] : paused ? ['limit', 'Paused'] : ['passed', 'Live'];
  const pause = () => {
    state.paused = !paused;
    refresh();
  };
  return h('aside',
    brand(),
    h('nav', LINKS.map(([path, label, drawing, note]) =>
      h('a', { href: `#/${path}`, 'aria-current': path === current ? 'page' : null }, icon(drawing), h('span.text', label), status && note?.(status)))),
    h('div.controls',
      status && button(['Protection', h('span.track')], toggleProtection, { key: 'switch', role: 'switch', 'aria-checked': status.enabled }),
      button([h(`span.label.${tone}`, liveness), h('span.muted', paused ? 'Resume' : 'Pause')], pause),
      button(['Theme', h('span.muted', isDark() ? 'Dark' : 'Light')], toggleTheme, { id: 'theme' })));
}

function toggleProtection() {
  const enabled = !state.status.enabled;
  const action = enabled ? 'Turn on' : 'Turn off';
  showForm({
    title: `${action} protection?`,
    action,
    danger: !enabled,
    content: () => h('p', enabled ? 'Every rule is enforced again.' : 'Every call to this process passes unchecked until protection is turned on again, or the process restarts.'),
    submit: () => request('PUT', 'switch', { body: { enabled } }),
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
document.addEventListener('visibilitychange', () => !document.hidden && !state.paused && refresh());
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target.closest('input, select, dialog')) return;
  event.preventDefault();
  document.querySelector('[type=search]')?.focus();
});
applyTheme();
navigate();
