// Modal dialogs and toasts. The browser's dialog element holds the focus, closes on Escape and gives the focus back.

import { h, refresh, render } from './dom.js';
import { button, notice } from './parts.js';

/**
 * Shows a form until `submit(options)` succeeds or it is cancelled. `content(error, draw)` gives its body,
 * and `note()` a line beside the buttons. If a save fails, it offers to submit again with `{save: false}`.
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
    render(dialog, h('form', { onsubmit, novalidate: true },
      h('h2', title),
      h('div.body', body),
      h('div', { role: 'alert' }, message && notice('bad', message)),
      h('footer',
        note && h('p.hint', note()),
        button('Cancel', () => dialog.close(), { key: 'cancel' }),
        error?.status === 502 && button('Apply without saving', () => run({ save: false })),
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
