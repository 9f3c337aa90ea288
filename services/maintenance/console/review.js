// Accepting a report, and showing who has accepted or corrected it.

/** @import { Json, Run } from "../types.js" */
/** @import { Review, Ticket } from "./types.js" */

import { get, session } from "../api.js";
import { h } from "../dom.js";
import { rich, t } from "../i18n.js";
import { action, card, facts, runLink, toast, toastError, when } from "../parts/basics.js";
import { commandForm } from "../parts/form.js";
import { term } from "../words.js";
import { describe, FIELD_NAMES, valuesOf } from "./codes.js";
import { correct, sendReview } from "./correction.js";
import { nameInput } from "./parts.js";

/** The next ticket takes the place of one that is accepted, and a double click must not accept both. */
const ENABLE_DELAY_MS = 600;

/**
 * The runs of a ticket's reviews that have not written the report back, and will not by themselves.
 * @param {Ticket} ticket
 */
export async function unfinishedRuns({ reviews }) {
  // Retention may have removed an old one.
  /** @type {(Run | null)[]} */
  const runs = await Promise.all(
    reviews.map(({ run_id }) => (run_id ? get(["runs", run_id]).catch(() => null) : null)),
  );
  const isStuck = (/** @type {Run} */ run, /** @type {number} */ index) =>
    run.status === "waiting" || (index === runs.length - 1 && ["failed", "cancelled"].includes(run.status));
  return runs.flatMap((run, index) => (run && isStuck(run, index) ? [run.run_id] : []));
}

/** @param {Review} review */
function reviewLine({ by, at_ms, changes, action: done }) {
  const word = (/** @type {string | boolean | null} */ value) =>
    typeof value === "string" ? value : value === null ? t("cleared") : value ? t("Yes") : t("No");
  const changed = Object.entries(changes).map(([name, value]) => `${FIELD_NAMES[name]}: ${word(value)}`);
  const who = { by: by ?? t("somebody") };
  return h(
    "li",
    {},
    h("strong", {}, changed.length > 0 ? t("Corrected by {by}", who) : t("Accepted by {by}", who)),
    at_ms != null && [" ", when(at_ms)],
    [...changed, ...(done ? [`${t("What was done")}: ${done}`] : [])].map((text) => ` · ${text}`),
  );
}

/**
 * @param {Ticket} ticket
 * @param {Json} draft The report as its run wrote it.
 * @param {string[]} unfinished
 * @param {() => void} recorded
 */
export function reviewBar(ticket, draft, unfinished, recorded) {
  const { report, reviews } = ticket;
  if (!report) return null;
  const change = action(t("Correct the coding"), () => correct(ticket, report, recorded).catch(toastError));
  if (reviews.length > 0) {
    const stuck = unfinished.map((runId) =>
      h(
        "p",
        { class: "notice waiting" },
        h("span", {}, rich("Not yet written back. See {run}.", { run: runLink(runId) })),
      ),
    );
    const list = h("ul", { class: "notice succeeded reviews" }, reviews.map(reviewLine));
    return h("div", { class: "stack" }, list, stuck, h("div", {}, change));
  }
  const send = async () => {
    await sendReview(ticket, {});
    toast(t("Accepted {ticket}", { ticket: ticket.id }));
    recorded();
  };
  /** @type {string[]} */
  const reasons = draft.review_reasons ?? [];
  const doubt =
    report.needs_review &&
    h(
      "p",
      { class: "notice review" },
      h("span", {}, h("strong", {}, t("Needs review")), " ", reasons.map(term).join(" · ")),
    );
  const form = commandForm({ verb: t("Accept"), send }, null, change);
  const buttons = h("fieldset", { class: "bare", disabled: true }, form);
  setTimeout(() => buttons.removeAttribute("disabled"), ENABLE_DELAY_MS);
  // The name is outside the form, so that Enter in it accepts nothing.
  return h("div", { class: "stack" }, doubt, h("div", { class: "heading" }, buttons, session.mayAct && nameInput()));
}

/**
 * @param {Json} draft
 * @param {Ticket?} ticket It is null until the reviews have been read.
 */
export function codingCard(draft, ticket) {
  const coding = ticket?.report ?? draft;
  const drafted = valuesOf(draft);
  const codes = Object.entries(valuesOf(coding)).map(([name, value]) => {
    const text = describe(coding, name);
    const was = h("small", { class: "muted" }, t("was {value}", { value: describe(draft, name) }));
    /** @type {[string, import("../dom.js").Child]} */
    const fact = [FIELD_NAMES[name], value === drafted[name] ? text : [h("ins", {}, text), " ", was]];
    return fact;
  });
  const source = `${Math.round(100 * draft.confidence)}% · ${term(`by_${draft.coded_by}`)}`;
  return card("ISO 14224", facts([...codes, [t("The draft's confidence"), source]]));
}
