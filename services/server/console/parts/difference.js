// Shows two values side by side, with what differs between them marked.

/** @import { Leaf } from "../dom.js" */
/** @import { Json } from "../types.js" */

import { isRecord } from "../api.js";
import { h } from "../dom.js";
import { locale, t } from "../i18n.js";
import { valueView } from "./value.js";

/** Matching takes memory for each pair of words. Past this, all between the first and the last change is marked. */
const MAX_WORD_PAIRS = 4_000_000;
/** The segmenter takes quadratic time in some browsers, so it is given only this much at once. */
const SEGMENTED_CHARS = 2000;
const CONTEXT_WORDS = 16;
const VISIBLE = new Map(Object.entries({ " ": "␣", "\n": "↵\n", "\t": "⇥" }));

/** @param {string} text */
function wordsOf(text) {
  const segmenter = new Intl.Segmenter(locale, { granularity: "word" });
  const pieces = text.match(/[\p{L}\p{N}\p{M}]+|./gsu) ?? [];
  // Chinese has no spaces between its words.
  const split = (/** @type {string} */ piece) =>
    /\p{Script=Han}/u.test(piece) && piece.length <= SEGMENTED_CHARS
      ? [...segmenter.segment(piece)].map((it) => it.segment)
      : [piece];
  return pieces.flatMap(split);
}

/**
 * Says of each word on each side whether it is outside their longest common subsequence.
 * @param {string[]} a
 * @param {string[]} b
 */
function changedWords(a, b) {
  const shorter = Math.min(a.length, b.length);
  let head = 0;
  while (head < shorter && a[head] === b[head]) head++;
  let tail = 0;
  while (head + tail < shorter && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const changed = [a, b].map((words) => words.map((_, index) => index >= head && index < words.length - tail));
  const rows = a.length - head - tail;
  const columns = b.length - head - tail;
  if (rows * columns > MAX_WORD_PAIRS) return changed;

  const common = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
  const isSame = (/** @type {number} */ i, /** @type {number} */ j) => a[head + i] === b[head + j];
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1; j >= 0; j--) {
      common[i][j] = isSame(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < rows && j < columns; ) {
    if (isSame(i, j)) {
      changed[0][head + i++] = false;
      changed[1][head + j++] = false;
    } else if (common[i + 1][j] >= common[i][j + 1]) i++;
    else j++;
  }
  return changed;
}

/**
 * Spells out the characters that cannot be seen, or cannot be told from others.
 * @param {string} text
 * @param {boolean} looksAlike Whether the two texts differ only in how their characters are encoded.
 */
function visible(text, looksAlike) {
  const hidden = looksAlike ? /[^!-~]/gu : /^ +| +$|[^\P{Z} ]|\p{C}/gu;
  const spell = (/** @type {string} */ char) =>
    VISIBLE.get(char) ?? `‹U+${char.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}›`;
  return text.replace(hidden, (found) => [...found].map(spell).join(""));
}

/**
 * @param {string[]} words
 * @param {boolean[]} changed
 * @param {boolean[]} isPlace Whether the reader must see the words around this one.
 * @param {boolean} looksAlike
 */
function markedText(words, changed, isPlace, looksAlike) {
  /** @type {Leaf[]} */
  const parts = [];
  for (let from = 0, to = 1; from < words.length; from = to++) {
    while (to < words.length && changed[to] === changed[from] && (changed[to] || !isPlace[to])) to++;
    const run = words.slice(from, to);
    if (changed[from]) parts.push(h("mark", {}, visible(run.join(""), looksAlike)));
    else if (run.length <= 3 * CONTEXT_WORDS) parts.push(run.join(""));
    else {
      const gap = h("span", { class: "muted" }, " … ");
      parts.push(run.slice(0, CONTEXT_WORDS).join(""), gap, run.slice(-CONTEXT_WORDS).join(""));
    }
  }
  return h("div", { class: "value text" }, '"', parts, '"');
}

/**
 * Finds the unchanged words of one side before which the other side has a change.
 * @param {boolean[]} own
 * @param {boolean[]} other
 */
function placesOfChanges(own, other) {
  const followsChange = other.flatMap((isChanged, index) => (isChanged ? [] : [other[index - 1] ?? false]));
  let common = 0;
  return own.map((isChanged) => !isChanged && followsChange[common++]);
}

/** @param {Json} value */
function typeName(value) {
  if (value === null) return t("null or absent");
  if (typeof value === "string") return t("text");
  if (typeof value === "boolean") return t("true or false");
  if (Array.isArray(value)) return t("list");
  return isRecord(value) ? t("object") : t("number");
}

/**
 * @param {Json} a
 * @param {Json} b
 */
export function differenceCells(a, b) {
  if (JSON.stringify(a) === JSON.stringify(b)) {
    const why = a === null ? t("One is null, and the other is absent.") : t("They differ in a sensitive value.");
    return [a, b].map((value) => [valueView(value), h("small", { class: "muted" }, why)]);
  }
  if (typeof a === "string" && typeof b === "string") {
    const words = [a, b].map(wordsOf);
    const changed = changedWords(words[0], words[1]);
    const looksAlike = a.normalize("NFKC") === b.normalize("NFKC");
    return [0, 1].map((side) => [
      markedText(words[side], changed[side], placesOfChanges(changed[side], changed[1 - side]), looksAlike),
    ]);
  }
  return [a, b].map((value) => [
    isRecord(value) || Array.isArray(value)
      ? valueView(value)
      : h("div", { class: "value text" }, h("mark", {}, JSON.stringify(value))),
    typeName(a) !== typeName(b) && h("small", { class: "muted" }, typeName(value)),
  ]);
}
