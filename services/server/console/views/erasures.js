// Erasing a subject, and the record of who has.

/** @import { Page } from "../types.js" */

import { get, post, session } from "../api.js";
import { fill, h, update } from "../dom.js";
import { locale, t } from "../i18n.js";
import { poll } from "../live.js";
import { card, field, heading, pill, prose, runLink, table, toast, when } from "../parts/basics.js";
import { ask, commandForm } from "../parts/form.js";

/** @typedef {{subject_hash: string, by: string, at_ms: number, status: string, runs: number, waiting_for: string[], problem: string?}} Erasure */

const RUNS_SHOWN = 20;

/** @param {Page} page */
export async function erasures({ root, signal, follow }) {
  const subject = h("input", { type: "text", required: true, autocomplete: "off" });
  const find = { verb: t("Find its runs"), send: () => confirmErasure(subject) };
  const hint = t("The value that a workflow's `subject` gave, such as a customer's number.");
  const form = card(
    t("Erase a subject"),
    session.mayErase
      ? commandForm(find, field(t("Subject"), subject, prose(hint)))
      : h("p", { class: "muted" }, t("Only an admin may erase.")),
  );
  const record = h("div", {});
  const subtitle = t("Make all that is kept of one person unreadable for good.");
  fill(root, heading(t("Erasures"), subtitle), h("div", { class: "stack" }, form, record));
  const refresh = await follow(async () => {
    /** @type {Erasure[]} */
    const all = await get(["erasures"]);
    update(record, all, () => recordView(all));
  });
  poll(refresh, signal);
}

/** @param {HTMLInputElement} input */
async function confirmErasure(input) {
  const body = { subject: input.value };
  /** @type {{lines: {run_id: string, status: string}[], next: string?}} */
  const { lines, next } = await post(["erasures", "preview"], body, { limit: RUNS_SHOWN });
  const erase = async () => {
    /** @type {Erasure} */
    const { status } = await post(["erasures"], body);
    input.value = "";
    toast(status === "done" ? t("The subject is erased.") : t("The erasure goes on by itself."));
  };
  const rows = lines.map((run) => [runLink(run.run_id), pill(run.status)]);
  ask(
    t("Erase this subject?"),
    t("Its live runs are cancelled, and only a summary of each run stays. This cannot be undone."),
    { verb: t("Erase it"), look: "danger", send: erase },
    rows.length ? table([t("Run"), t("Status")], rows) : h("p", {}, t("No run has this subject.")),
    next && h("p", { class: "muted" }, t("It has more runs than these.")),
  );
}

/** @param {Erasure[]} all */
function recordView(all) {
  const rows = all.map((erasure) => [
    when(erasure.at_ms),
    erasure.by,
    h("code", {}, erasure.subject_hash),
    erasure.runs.toLocaleString(locale),
    [
      erasure.status === "done" ? pill("succeeded", t("Erased")) : pill("running", t("Under way")),
      h("span", { class: "row" }, erasure.waiting_for.map(runLink)),
      erasure.problem && h("span", { class: "text" }, erasure.problem),
    ],
  ]);
  const columns = [t("When"), t("Erased by"), t("Hash of the subject"), t("Runs"), t("Status")];
  const none = h("p", { class: "muted" }, t("Nothing has been erased."));
  return card(t("Past erasures"), rows.length ? table(columns, rows) : none);
}
