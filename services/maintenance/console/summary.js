// Which assets and items fail most, how often, and whether that is getting worse.

/** @import { Page } from "../types.js" */
/** @import { Summary } from "./types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { address, card, field, heading, select } from "../parts/basics.js";
import { isAboutFit, noteList, periodOf, ranking, tiles } from "./figures.js";
import { assetLink, csvButton } from "./parts.js";
import { weibullCard } from "./weibull.js";

/** @param {Page} page */
export async function summaryPage({ root, query, follow }) {
  const selection = Object.fromEntries(["asset", "item", "from", "to", "rank"].map((name) => [name, query.get(name)]));
  const about = h("span");
  const print = h("button", { type: "button", onclick: () => window.print() }, t("Print"));
  const results = h("div", { class: "stack" });
  root.classList.add("reliability");
  fill(root, heading(t("Reliability"), about, csvButton("summary.csv", selection), print), filters(selection), results);
  await follow(async () => {
    /** @type {Summary} */
    const summary = await get(["maintenance", "summary"], selection);
    fill(about, [summary.asset ?? t("All assets"), summary.item, periodOf(summary)].filter(Boolean).join(" · "));
    update(results, summary, () => [
      tiles(summary.total),
      noteList(summary.notes.filter((note) => !isAboutFit(note))),
      summary.assets.length > 0 &&
        card(
          t("Worst assets, {shown} of {all}", { shown: summary.assets.length, all: summary.asset_count }),
          ranking(t("Asset"), summary.assets, assetLink),
        ),
      itemsCard(summary, selection),
      weibullCard(summary),
    ]);
  });
}

/**
 * Each item links to its own figures, within the same selection.
 * @param {Summary} summary
 * @param {Record<string, string?>} selection
 */
export function itemsCard({ items, item_count }, selection) {
  const link = (/** @type {string} */ item) =>
    h("a", { class: "id", href: address(["reliability"], { ...selection, item }) }, item);
  const title = t("Worst items, {shown} of {all}", { shown: items.length, all: item_count });
  return items.length > 0 && card(title, ranking(t("Item"), items, link));
}

/** @param {Record<string, string?>} selection */
function filters(selection) {
  const input = (/** @type {string} */ name, /** @type {string} */ type) =>
    h("input", { name, type, value: selection[name] });
  const rank = select(
    "rank",
    [
      ["failures", t("Failures")],
      ["cost", t("Cost")],
      ["downtime", t("Downtime")],
    ],
    selection.rank,
  );
  const form = h(
    "form",
    { class: "filters" },
    field(t("Asset"), input("asset", "text")),
    field(t("Item"), input("item", "text")),
    field(t("First date"), input("from", "date")),
    field(t("Last date"), input("to", "date")),
    field(t("Rank by"), rank),
    h("button", {}, t("Show")),
  );
  rank.onchange = () => form.requestSubmit();
  form.onsubmit = (event) => {
    event.preventDefault();
    const chosen = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    location.hash = address(["reliability"], Object.fromEntries(chosen));
  };
  return form;
}
