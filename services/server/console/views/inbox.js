// What waits for a person, oldest first. An answer leads on to the next.

/** @import { Page, Queue, Run, Story } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { action, address, empty, heading, queueCards, runLink, when } from "../parts/basics.js";
import { commandMany } from "../parts/bulk.js";
import { requestList } from "../parts/request.js";
import { cause, line } from "../words.js";

const PAGE = 100;

/** @param {Page} page */
export async function inbox({ root, query, signal, follow }) {
  const { run: opened, ...given } = Object.fromEntries(query);
  const filter = { waits_for: "person", ...given };
  const top = h("div");
  const causes = h("div");
  const list = h("div");
  const title = h("div");
  let wantsNext = true;
  let wantsFocus = false;
  /** @type {string | undefined} */
  let chosen = opened;
  const requests = requestList(() => {
    wantsNext = true;
    wantsFocus = true;
    refresh();
  });
  const detail = h("div", { class: "stack", tabindex: -1 }, title, requests.element);
  const layout = h("div", { class: "inbox", hidden: true }, list, detail);
  const clear = h("div");
  fill(root, top, causes, layout, clear);
  /** @type {Run[]} */
  let before = [];

  /** @param {string} runId */
  const choose = (runId) => {
    chosen = runId;
    wantsFocus = true;
    // Going back from the run's page then finds the same request, with its draft.
    history.replaceState(null, "", address(["inbox"], { ...given, run: runId }));
    refresh();
  };
  const refresh = await follow(async () => {
    const mayMoveOn = wantsNext;
    const [queues, page] = await Promise.all([get(["queues"]), get(["runs"], { ...filter, brief: true, limit: PAGE })]);
    /** @type {Run[]} */
    const runs = page.lines;
    if (mayMoveOn) wantsNext = false;
    // If someone else has answered it, no other run slides under the pointer.
    const isGone = !runs.some((it) => it.run_id === chosen);
    if (isGone && (mayMoveOn || !chosen || (!runs.length && !requests.isInUse()))) {
      const place = before.findIndex((it) => it.run_id === chosen);
      chosen = (runs[place] ?? runs[0])?.run_id;
    }
    before = runs;
    const runId = chosen;
    const run = runs.find((it) => it.run_id === runId);
    /** @type {Story?} */
    const story = runId ? await get(["runs", runId, "story"]) : null;
    if (signal.aborted || runId !== chosen) return;
    const total = page.next ? totalOf(queues, given) : runs.length;
    update(top, [runs.length, total], () => header(given, runs.length, total));
    update(causes, queues, () => queueCards(queues));
    const items = () => runs.map((it) => item(it, it === run, choose));
    update(list, [runs, runId], () => runs.length > 0 && h("div", { class: "card flush items" }, items()));
    const nothing = () => empty(t("Nothing waits here"), t("Escalations and approvals appear as they come."));
    update(clear, Boolean(story), () => !story && nothing());
    layout.hidden = !story;
    if (!story) return;
    const about = run ? run.excerpt : t("has moved on since you opened it.");
    update(title, [runId, about], () =>
      h("p", {}, runLink(story.run_id), h("span", { class: "text muted" }, ` ${about}`)),
    );
    requests.show(story);
    if (wantsFocus) detail.focus({ preventScroll: true });
    if (wantsFocus) title.scrollIntoView({ block: "nearest" });
    wantsFocus = false;
  });
}

/**
 * Counts the runs of a list that is longer than a page. It is null for a filter that the queues know nothing of.
 * @param {Queue[]} queues
 * @param {Record<string, string>} filter
 */
function totalOf(queues, { workflow, state, error, waits_for, ...others }) {
  const matching = queues.filter(
    (queue) =>
      queue.kinds.some((kind) => (kind === "signal") === (waits_for === "signal")) &&
      (workflow ?? queue.workflow) === queue.workflow &&
      (state ?? queue.state) === queue.state &&
      (!error || queue.errors.includes(error)),
  );
  const total = matching.reduce((sum, queue) => sum + queue.runs, 0);
  return Object.keys(others).length || total <= PAGE ? null : total;
}

/**
 * @param {Record<string, string>} filter
 * @param {number} shown
 * @param {number?} total
 */
function header(filter, shown, total) {
  const { workflow, state, error } = filter;
  const part = total
    ? t("The oldest {shown} of {total} runs", { shown, total })
    : t("The oldest {shown} runs", { shown });
  const size = total === shown ? t("{n} run|{n} runs", { n: shown }) : part;
  return heading(
    t("Inbox"),
    line(shown > 0 && size, [workflow, state].filter(Boolean).join(" › "), error) || null,
    error && shown > 1 && action(t("Retry all"), () => commandMany({ waits_for: "person", ...filter }, "retry")),
    Object.keys(filter).length > 0 && h("a", { class: "button", href: address(["inbox"]) }, t("Show all")),
  );
}

/**
 * @param {Run} run
 * @param {boolean} isChosen
 * @param {(runId: string) => void} choose
 */
function item({ run_id, waiting, excerpt, updated_at_ms }, isChosen, choose) {
  const request = waiting.find((it) => it.kind !== "signal") ?? waiting[0];
  return h(
    "button",
    { type: "button", "aria-current": String(isChosen), "data-key": run_id, onclick: () => choose(run_id) },
    h("strong", {}, request && cause(request)),
    h("small", { class: "excerpt" }, excerpt),
    h("small", { class: "excerpt" }, run_id, " · ", when(updated_at_ms)),
  );
}
