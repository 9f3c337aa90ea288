// A summary's figures and notes, which the plant's page and an asset's page share.

/** @import { Figures, Note, Summary } from "./types.js" */

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { pill, prose, table } from "../parts/basics.js";
import { label, term } from "../words.js";
import { span, whole } from "./parts.js";

const UNKNOWN = "–";
const MAX_NAMED_ASSETS = 5;
/** @type {Record<string, string>} */
const TONES = { worsening: "failed", improving: "succeeded", no_trend: "cancelled" };

/** @type {Record<string, (n?: number) => string>} */
const NOTES = {
  no_orders: () => t("There are no such orders. `belay maintenance import-history` adds them."),
  too_few_for_mtbf: () => t("Too little data for an MTBF: it needs 3 failures after an asset's first order."),
  too_few_repairs: () => t("Too little data for an MTTR: it needs 3 failures with an `ended_at`."),
  too_few_for_trend: () => t("Too little data to test for a trend: it needs 5 failures within the period."),
  too_few_for_weibull: (n) =>
    t("Too little data for a Weibull fit: it needs 5 times between failures, and has {n}.", { n }),
  no_spread: () => t("There is no Weibull fit, as the times between failures are all alike."),
  rough_weibull: (n) => t("The Weibull fit rests on only {n} times between failures. Go by its bounds.", { n }),
  weibull_despite_trend: () =>
    t("A Weibull fit assumes that there is no trend, and here there is one. Choose a shorter period."),
  mixed_assets: (n) => t("The Weibull fit pools {n} assets, which is sound only if they are alike.", { n }),
  mixed_items: () => t("The Weibull fit mixes all items. To set a replacement interval, choose one item."),
  no_costs: () => t("No order has a cost. Import a `cost` column."),
  missing_costs: (n) =>
    t("The cost leaves out {n} order without one.|The cost leaves out {n} orders without one.", { n }),
  missing_repairs: (n) => t("Failures without an `ended_at`, which downtime and MTTR leave out: {n}.", { n }),
  rough_repairs: (n) => t("Orders with dates and no times, whose downtime is in whole days: {n}.", { n }),
  unplaced: (n) => t("Orders without an asset or a date, which MTBF, the trend and the fit leave out: {n}.", { n }),
  unclear: (n) => t("Orders not counted as failures, as their type and words do not say: {n}.", { n }),
};

/** @param {Note} note */
export const isAboutFit = ({ kind }) => /weibull|spread|mixed/.test(kind);

/** @param {Note[]} notes */
export function noteList(notes) {
  const sentence = (/** @type {Note} */ { kind, count, assets }) => {
    if (!assets) return NOTES[kind]?.(count) ?? label(kind);
    const named = assets.slice(0, MAX_NAMED_ASSETS).join(", ") + (assets.length > MAX_NAMED_ASSETS ? ", …" : "");
    return t("Taken as out of service since their last orders, after a long silence: {assets}.", { assets: named });
  };
  return (
    notes.length > 0 &&
    h(
      "ul",
      { class: "notes" },
      notes.map((note) => h("li", {}, prose(sentence(note)))),
    )
  );
}

/** @param {Figures["trend"]} trend */
const trendPill = (trend) => trend && pill(TONES[trend.direction], term(trend.direction));

/**
 * @param {number?} value
 * @param {(value: number) => string} word
 */
const maybe = (value, word) => (value == null ? UNKNOWN : word(value));

/** @param {Summary} summary */
export const periodOf = ({ from, to }) => from && t("{min} to {max}", { min: from, max: to });

/** @param {Figures} total */
export function tiles({ orders, failures, cost, downtime_hours, mtbf_hours, mttr_hours, trend }) {
  const chance = trend && (trend.p_value < 0.001 ? "p < 0.001" : `p = ${trend.p_value.toFixed(3)}`);
  const scarce = (/** @type {unknown} */ value) => value == null && t("Too little data");
  /** @type {[string, string, string | false | null][]} */
  const all = [
    [t("Failures"), whole(failures), t("in {n} order|in {n} orders", { n: orders })],
    [t("Cost"), maybe(cost, whole), cost == null && t("Not known")],
    [t("Downtime"), maybe(downtime_hours, span), downtime_hours == null && t("Not known")],
    ["MTBF", maybe(mtbf_hours, span), scarce(mtbf_hours) || t("calendar time")],
    ["MTTR", maybe(mttr_hours, span), scarce(mttr_hours) || t("report to finish")],
    [t("Trend"), trend ? term(trend.direction) : UNKNOWN, trend ? `Laplace, ${chance}` : scarce(trend)],
  ];
  const tile = (/** @type {typeof all[0]} */ [name, value, hint]) =>
    h(
      "div",
      { class: "card" },
      h("dt", {}, name),
      h("dd", {}, h("b", {}, value), h("small", { class: "muted" }, hint)),
    );
  return h("dl", { class: "tiles" }, all.map(tile));
}

/**
 * @param {string} title
 * @param {(Figures & {name: string})[]} rows
 * @param {(name: string) => HTMLElement} link
 */
export function ranking(title, rows, link) {
  const columns = [title, t("Failures"), t("Cost"), t("Downtime"), "MTBF", "MTTR", t("Trend")];
  const cells = rows.map((row) => [
    link(row.name),
    whole(row.failures),
    maybe(row.cost, whole),
    maybe(row.downtime_hours, span),
    maybe(row.mtbf_hours, span),
    maybe(row.mttr_hours, span),
    trendPill(row.trend) ?? UNKNOWN,
  ]);
  return h("div", { class: "ranking" }, table(columns, cells));
}
