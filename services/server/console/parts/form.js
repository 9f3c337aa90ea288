// Forms that send a command, in the page or in a dialog.

/** @import { Child } from "../dom.js" */

import { session } from "../api.js";
import { fill, h } from "../dom.js";
import { notifyChange } from "../live.js";
import { notice } from "./basics.js";

const MASK = "***";

/** @typedef {{verb: string, look?: string, send: () => Promise<void>}} Command */

/**
 * A refusal is shown beside the button, and what was typed stays.
 * @param {Command} command
 * @param {Child} fields
 * @param {Child} [beside]
 */
export function commandForm({ verb, look = "primary", send }, fields, beside) {
  const errorBox = h("div");
  const button = h("button", { class: look, disabled: !session.mayAct }, verb);
  const hint = !session.mayAct && h("span", { class: "muted" }, "This needs an operator's token.");
  const form = h("form", { class: "stack" }, fields, errorBox, h("div", { class: "row" }, button, beside, hint));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(errorBox);
    await send().catch((error) => fill(errorBox, notice(error)));
    form.ariaBusy = null;
    notifyChange(null);
  };
  return form;
}

/**
 * Asks in a dialog whether to send a command.
 * @param {string} title
 * @param {string} explanation
 * @param {Command} command
 * @param {Child[]} fields
 */
export function ask(title, explanation, command, ...fields) {
  const send = () => command.send().then(() => dialog.close());
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const form = commandForm({ ...command, send }, h("div", { class: "stack" }, ...fields), back);
  const dialog = openDialog(title, h("p", { class: "muted" }, explanation), form);
}

/**
 * Opens a modal dialog, which leaves the page once it is closed.
 * @param {string} title
 * @param {Child[]} content
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * The console never has a sensitive value, and must not send its mask in its place.
 * @template T
 * @param {T} value
 * @param {unknown} shown What the form began with.
 */
export function unmasked(value, shown) {
  if (![value, shown].every((it) => JSON.stringify(it ?? null).includes(MASK))) return value;
  throw new Error(`${MASK} stands for a sensitive value. Write the real one in its place.`);
}
