// What the node says after a command: the side effects that it did not undo, and its warnings.

/** @import { CommandResult, RemainingEffect } from "../types.js" */

import { h } from "../dom.js";
import { prose, toast } from "./basics.js";
import { openDialog } from "./form.js";

const MAX_EFFECTS_SHOWN = 20;

/** @param {RemainingEffect[]} effects */
export function notUndone(effects) {
  const items = effects
    .slice(0, MAX_EFFECTS_SHOWN)
    .map(({ agent, state, uncertain }) =>
      h("li", {}, h("code", {}, agent), ` in ${state}`, uncertain && ", which may or may not have happened"),
    );
  const more = effects.length > items.length && h("li", {}, `and ${effects.length - items.length} more`);
  const content = h("div", {}, h("strong", {}, "Not undone"), h("ul", {}, items, more));
  return effects.length > 0 && h("div", { class: "notice waiting" }, content);
}

/**
 * Confirms a command. If the answer has something that a person must read, it stays until they close it.
 * @param {string} title
 * @param {CommandResult} result
 */
export function showOutcome(title, { not_undone = [], warnings = [] }) {
  if (not_undone.length + warnings.length === 0) return toast(title);
  const notices = warnings.map((text) => h("p", { class: "notice waiting" }, h("span", {}, "Warning: ", prose(text))));
  const close = h("div", { class: "row" }, h("button", { class: "primary" }, "Close"));
  openDialog(title, h("form", { class: "stack", method: "dialog" }, notUndone(not_undone), notices, close));
}
