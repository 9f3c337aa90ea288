// One sensor's readings over a period, against its limits and its usual level.

/** @import { Period, Signal } from "./types.js" */

import { h, svg } from "../dom.js";
import { locale, t } from "../i18n.js";
import { pill } from "../parts/basics.js";
import { term } from "../words.js";
import { plantTime } from "./parts.js";

/**
 * @typedef {object} Overlay
 * @property {{at_ms: number?, title: string}[]} [marks] Each is a line across the plot.
 * @property {Period?} [shaded]
 */

const HEIGHT = 120;
/** The readings are drawn this wide, and stretched to fit. */
const WIDTH = 1000;
const TEXT_HEIGHT = 13;

/**
 * Gives numbers as many digits as it takes to tell these ones apart.
 * @param {number[]} values
 */
function formatterFor(values) {
  const distinct = [...new Set(values)];
  for (let digits = 4; ; digits++) {
    const { format } = new Intl.NumberFormat(locale, { maximumSignificantDigits: digits });
    if (digits === 17 || new Set(distinct.map(format)).size === distinct.length) return format;
  }
}

/**
 * A report of an earlier release has only the limits that were passed.
 * @param {Signal} signal
 */
function levelsOf({ limits, findings = [], usual }) {
  const passed = (/** @type {string} */ kind) => findings.find((it) => it.kind === kind)?.limit;
  const levels = [
    { look: "limit", name: t("max"), value: limits?.max ?? passed("above_limit") },
    { look: "limit", name: t("min"), value: limits?.min ?? passed("below_limit") },
    { look: "usual", name: t("usual"), value: usual },
  ];
  return levels.flatMap(({ value, ...level }) => (value == null ? [] : [{ ...level, value }]));
}

/**
 * The start, the time zone and the end. A report of an earlier release has only the zone's offset.
 * @param {Period} period
 */
function axisLabels({ from, to, timezone }) {
  const isOneDay = from.slice(0, 10) === to.slice(0, 10);
  return [plantTime(from), timezone ?? `UTC${from.slice(-6)}`, isOneDay ? to.slice(11, 16) : plantTime(to)];
}

/**
 * @param {Signal} signal
 * @param {Period} period
 * @param {Overlay} [overlay]
 */
export function plot(signal, period, overlay = {}) {
  const { name, unit, abnormal, quality, findings = [], min, max, last } = signal;
  const levels = levelsOf(signal);
  const amount = formatterFor([min, max, ...levels.map((it) => it.value)].filter((it) => it != null));
  const withUnit = (/** @type {number} */ value) => [amount(value), unit].filter(Boolean).join(" ");
  const verdict =
    abnormal == null
      ? quality &&
        pill("cancelled", term(["stopped", "no_reference"].includes(quality) ? quality : `${quality}_readings`))
      : pill(abnormal ? "failed" : "succeeded", abnormal ? t("Abnormal") : t("Normal"));
  const notes = [
    min != null && max != null ? t("{min} to {max}", { min: amount(min), max: withUnit(max) }) : t("No readings"),
    last != null && t("last {value}", { value: withUnit(last) }),
    ...findings.map((it) => (it.with ? t("Out of step with {signal}", { signal: it.with }) : term(it.kind))),
  ];
  const summary = notes.filter(Boolean).join(" · ");
  return h(
    "figure",
    { class: `plot ${abnormal ? "failed" : "running"}` },
    h(
      "figcaption",
      { class: "row" },
      h("strong", {}, name, unit && !name.endsWith(`[${unit}]`) && !name.endsWith(`(${unit})`) && ` [${unit}]`),
      verdict,
    ),
    h("small", { class: "muted" }, summary),
    Boolean(signal.series?.length) && [
      h("div", { class: "chart" }, chart(signal, period, overlay, amount, `${name}: ${summary}`)),
      h(
        "small",
        { class: "axis" },
        axisLabels(period).map((it) => h("span", {}, it)),
      ),
    ],
  );
}

