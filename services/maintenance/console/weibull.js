// A Weibull fit, on the paper whose axes make it a straight line.

/** @import { Estimate, Summary, Weibull } from "./types.js" */

import { h, svg } from "../dom.js";
import { t } from "../i18n.js";
import { card, facts } from "../parts/basics.js";
import { isAboutFit, noteList } from "./figures.js";
import { rounded, span } from "./parts.js";

const SHARES = [0.01, 0.05, 0.2, 0.5, 0.9, 0.99];
const PATTERNS = {
  early: t("The risk is highest soon after a repair."),
  random: t("The risk is not shown to change with age."),
  wear_out: t("The risk grows with age."),
};

/** @param {Summary} summary */
export function weibullCard({ weibull, notes }) {
  const cautions = noteList(notes.filter(isAboutFit));
  if (!weibull) return cautions && card(t("Weibull fit"), cautions);
  const bounded = (/** @type {Estimate} */ { value, lower, upper }, /** @type {(value: number) => string} */ word) => [
    h("strong", {}, word(value)),
    h("small", { class: "muted" }, ` (${t("{min} to {max}", { min: word(lower), max: word(upper) })})`),
  ];
  const about = h(
    "div",
    { class: "stack" },
    h("p", {}, PATTERNS[weibull.pattern]),
    facts([
      [t("Shape β"), bounded(weibull.shape, rounded)],
      [t("Scale η"), bounded(weibull.scale_hours, span)],
      [t("B10 life"), bounded(weibull.b10_hours, span)],
      [
        t("Data"),
        t("{failures} failed, {suspensions} suspended", {
          failures: weibull.failures,
          suspensions: weibull.suspensions,
        }),
      ],
    ]),
    cautions,
  );
  return card(t("Weibull fit, with 95% bounds"), h("div", { class: "fit" }, paper(weibull), about));
}

/** @param {Weibull} weibull */
function paper({ points, line }) {
  const decades = points.map(([hours]) => Math.log10(hours / 24));
  const first = Math.floor(Math.min(...decades));
  const last = Math.max(Math.ceil(Math.max(...decades)), first + 1);
  const height = (/** @type {number} */ share) => Math.log(-Math.log(1 - share));
  // Both are in hundredths of the plot, from its top left.
  const x = (/** @type {number} */ hours) => (100 * (Math.log10(hours / 24) - first)) / (last - first);
  const y = (/** @type {number} */ share) => (100 * (height(0.998) - height(share))) / (height(0.998) - height(0.005));
  const along = (/** @type {keyof Estimate} */ side) => line.map(([share, hours]) => `${x(hours[side])},${y(share)}`);
  const days = Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
  const description = t("Share failed, by days since the last failure");
  const drawing = svg(
    "svg",
    { role: "img", "aria-label": description },
    SHARES.map((share) => [
      svg("line", { class: "grid", x2: "100%", y1: `${y(share)}%`, y2: `${y(share)}%` }),
      svg("text", { class: "end", x: -6, y: `${y(share)}%`, dy: 4 }, `${Math.round(share * 100)}%`),
    ]),
    days.map((count) => [
      svg("line", { class: "grid", x1: `${x(count * 24)}%`, x2: `${x(count * 24)}%`, y2: "100%" }),
      svg("text", { class: "middle", x: `${x(count * 24)}%`, y: "100%", dy: 15 }, rounded(count)),
    ]),
    svg(
      "svg",
      { class: "clipped", viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      svg("polygon", { class: "spread", points: [...along("lower"), ...along("upper").reverse()].join(" ") }),
      svg("polyline", { class: "mean", points: along("value").join(" ") }),
    ),
    points
      .filter(([, share]) => y(share) >= 0 && y(share) <= 100)
      .map(([hours, share]) => svg("circle", { cx: `${x(hours)}%`, cy: `${y(share)}%`, r: 2.2 })),
  );
  return h(
    "figure",
    { class: "plot paper running" },
    h("div", { class: "chart" }, drawing),
    h("figcaption", { class: "muted" }, description),
  );
}
