// Forms that send a command, in the page or in a dialog.

/** @import { Child } from "../dom.js" */

import { session } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { notifyChange } from "../live.js";
import { notice } from "./basics.js";
import { keepDraft } from "./draft.js";

const MASK = "***";

/**
 * @typedef {object} Command
 * @property {string} verb
 * @property {string} [look]
 * @property {string} [draft] The key under which what is typed is kept until it is sent.
 * @property {() => Promise<void>} send
 */

/**
 * A refusal is shown beside the button, and what was typed stays.
 * @param {Command} command
 * @param {Child} fields
 * @param {Child} [beside]
 */
export function commandForm({ verb, look = "primary", draft, send }, fields, beside) {
  const errorBox = h("div", { class: "refusal" });
  const button = h("button", { type: "submit", class: look, disabled: !session.mayAct }, verb);
  const hint = !session.mayAct && h("span", { class: "muted" }, t("This needs an operator's token."));
  const form = h("form", { class: "stack" }, fields, errorBox, h("div", { class: "row" }, button, beside, hint));
  const kept = draft ? keepDraft(form, draft) : null;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(errorBox);
    await send().then(kept?.forget, (error) => fill(errorBox, notice(error)));
    form.ariaBusy = null;
    notifyChange(null);
  };
  return form;
}

/**
 * Asks in a dialog whether to send a command. It returns a signal that fires when the dialog closes.
 * @param {string} title
 * @param {string} explanation
 * @param {Command} command
 * @param {Child[]} fields
 */
export function ask(title, explanation, command, ...fields) {
  const send = () => command.send().then(() => dialog.close());
  const back = h("button", { type: "button", onclick: () => dialog.close() }, t("Go back"));
  const form = commandForm({ ...command, send }, h("div", { class: "stack" }, ...fields), back);
  const { dialog, signal } = openDialog(title, h("p", { class: "muted" }, explanation), form);
  return signal;
}

/**
 * Opens a modal dialog, which closes when the person goes to another page.
 * @param {string} title
 * @param {Child[]} content
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...content);
  const closing = new AbortController();
  const { signal } = closing;
  const page = location.hash;
  addEventListener("hashchange", () => location.hash !== page && dialog.close(), { signal });
  dialog.onclose = () => {
    closing.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, signal };
}

/**
 * The console never has a sensitive value, and must not send its mask in its place.
 * @template T
 * @param {T} value
 * @param {unknown} shown What the form began with.
 */
export function unmasked(value, shown) {
  if (![value, shown].every((it) => JSON.stringify(it ?? null).includes(MASK))) return value;
  throw new Error(t("{mask} stands for a sensitive value. Write the real one in its place.", { mask: MASK }));
}
