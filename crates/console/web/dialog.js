// Modal dialogs and toasts. The browser's dialog element holds the focus, closes on Escape and gives the focus back.

import { h, refresh, render } from './dom.js';
import { button, notice } from './parts.js';

const conflict = (cause) =>
  `Nothing was changed, because ${cause.replace(/[^?]$/, '$&.')} Try again when the source has reloaded, or overwrite it with the rules in force and this edit.`;

/**
 * Shows a form until `submit(options)` gives anything but false, or it is cancelled. `content(error, draw)` gives its
 * body, `notices()` what must be in view, and `note()` a line beside the buttons. `action` is a text or a function that
 * gives one. If a save fails, it offers to submit again with `{save: false}`, and after a conflict also with `{overwrite: true}`.
 */
export function showForm({ title, action, danger, content, notices, note, submit, explain = (error) => error.message }) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  dialog.ariaLabel = title;
  let [error, busy] = [null, false];
  // What has been sent cannot be called back, so the form stays to show the outcome.
  dialog.addEventListener('cancel', (event) => busy && event.preventDefault());
  // A browser closes it all the same at a second Escape.
  dialog.onclose = () => (busy ? dialog.showModal() : dialog.remove());

  async function run(options) {
    if (busy) return;
    [error, busy] = [null, true];
    draw();
    let isDone = false;
    try {
      isDone = await submit(options) !== false;
    } catch (failure) {
      error = failure;
    }
    busy = false;
    if (isDone) dialog.close();
    else {
      draw();
      dialog.querySelector('[aria-invalid=true]')?.focus();
      dialog.querySelector('.error, .warning')?.scrollIntoView({ block: 'center' });
    }
    refresh();
  }

  function draw() {
    const onsubmit = (event) => (event.preventDefault(), run());
    const body = content(error, draw);
    const message = error && explain(error);
    const saveFailed = error?.isOurs && [409, 502].includes(error.status);
    render(dialog, h('form', { onsubmit, novalidate: true },
      h('h2', title),
      h('div.body', body),
      h('div', { role: 'alert' }, message && notice('bad', error.status === 409 ? conflict(message) : message), notices?.()),
      h('footer',
        busy ? h('p.hint', 'This has been sent, and cannot be cancelled…') : note && !saveFailed && h('p.hint', note()),
        button('Cancel', () => busy || dialog.close(), { key: 'cancel', 'data-action': 'cancel', 'aria-disabled': busy }),
        saveFailed && button('Apply without saving', () => run({ save: false }), { 'data-action': 'skip-save' }),
        saveFailed && error.status === 409 && button('Overwrite', () => run({ overwrite: true }), { class: 'danger', 'data-action': 'overwrite' }),
        h('button', { key: 'submit', type: 'submit', class: danger ? 'danger' : 'primary', 'aria-disabled': busy }, action.call?.() ?? action))));
  }

  draw();
  dialog.showModal();
}

export function toast(text, tone = 'good') {
  const element = document.getElementById('toasts').appendChild(document.createElement('div'));
  render(element, notice(tone, text));
  setTimeout(() => element.remove(), tone === 'good' ? 5000 : 12_000);
}
