// The maintenance workflow's report, with what people have made of it.

/** @import { Json, Story } from "../types.js" */
/** @import { Signal, Ticket } from "./types.js" */

import { get, Refusal } from "../api.js";
import { fill, fold, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { onChange } from "../live.js";
import { address, card, facts, notice, prose, table } from "../parts/basics.js";
import { label } from "../words.js";
import { loadNames } from "./codes.js";
import { assetLink, plantTime, urgencyPill } from "./parts.js";
import { plot } from "./plot.js";
import { codingCard, reviewBar, unfinishedRuns } from "./review.js";
import { hazardNotice } from "./safety.js";

/** @type {Record<string, string>} */
const GAPS = {
  no_device: t("The ticket names no device, so there are no readings or repeats."),
  several_devices: t("The ticket names several devices, and none was chosen."),
  no_time: t("The ticket has no time, so that of its arrival was used."),
  unreadable_time: t("The ticket's time cannot be read, so no readings were looked at."),
  ambiguous_date: t("The date may be day or month first, so no readings were looked at. Set `date_order`."),
  sensors: t("The readings could not be read."),
  cases: t("The history could not be searched."),
};

/** @param {Json} output */
export const isReport = (output) =>
  Boolean(output?.iso14224 && output.recommendation && Array.isArray(output.sensors?.signals));

/**
 * @param {Story} story
 * @param {() => void} [reviewed] It is called once this person has accepted or corrected it.
 */
export function reportView(story, reviewed) {
  const report = story.output;
  const reviews = h("div");
  const coding = h("div", {}, codingCard(report, null));
  const element = h(
    "div",
    { class: "stack report" },
    advice(story, reviews),
    coding,
    sensorsCard(report.sensors),
    evidence(report),
    fold({}, t("The draft as Markdown"), () => h("pre", { class: "log" }, report.report)),
  );
  const errorBox = h("div");
  const bar = h("div");
  fill(reviews, errorBox, bar);

  const leaving = new AbortController();
  const load = async () => {
    /** @type {Ticket} */
    const ticket = await get(["maintenance", "tickets", story.run_id]);
    const [unfinished] = await Promise.all([unfinishedRuns(ticket), loadNames()]);
    const recorded = () => {
      reviewed?.();
      refresh();
    };
    update(bar, [ticket, unfinished], () => reviewBar(ticket, report, unfinished, recorded));
    update(coding, ticket, () => codingCard(report, ticket));
    fill(errorBox);
  };
  // Another workflow may write such a report too, and its run is no ticket.
  const refresh = () =>
    load().catch((error) => fill(errorBox, !(error instanceof Refusal && error.status === 404) && notice(error)));
  onChange(async () => (element.isConnected ? refresh() : leaving.abort()), leaving.signal);
  refresh();
  return element;
}

/**
 * A report of an earlier release does not list its gaps.
 * @param {Json} report
 */
function lacks({ gaps, unavailable = [], unknown_priority, device_id, reported_at, sensors }) {
  /** @type {string[]} */
  const known = gaps ?? [!device_id && "no_device", !reported_at && "no_time"].filter(Boolean);
  const sentences = [
    ...[...known, ...unavailable].map((gap) => GAPS[gap] ?? label(gap)),
    unknown_priority &&
      t("The priority {priority} is not known. Add it to `priorities`.", { priority: unknown_priority }),
    ...(sensors.unused_limits ?? []).map((/** @type {string} */ limit) =>
      t("The limit {limit} matches no signal. Correct its name in `[limits]`.", { limit }),
    ),
    sensors.silent_sources && t("Not being recorded: {sources}", { sources: sensors.silent_sources.join(", ") }),
    sensors.ambiguous_devices &&
      t("Several devices have this name: {devices}", { devices: sensors.ambiguous_devices.join(", ") }),
  ].filter(Boolean);
  const list = h(
    "ul",
    {},
    sentences.map((sentence) => h("li", {}, prose(sentence))),
  );
  return (
    sentences.length > 0 &&
    h("div", { class: "notice waiting lacks" }, h("div", {}, h("strong", {}, t("What this report lacks")), list))
  );
}

/**
 * @param {Story} story
 * @param {HTMLElement} reviews
 */
function advice({ input, output: report, source }, reviews) {
  const { item, first_check, urgency, why } = report.recommendation;
  const original = report.duplicate_of;
  const originalRun = original?.startsWith("maintenance:") ? original : `maintenance:${original}`;
  return card(
    item ? t("What to do about {item}", { item }) : t("What to do"),
    report.hazards?.length > 0 && hazardNotice(report.hazards),
    report.action_taken &&
      h(
        "p",
        { class: "notice succeeded" },
        h("span", {}, h("strong", {}, t("Action taken")), " ", report.action_taken),
      ),
    lacks(report),
    h("blockquote", { class: "text" }, input?.text ?? report.text),
    report.model_summary && h("p", {}, h("strong", {}, t("A language model's draft")), " ", report.model_summary),
    h("p", { class: "lead" }, first_check),
    h("p", { class: "row muted" }, urgencyPill(urgency), why.charAt(0).toUpperCase() + why.slice(1)),
    facts([
      [t("Asset"), report.device_id && assetLink(report.device_id)],
      [t("Location"), report.asset?.location],
      [t("Reported"), report.is_whole_day ? report.reported_at?.slice(0, 10) : plantTime(report.reported_at)],
      [t("Opened by"), source === "watch" && t("The watch on live readings")],
      [t("Repeat of"), report.repeat_of?.join(", ")],
      [t("Duplicate of"), original && h("a", { href: address(["run", originalRun]) }, original)],
    ]),
    report.model_refused &&
      h(
        "p",
        { class: "muted" },
        t("The language model's draft was not used, as {cause}.", { cause: report.model_refused }),
      ),
    reviews,
  );
}

/** @param {Json} sensors */
function sensorsCard(sensors) {
  /** @type {Signal[]} */
  const signals = sensors.signals.toSorted(
    (/** @type {Signal} */ a, /** @type {Signal} */ b) => Number(b.abnormal) - Number(a.abnormal),
  );
  return card(
    t("Sensors"),
    signals.length
      ? h(
          "div",
          { class: "plots" },
          signals.map((signal) => plot(signal, sensors.window)),
        )
      : h(
          "p",
          { class: "muted" },
          t("No readings were at hand for this ticket. That does not mean that they were normal."),
        ),
  );
}

/** @param {Json} report */
function evidence({ similar_cases = [], manuals = [] }) {
  const cases = similar_cases.map((/** @type {Json} */ it) => [
    h("span", { class: "id whole" }, it.id),
    it.date && h("time", {}, it.date.slice(0, 10)),
    it.device_id && assetLink(it.device_id),
    it.text,
    it.action,
  ]);
  const passages = manuals.map((/** @type {Json} */ it) =>
    fold({}, it.heading || it.id, () => h("p", { class: "text" }, it.text)),
  );
  return [
    cases.length > 0 &&
      card(t("Similar cases"), table([t("Order"), t("Date"), t("Asset"), t("Text"), t("What was done")], cases)),
    passages.length > 0 && card(t("From the manuals"), passages),
  ];
}