/**
 * Splits the points at each silence, since a line across one would show readings that nobody took.
 * @param {[number, number][]} series
 */
function unbrokenRuns(series) {
  const gaps = series.slice(1).map(([time], index) => time - series[index][0]);
  const usualGap = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  /** @type {number[][]} */
  const runs = [];
  for (const index of series.keys()) {
    if (index === 0 || gaps[index - 1] > 3 * usualGap) runs.push([]);
    runs[runs.length - 1].push(index);
  }
  return runs;
}

/**
 * @param {Signal} signal
 * @param {Period} period
 * @param {Overlay} overlay
 * @param {(value: number) => string} amount
 * @param {string} description
 */
function chart(signal, { from, to }, { marks = [], shaded }, amount, description) {
  const { series = [], spread } = signal;
  const means = series.map(([, value]) => value);
  const lowest = signal.min ?? Math.min(...means);
  const highest = signal.max ?? Math.max(...means);
  const levels = levelsOf(signal).sort((a, b) => b.value - a.value);
  const low = Math.min(lowest, ...levels.map((level) => level.value));
  const high = Math.max(highest, ...levels.map((level) => level.value));
  const start = Date.parse(from);
  const x = (/** @type {number} */ time) => (WIDTH * (time - start)) / (Date.parse(to) - start || 1);
  const y = (/** @type {number} */ value) => HEIGHT * (high > low ? (high - value) / (high - low) : 0.5);
  const point = (/** @type {number} */ index, /** @type {number} */ value) =>
    `${x(series[index][0]).toFixed(1)} ${y(value).toFixed(1)}`;
  const runs = unbrokenRuns(series);
  const line = runs.map((run) => `M ${run.map((index) => point(index, means[index])).join(" L ")} h 0`);
  const band = (/** @type {[number, number][]} */ extremes) =>
    runs.map((run) => {
      const upper = run.map((index) => point(index, extremes[index][1]));
      const lower = run.map((index) => point(index, extremes[index][0])).reverse();
      return `M ${[...upper, ...lower].join(" L ")} Z`;
    });
  const within = (/** @type {string} */ time) => Math.min(Math.max(x(Date.parse(time)), 0), WIDTH);
  const rule = (/** @type {number} */ value, /** @type {string} */ look) =>
    svg("line", { class: look, x1: 0, x2: "100%", y1: y(value), y2: y(value) });

  /**
   * Moves each label down until it clears the one above.
   * @param {number[]} values From the highest down.
   */
  const places = (values) => {
    let above = -TEXT_HEIGHT;
    return values.map((value) => {
      above = Math.max(y(value), above + TEXT_HEIGHT);
      return above + 4;
    });
  };
  const ticks = [...new Set([highest, lowest])];
  const tickPlaces = places(ticks);
  const levelPlaces = places(levels.map((level) => level.value));
  return svg(
    "svg",
    { height: HEIGHT, role: "img", "aria-label": description },
    ticks.map((value, index) => [
      rule(value, "grid"),
      svg("text", { x: -6, y: tickPlaces[index], class: "end" }, amount(value)),
    ]),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      shaded &&
        svg("rect", {
          class: "healthy",
          x: within(shaded.from),
          width: within(shaded.to) - within(shaded.from),
          height: HEIGHT,
        }),
      marks.map(({ at_ms, title }) => {
        const at = x(at_ms ?? Number.NaN);
        return (
          at >= 0 && at <= WIDTH && svg("line", { class: "mark", x1: at, x2: at, y2: HEIGHT }, svg("title", {}, title))
        );
      }),
      svg("path", { class: "mean", d: line.join(" ") }),
      spread && spread.length > 0 && svg("path", { class: "spread", d: band(spread).join(" ") }),
    ),
    levels.map(({ look, name, value }, index) => [
      rule(value, look),
      svg("text", { x: "100%", dx: 6, y: levelPlaces[index] }, `${name} ${amount(value)}`),
    ]),
  );
}
