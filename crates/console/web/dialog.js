// Modal dialogs and toasts. The browser's dialog element holds the focus, closes on Escape and gives the focus back.

import { h, refresh, render } from './dom.js';
import { button, notice } from './parts.js';

const conflict = (cause) =>
  `Nothing was changed, because ${cause.replace(/[^?]$/, '$&.')} Try again when the source has reloaded, or overwrite it with the rules in force and this edit.`;

/**
 * Shows a form until `submit(options)` succeeds or it is cancelled. `content(error, draw)` gives its body,
 * and `note()` a line beside the buttons. If a save fails, it offers to submit again with `{save: false}`,
 * and after a conflict also with `{overwrite: true}`.
 */
export function showForm({ title, action, danger, content, note, submit, explain = (error) => error.message }) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  let [error, busy] = [null, false];

  async function run(options) {
    if (busy) return;
    [error, busy] = [null, true];
    draw();
    try {
      await submit(options);
      dialog.close();
    } catch (failure) {
      [error, busy] = [failure, false];
      draw();
      dialog.querySelector('[aria-invalid=true]')?.focus();
    }
    refresh();
  }

  function draw() {
    const onsubmit = (event) => (event.preventDefault(), run());
    const body = content(error, draw);
    const message = error && explain(error);
    const saveFailed = [409, 502].includes(error?.status);
    render(dialog, h('form', { onsubmit, novalidate: true },
      h('h2', title),
      h('div.body', body),
      h('div', { role: 'alert' }, message && notice('bad', error.status === 409 ? conflict(message) : message)),
      h('footer',
        note && !saveFailed && h('p.hint', note()),
        button('Cancel', () => dialog.close(), { key: 'cancel' }),
        saveFailed && button('Apply without saving', () => run({ save: false }), { 'data-action': 'skip-save' }),
        error?.status === 409 && button('Overwrite', () => run({ overwrite: true }), { class: 'danger', 'data-action': 'overwrite' }),
        h('button', { key: 'submit', type: 'submit', class: danger ? 'danger' : 'primary', 'aria-disabled': busy }, action))));
  }

  draw();
  dialog.showModal();
}

export function toast(text, tone = 'good') {
  const element = document.getElementById('toasts').appendChild(document.createElement('div'));
  render(element, notice(tone, text));
  setTimeout(() => element.remove(), tone === 'good' ? 5000 : 12_000);
}
