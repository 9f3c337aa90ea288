// What waits for a person, oldest first. An answer leads on to the next.

/** @import { Page, Run, Story } from "../types.js" */

import { get, post } from "../api.js";
import { fill, h, update } from "../dom.js";
import { action, address, empty, heading, queueCards, runLink, toast, when } from "../parts/basics.js";
import { ask } from "../parts/form.js";
import { IN_DOUBT, requestList } from "../parts/request.js";
import { cause, count } from "../words.js";

const PAGE = 100;

/** @param {Page} page */
export async function inbox({ root, query, follow }) {
  const filter = { waits_for: "person", ...Object.fromEntries(query) };
  const top = h("div");
  const causes = h("div");
  const list = h("div");
  const title = h("div");
  let wantsFocus = false;
  const requests = requestList(() => {
    wantsFocus = true;
  });
  const detail = h("div", { class: "stack", tabindex: -1 }, title, requests.element);
  const layout = h("div", { class: "inbox", hidden: true }, list, detail);
  const clear = h("div");
  fill(root, top, causes, layout, clear);
  /** @type {string | undefined} */
  let chosen;

  /** @param {string} runId */
  const choose = (runId) => {
    chosen = runId;
    wantsFocus = true;
    refresh();
  };
  const refresh = await follow(async () => {
    const [queues, page] = await Promise.all([get(["queues"]), get(["runs"], { ...filter, brief: true, limit: PAGE })]);
    /** @type {Run[]} */
    const runs = page.lines;
    // If someone else has answered it, no other run slides under the pointer.
    if (!runs.some((it) => it.run_id === chosen) && (wantsFocus || !chosen || !runs.length)) chosen = runs[0]?.run_id;
    const runId = chosen;
    const run = runs.find((it) => it.run_id === chosen);
    /** @type {Story?} */
    const story = runId ? await get(["runs", runId, "story"]) : null;
    const minute = Math.floor(Date.now() / 60_000);
    update(top, runs, () => header(query, runs, Boolean(page.next)));
    update(causes, [queues, minute], () => queueCards(queues));
    update(list, [runs, chosen, minute], () =>
      h(
        "div",
        { class: "card flush items" },
        runs.map((it) => item(it, it === run, choose)),
      ),
    );
    update(
      clear,
      Boolean(story),
      () => !story && empty("Nothing waits here", "Escalations and approvals appear as they come."),
    );
    layout.hidden = !story;
    if (!story) return;
    const about = run ? run.excerpt : "has moved on since you opened it. Choose the next.";
    update(title, [runId, about], () =>
      h("p", {}, runLink(story.run_id), h("span", { class: "text muted" }, ` ${about}`)),
    );
    requests.show(story);
    if (wantsFocus) detail.focus();
    wantsFocus = false;
  });
}

/**
 * @param {URLSearchParams} query
 * @param {Run[]} runs
 * @param {boolean} hasMore
 */
function header(query, runs, hasMore) {
  const workflow = query.get("workflow");
  const state = query.get("state");
  const error = query.get("error");
  const shown = hasMore ? `The oldest ${runs.length} runs` : count(runs.length, "run");
  const subtitle = [runs.length > 0 && shown, workflow && `${workflow} › ${state}`, error].filter(Boolean).join(" · ");
  // A step in doubt needs a person to look at that very one.
  const failed = runs.flatMap(({ run_id, waiting }) =>
    waiting
      .filter((it) => error && it.error_name === error && it.error_code !== IN_DOUBT)
      .map((it) => [run_id, it.request_id]),
  );
  return heading(
    "Inbox",
    subtitle || null,
    failed.length > 1 && action(`Retry all ${failed.length}`, () => retryAll(failed)),
    query.size > 0 && h("a", { class: "button", href: address(["inbox"]) }, "Show all"),
  );
}

/** @param {string[][]} requests Each run's id, and its request's. */
function retryAll(requests) {
  const send = async () => {
    const sent = requests.map(([runId, request]) => post(["runs", runId, "resolve"], { request, answer: "retry" }));
    const refusals = (await Promise.allSettled(sent)).filter((outcome) => outcome.status === "rejected");
    if (refusals.length)
      throw new Error(`${refusals.length} of ${sent.length} were refused. The first: ${refusals[0].reason.message}`);
    toast(`Retrying ${count(sent.length, "step")}`);
  };
  ask(`Retry ${count(requests.length, "step")}?`, "Each starts over. Those that fail again come back here.", {
    verb: "Retry them",
    send,
  });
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
    h("strong", {}, cause(request)),
    h("small", { class: "excerpt" }, excerpt),
    h("small", { class: "excerpt" }, run_id, " · ", when(updated_at_ms)),
  );
}
