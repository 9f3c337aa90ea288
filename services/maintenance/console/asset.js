// One asset: its figures, its failures on a timeline with its sensors, its open tickets and its repeats.

/** @import { Json, Page } from "../types.js" */
/** @import { Code, Failure, Summary, Ticket } from "./types.js" */

import { get } from "../api.js";
import { fill, h, svg, update } from "../dom.js";
import { t } from "../i18n.js";
import { address, card, heading, table } from "../parts/basics.js";
import { term } from "../words.js";
import { codeName, loadNames } from "./codes.js";
import { isAboutFit, noteList, periodOf, tiles } from "./figures.js";
import { plantTime, span, statePills, whole } from "./parts.js";
import { readingsPanel } from "./readings.js";
import { itemsCard } from "./summary.js";
import { weibullCard } from "./weibull.js";

const LISTED_FAILURES = 10;
const HEIGHT = 70;

/**
 * @typedef {object} AssetPage
 * @property {Json} asset
 * @property {string[]} aliases
 * @property {Summary} summary
 * @property {Failure[]} failures
 * @property {{item: string, failure_mode: Code, count: number, latest: Failure}[]} repeats
 * @property {Ticket[]} tickets
 * @property {{open: number}} counts
 */

/** @param {Page} page */
export async function assetPage({ root, path: [id = ""], signal, follow }) {
  const top = h("div", { class: "stack" });
  const history = h("div");
  const rest = h("div", { class: "stack" });
  const readings = readingsPanel(id, signal);
  fill(root, top, card(t("Failures and sensors"), history, readings.element), rest);
  await follow(async () => {
    /** @type {[AssetPage, unknown]} */
    const [page] = await Promise.all([get(["maintenance", "assets", id]), loadNames()]);
    const { asset, summary, failures, repeats, tickets } = page;
    // An open ticket for a failure is on the timeline too, though the figures do not count it yet.
    const reported = tickets.filter((it) => it.report?.is_failure && it.reported_at).map(asFailure);
    update(top, page, () => [
      header(page),
      tiles(summary.total),
      noteList(summary.notes.filter((note) => !isAboutFit(note))),
      tickets.length > 0 && ticketsCard(page),
    ]);
    update(history, [failures, reported], () => timeline(failures, reported));
    readings.mark([...failures, ...reported]);
    update(rest, [summary, failures], () => [
      repeats.length > 0 && repeatsCard(page),
      failures.length > 0 && failuresCard(failures),
      itemsCard(summary, { asset: asset.id }),
      weibullCard(summary),
    ]);
  });
}

/**
 * @param {Ticket} ticket
 * @returns {Failure}
 */
function asFailure({ id, reported_at: at, text }) {
  return {
    id,
    at,
    at_ms: Date.parse(at ?? ""),
    text,
    action: null,
    failure_mode: null,
    cost: null,
    repair_hours: null,
  };
}

/** @param {AssetPage} page */
function header({ asset, aliases, summary }) {
  const about = [
    aliases.join(", "),
    asset.location,
    asset.criticality && term(`${asset.criticality}_criticality`),
    periodOf(summary),
  ];
  const more = h(
    "a",
    { class: "button", href: address(["reliability"], { asset: asset.id }) },
    t("Filter, export or print"),
  );
  return heading(h("span", { class: "id" }, asset.id), about.filter(Boolean).join(" · ") || null, more);
}

/** @param {AssetPage} page */
function ticketsCard({ asset, tickets, counts }) {
  const rows = tickets.map((ticket) => [
    h("a", { class: "id", href: address(["tickets"], { asset: asset.id, run: ticket.run_id }) }, ticket.id),
    h("span", { class: "row" }, statePills(ticket)),
    h("time", {}, plantTime(ticket.reported_at)),
    h("span", { class: "excerpt" }, ticket.text),
  ]);
  return card(
    t("Open tickets ({n})", { n: counts.open }),
    table([t("Ticket"), t("Urgency"), t("Reported"), t("Text")], rows),
  );
}

/** @param {AssetPage} page */
function repeatsCard({ repeats }) {
  const rows = repeats.map(({ item, failure_mode, count, latest }) => [
    h("strong", {}, item),
    codeName("failure_mode", failure_mode),
    whole(count),
    [plantTime(latest.at), latest.id].filter(Boolean).join(" · "),
  ]);
  return card(t("Repeats"), table([t("Item"), t("Failure mode"), t("Failures"), t("Latest failure")], rows));
}

/** @param {Failure[]} failures */
function failuresCard(failures) {
  const rows = failures
    .slice(0, LISTED_FAILURES)
    .map((it) => [
      h("span", { class: "id whole" }, it.id),
      it.at && h("time", {}, plantTime(it.at)),
      it.text,
      it.action,
      it.cost == null ? null : whole(it.cost),
      it.repair_hours == null ? null : span(it.repair_hours),
    ]);
  return card(
    t("Latest failures"),
    table([t("Order"), t("Date"), t("Text"), t("What was done"), t("Cost"), t("Downtime")], rows),
  );
}

/**
 * A line for each failure. The dearer the order, the taller its line.
 * @param {Failure[]} failures
 * @param {Failure[]} reported
 */
function timeline(failures, reported) {
  const dated = [...failures, ...reported]
    .filter((it) => it.at_ms != null)
    .sort((a, b) => Number(a.at_ms) - Number(b.at_ms));
  if (dated.length === 0) return h("p", { class: "muted" }, t("No failure with a date is recorded for this asset."));
  const first = dated[0];
  const last = dated[dated.length - 1];
  const length = Number(last.at_ms) - Number(first.at_ms);
  const dearest = Math.max(...dated.map((it) => it.cost ?? 0));
  const lines = dated.map((it) => {
    const x = `${length ? (100 * (Number(it.at_ms) - Number(first.at_ms))) / length : 50}%`;
    const isOpen = reported.includes(it);
    const share = dearest > 0 && !isOpen ? 0.15 + 0.85 * Math.sqrt(Math.max(it.cost ?? 0, 0) / dearest) : 0.6;
    const title = svg(
      "title",
      {},
      [plantTime(it.at), it.id, it.text, it.cost != null && whole(it.cost)].filter(Boolean).join(" · "),
    );
    return svg(
      "line",
      { class: isOpen ? "open" : "failure", x1: x, x2: x, y1: HEIGHT, y2: HEIGHT * (1 - share) },
      title,
    );
  });
  const key = [
    t("Each line is an order for a failure."),
    dearest > 0 && t("The tallest cost {cost}.", { cost: whole(dearest) }),
    reported.length > 0 && t("A dashed one is an open ticket."),
  ];
  const description = key.filter(Boolean).join(" ");
  const ground = svg("line", { class: "grid", x2: "100%", y1: HEIGHT, y2: HEIGHT });
  return h(
    "figure",
    { class: `plot failures ${dated.length > 200 ? "crowded" : ""}` },
    h("small", { class: "muted" }, description),
    h("div", { class: "chart" }, svg("svg", { height: HEIGHT, role: "img", "aria-label": description }, ground, lines)),
    h(
      "small",
      { class: "axis" },
      [first, last].map((it) => h("span", {}, it.at?.slice(0, 10))),
    ),
  );
}
