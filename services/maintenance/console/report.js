// The maintenance workflow's report.

/** @import { Json, Story } from "../types.js" */
/** @import { Signal } from "./plot.js" */

import { get, post } from "../api.js";
import { fold, h } from "../dom.js";
import { action, card, facts, pill, table, toast } from "../parts/basics.js";
import { editor } from "../parts/editor.js";
import { ask, unmasked } from "../parts/form.js";
import { label } from "../words.js";
import { plot } from "./plot.js";

/** @type {Record<string, string>} */
const URGENCIES = { immediate: "failed", high: "waiting", normal: "running", routine: "cancelled" };

/** @param {Json} output */
export const isReport = (output) =>
  Boolean(output?.iso14224 && output.recommendation && Array.isArray(output.sensors?.signals));

/** @param {Story} story */
export function reportView(story) {
  const {
    recommendation,
    iso14224,
    sensors,
    similar_cases = [],
    manuals = [],
    review_reasons = [],
    ...report
  } = story.output;
  const { item, first_check, urgency, why } = recommendation;
  /** @type {Signal[]} */
  const signals = sensors.signals;
  /** @type {[string, string][]} */
  const codes = Object.entries(iso14224).map(([name, it]) => [
    label(name),
    it ? `${it.name} (${it.code})` : "Not known",
  ]);
  const cases = similar_cases.map((/** @type {Json} */ it) => [
    it.id,
    it.date?.slice(0, 10),
    it.device_id,
    it.text,
    it.action,
  ]);
  return h(
    "div",
    { class: "stack report" },
    card(
      item ? `What to do about ${item}` : "What to do",
      h("blockquote", { class: "text" }, story.input?.text),
      h("p", { class: "lead" }, first_check),
      h("p", { class: "row muted" }, pill(URGENCIES[urgency], `${label(urgency)} urgency`), label(why)),
      report.needs_review &&
        h(
          "p",
          { class: "notice waiting" },
          `An engineer should review this: ${review_reasons.map(label).join(", ").toLowerCase()}.`,
        ),
    ),
    card(
      "Sensors",
      sensors.silent_sources &&
        h("p", { class: "notice waiting" }, `Not being recorded: ${sensors.silent_sources.join(", ")}`),
      signals.length
        ? h(
            "div",
            { class: "plots" },
            signals
              .toSorted((a, b) => Number(b.abnormal) - Number(a.abnormal))
              .map((signal) => plot(signal, sensors.window)),
          )
        : h(
            "p",
            { class: "muted" },
            "No readings were at hand for this ticket. That does not mean that they were normal.",
          ),
    ),
    card(
      "ISO 14224",
      facts([
        ["Failure", report.is_failure === null ? "Not understood" : report.is_failure ? "Yes" : "No"],
        ...codes,
        ["Site code", report.site_code],
        ["Confidence", `${Math.round(100 * report.confidence)}%, by ${report.coded_by}`],
        ["Repeats", report.repeat_of?.join(", ")],
        ["Duplicate of", report.duplicate_of],
        ["Location", report.asset?.location],
      ]),
      h(
        "div",
        {},
        action("Correct the coding", () => correct(story).catch((error) => toast(error.message))),
      ),
    ),
    cases.length > 0 && card("Similar cases", table(["Case", "Date", "Device", "Text", "What was done"], cases)),
    manuals.length > 0 &&
      card(
        "From the manuals",
        manuals.map((/** @type {Json} */ it) =>
          fold({}, it.heading || it.id, () => h("p", { class: "text" }, it.text)),
        ),
      ),
    fold({}, "The report as Markdown", () => h("pre", { class: "log" }, report.report)),
  );
}

/** @param {Story} story */
async function correct({ input, output }) {
  const { input_schema } = await get(["workflows", "correct"]);
  const codes = Object.entries(output.iso14224).map(([name, it]) => [name, it?.code]);
  const { device_id, reported_at, is_failure, site_code } = output;
  const known = {
    ticket_id: input.id,
    text: input.text,
    device_id,
    reported_at,
    is_failure,
    site_code,
    ...Object.fromEntries(codes),
  };
  const form = editor(input_schema, known);
  const send = async () => {
    const line = await post(["workflows", "correct", "runs"], unmasked(form.read(), known), { source: "console" });
    toast(`The correction is run ${line.run_id}`);
  };
  ask(
    "Correct the coding",
    "This becomes a labelled case, which later tickets learn from.",
    { verb: "Record it", send },
    form.element,
  );
}
