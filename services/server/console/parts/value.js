// Shows any JSON value as an outline.

/** @import { Json } from "../types.js" */

import { isRecord } from "../api.js";
import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { prose } from "./basics.js";

const SHOWN_AT_ONCE = 100;
const LONG_TEXT_CHARS = 600;
const UNFOLDED_ITEMS = 12;

/** @param {Json} value */
export const valueView = (value) => h("div", { class: "value" }, hasParts(value) ? parts(value, 0) : leaf(value));

/**
 * A field of a record, under a title. Nothing, if it is null.
 * @param {string} title
 * @param {{too_large?: string[]} & Record<string, Json>} record
 * @param {string} name
 */
export function titled(title, record, name) {
  const isCut = record.too_large?.includes(name);
  if (!isCut && record[name] == null) return null;
  const content = isCut
    ? h("p", { class: "muted" }, prose(t("Too large to show here. `belay show` prints it.")))
    : valueView(record[name]);
  return h("div", { class: "titled" }, h("h3", {}, title), content);
}

/** @param {Json} value */
const hasParts = (value) => (isRecord(value) || Array.isArray(value)) && Object.keys(value).length > 0;

/** @param {Json} value */
function leaf(value) {
  if (typeof value !== "string" || value === "") return h("span", { class: "literal" }, JSON.stringify(value));
  if (value.length <= LONG_TEXT_CHARS) return h("span", { class: "text" }, value);
  return fold({}, t("{n} characters", { n: value.length }), () => h("span", { class: "text" }, value));
}

/**
 * @param {Json} value
 * @param {number} depth
 * @returns {HTMLElement}
 */
function parts(value, depth, from = 0) {
  const entries = Object.entries(value);
  const rows = entries.slice(from, from + SHOWN_AT_ONCE).map(([name, part]) => {
    const key = h("span", { class: "key" }, name);
    if (!hasParts(part)) return h("div", { class: "pair" }, key, leaf(part));
    const size = Object.keys(part).length;
    const count = Array.isArray(part) ? t("{n} item|{n} items", { n: size }) : t("{n} field|{n} fields", { n: size });
    const summary = [key, h("span", { class: "muted" }, count)];
    return fold({ open: depth === 0 && size <= UNFOLDED_ITEMS }, summary, () => parts(part, depth + 1));
  });
  const rest = entries.length - from - rows.length;
  const more = () => parts(value, depth, from + SHOWN_AT_ONCE);
  return h("div", {}, rows, rest > 0 && fold({ class: "more" }, t("and {n} more", { n: rest }), more));
}
