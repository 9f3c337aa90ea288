// Keeps what is typed into a form until it is sent, or until the tab closes.

import { h } from "../dom.js";
import { t } from "../i18n.js";

const PREFIX = "belay-draft ";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

/**
 * Names a form's controls by their kind and their place.
 * @param {HTMLElement} form
 */
function controlsOf(form) {
  const all = /** @type {Control[]} */ ([...form.querySelectorAll("input:not([type=password]), textarea, select")]);
  /** @type {Map<string, Control>} */
  const named = new Map();
  for (const control of all) {
    let name = `${control.type} ${control.dataset.name ?? ""}`;
    while (named.has(name)) name += "+";
    named.set(name, control);
  }
  return named;
}

/** @param {Control} control */
const isTicked = (control) => control instanceof HTMLInputElement && ["radio", "checkbox"].includes(control.type);

/** @param {Control} control */
const read = (control) => (isTicked(control) ? /** @type {HTMLInputElement} */ (control).checked : control.value);

/**
 * Makes each edit again, in order, since one may bring up the control of the next. It returns their opposites.
 * @param {HTMLElement} form
 * @param {[string, string | boolean][]} edits
 */
function replay(form, edits) {
  /** @type {[string, string | boolean][]} */
  const opposites = [];
  for (const [name, value] of edits) {
    const control = controlsOf(form).get(name);
    if (!control || read(control) === value) continue;
    opposites.unshift([name, read(control)]);
    Object.assign(control, typeof value === "boolean" ? { checked: value } : { value });
    for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
  }
  return opposites;
}

/**
 * Restores a form's draft, and saves each later edit. A radio button is never restored, since it may choose an answer.
 * @param {HTMLElement} form
 * @param {string} key
 */
export function keepDraft(form, key) {
  /** @type {Map<string, string | boolean>} */
  const edits = new Map(JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "[]"));
  const opposites = replay(form, [...edits]);
  const forget = () => {
    edits.clear();
    note.remove();
    sessionStorage.removeItem(PREFIX + key);
  };
  const discard = () => {
    replay(form, opposites);
    forget();
  };
  const button = h("button", { type: "button", class: "quiet", onclick: discard }, t("Discard it"));
  const note = h("p", { class: "draft muted" }, t("Your unsent draft is restored."), button);
  if (opposites.length) form.prepend(note);

  form.addEventListener("input", (event) => {
    const [name, control] = [...controlsOf(form)].find(([, it]) => it === event.target) ?? [];
    if (!name || !control || control.type === "radio") return;
    edits.delete(name);
    edits.set(name, read(control));
    try {
      sessionStorage.setItem(PREFIX + key, JSON.stringify([...edits]));
    } catch {
      // The storage is full. An older draft must not come back as if it were this one.
      sessionStorage.removeItem(PREFIX + key);
    }
  });
  return { forget };
}

/** Forgets every draft, so that the next person to sign in sees none of them. */
export function forgetDrafts() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}
