// Forms that send a command, in the page or in a dialog.

/** @import { Child } from "../dom.js" */

import { session } from "../api.js";
import { fill, h } from "../dom.js";
import { tell } from "../live.js";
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
  const [trouble, button] = [h("div"), h("button", { class: look, disabled: !session.mayAct }, verb)];
  const hint = !session.mayAct && h("span", { class: "muted" }, "This needs an operator's token.");
  const form = h("form", { class: "stack" }, fields, trouble, h("div", { class: "row" }, button, beside, hint));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(trouble);
    await send().catch((error) => fill(trouble, notice(error)));
    form.ariaBusy = null;
    tell(null);
  };
  return form;
}

/**
 * @param {string} title
 * @param {string} explanation
 * @param {Command} command
 * @param {Child[]} fields
 */
export function ask(title, explanation, command, ...fields) {
  const dialog = h("dialog", { "aria-label": title });
  dialog.onclose = () => dialog.remove();
  const send = () => command.send().then(() => dialog.close());
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const form = commandForm({ ...command, send }, h("div", { class: "stack" }, ...fields), back);
  fill(dialog, h("h2", {}, title), h("p", { class: "muted" }, explanation), form);
  document.body.append(dialog);
  dialog.showModal();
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
