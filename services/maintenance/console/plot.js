// One sensor's readings around a ticket, against its limit and its usual level.

import { h, svg } from "../dom.js";
import { pill } from "../parts/basics.js";
import { label } from "../words.js";

/**
 * @typedef {object} Signal
 * @property {string} name
 * @property {string} quality
 * @property {boolean?} abnormal
 * @property {number?} min
 * @property {number?} max
 * @property {number?} last
 * @property {number?} usual
 * @property {{kind: string, limit?: number, with?: string}[]} findings
 * @property {[number, number][]} series
 */

const WIDTH = 460;
const HEIGHT = 160;
const LEFT = 44;
const RIGHT = 390;
const TOP = 10;
const BOTTOM = 24;

/** @param {number} value */
const amount = (value) => value.toLocaleString(undefined, { maximumSignificantDigits: 4 });

/**
 * @param {Signal} signal
 * @param {{from: string, to: string}} window
 */
export function plot(signal, window) {
  const { name, abnormal, quality, findings, min, max, last } = signal;
  const verdict =
    abnormal == null
      ? pill("cancelled", label(quality))
      : pill(abnormal ? "failed" : "succeeded", abnormal ? "Abnormal" : "Normal");
  const range = min != null && max != null && last != null && `${amount(min)} to ${amount(max)}, last ${amount(last)}`;
  const notes = [
    range,
    ...findings.map((finding) => [label(finding.kind), finding.with].filter(Boolean).join(" with ")),
  ];
  const summary = notes.filter(Boolean).join(" · ");
  return h(
    "figure",
    { class: `plot ${abnormal ? "failed" : "running"}` },
    h("figcaption", { class: "row" }, h("strong", {}, name), verdict),
    signal.series?.length > 0 && chart(signal, window, `${name}: ${summary}`),
    h("small", { class: "muted" }, summary || "No readings in the window"),
  );
}

/**
 * @param {Signal} signal
 * @param {{from: string, to: string}} window In the plant's own time, which the axis keeps.
 * @param {string} description
 */
function chart({ series, usual, findings }, { from, to }, description) {
  const limits = findings.flatMap(({ limit }) => (limit == null ? [] : [{ name: "limit", value: limit }]));
  const levels = usual == null ? limits : [...limits, { name: "usual", value: usual }];
  const values = [...series.map(([, value]) => value), ...levels.map((level) => level.value)];
  const low = Math.min(...values);
  const high = Math.max(...values);
  const start = Date.parse(from);
  const end = Date.parse(to);
  const x = (/** @type {number} */ time) => LEFT + ((RIGHT - LEFT) * (time - start)) / (end - start || 1);
  const y = (/** @type {number} */ value) =>
    TOP + (HEIGHT - TOP - BOTTOM) * (high > low ? (high - value) / (high - low) : 0.5);

  const gaps = series.slice(1).map(([time], index) => time - series[index][0]);
  const usualGap = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  // A line across a silence would show readings that nobody took.
  const line = series.map(([time, value], index) => {
    const point = `${x(time).toFixed(1)} ${y(value).toFixed(1)}`;
    return index === 0 || gaps[index - 1] > 3 * usualGap ? `M ${point} h 0` : `L ${point}`;
  });
  const rule = (/** @type {number} */ value, /** @type {string} */ look) =>
    svg("line", { class: look, x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) });
  const time = (/** @type {string} */ text) => text.slice(5, 16).replace("T", " ");
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description },
    [...new Set([low, high])].map((value) => [
      rule(value, "grid"),
      svg("text", { x: LEFT - 6, y: y(value) + 4, class: "end" }, amount(value)),
    ]),
    svg("path", { d: line.join(" ") }),
    levels.map(({ name, value }) => [
      rule(value, name),
      svg("text", { x: RIGHT + 6, y: y(value) + 4 }, `${name} ${amount(value)}`),
    ]),
    svg("text", { x: LEFT, y: HEIGHT - 4 }, time(from)),
    svg("text", { x: RIGHT, y: HEIGHT - 4, class: "end" }, time(to)),
  );
}
