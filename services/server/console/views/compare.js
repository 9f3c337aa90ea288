// Two runs side by side, and where they differ.

/** @import { Json, Page, Run, Story } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { address, card, empty, field, heading, pill, runLink, table } from "../parts/basics.js";
import { differenceCells } from "../parts/difference.js";
import { timeline } from "../parts/timeline.js";
import { term } from "../words.js";

/** @typedef {{state: string?, branch: string?, visit: number?, path: string, a: Json, b: Json}} Difference */

/** @param {Page} page */
export async function compare({ root, query, follow }) {
  const ids = [query.get("a") ?? "", query.get("b") ?? ""];
  const recent = await get(["runs"], { workflow: ids[0].split(":")[0], order: "newest", brief: true, limit: 100 });
  const options = recent.lines.map((/** @type {Run} */ run) => h("option", { value: run.run_id }, run.excerpt));
  const [a, b] = ids.map((value) => h("input", { type: "text", value, list: "recent", required: true }));
  const form = h(
    "form",
    { class: "filters" },
    field(t("This run"), a),
    field(t("With"), b),
    h("datalist", { id: "recent" }, options),
    h("button", {}, t("Compare")),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = address(["compare"], { a: a.value.trim(), b: b.value.trim() });
  };
  const result = h("div", { class: "stack" });
  fill(root, heading(t("Compare"), null), form, result);
  if (!ids.every(Boolean))
    return fill(result, empty(t("Choose two runs"), t("Steps are matched by state, visit and branch.")));

  await follow(async () => {
    /** @type {Story[]} */
    const stories = await Promise.all(ids.map((id) => get(["runs", id, "story"])));
    const { differences, truncated } = await get(["runs", ids[0], "diff", ids[1]]);
    const n = differences.length;
    const title = truncated ? t("The first {n} differences", { n }) : t("{n} difference|{n} differences", { n });
    update(
      result,
      stories.map((story) => story.last_seq),
      () => [
        h("div", { class: "columns" }, stories.map(side)),
        differences.length
          ? card(title, h("div", { class: "diff" }, table([t("Where"), ...ids], differences.map(row))))
          : empty(t("No differences"), t("Both took the same path, with the same inputs and outputs.")),
      ],
    );
  });
}

/** @param {Story} story */
const side = (story) =>
  h(
    "section",
    { class: "card" },
    h("h2", { class: "row" }, runLink(story.run_id), pill(story.status)),
    timeline(story, true),
  );

/** @param {Difference} difference */
function row({ state, branch, visit, path, a, b }) {
  const place = [state ?? t("The run"), branch, Number(visit) > 1 && t("visit {n}", { n: visit })]
    .filter(Boolean)
    .join(" › ");
  const entered = (/** @type {Json} */ step) =>
    step ? t("Entered: {status}", { status: term(step.status) }) : t("Not entered");
  const cells = path ? differenceCells(a, b) : [a, b].map(entered);
  return [[h("strong", {}, place), h("code", { class: "excerpt", title: path }, path)], ...cells];
}
