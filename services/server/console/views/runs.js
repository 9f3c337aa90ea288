// The list of runs, newest first, under the counts of those that wait.

/** @import { Page, Run, Workflow } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { address, empty, field, heading, pill, queueCards, runLink, select, table, when } from "../parts/basics.js";
import { cause, duration, label } from "../words.js";

const PAGE = 50;
/** The most requests for one page. In each, the server searches for about half a second. */
const MAX_REQUESTS = 6;
const TYPING_MS = 250;
const STATUSES = ["running", "waiting", "succeeded", "failed", "cancelled"];

/** @param {Page} page */
export async function runs({ root, query, signal, follow }) {
  const queueBox = h("div");
  const list = h("div", { class: "stack" });
  const filters = filterBar(await get(["workflows"]), query);
  fill(
    root,
    heading("Runs", null, h("a", { class: "button primary", href: "#/submit" }, "Submit")),
    queueBox,
    filters,
    list,
  );

  let after = query.get("after");
  const chosen = () =>
    Object.fromEntries([...new FormData(filters)].map(([name, value]) => [name, String(value).trim()]));
  const refresh = await follow(async () => {
    const choice = chosen();
    const [queues, page] = await Promise.all([get(["queues"]), fetchPage(choice, after)]);
    const minute = Math.floor(Date.now() / 60_000);
    update(queueBox, [queues, minute], () => queueCards(queues));
    update(list, [page, choice, after, minute], () => [
      page.lines.length
        ? h("div", { class: "card flush" }, table(["Run", "Status", "State", "Started", "Took"], page.lines.map(row)))
        : nothing(choice, page.next),
      h(
        "div",
        { class: "row" },
        after && h("a", { class: "button", href: address(["runs"], choice) }, "Back to the newest"),
        page.next &&
          h("a", { class: "button", href: address(["runs"], { ...choice, after: page.next }) }, "Older runs"),
      ),
    ]);
  });

  let timer = 0;
  filters.onsubmit = (event) => event.preventDefault();
  filters.oninput = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => {
      if (signal.aborted) return;
      after = null;
      history.replaceState(null, "", address(["runs"], chosen()));
      refresh();
    }, TYPING_MS);
  };
}

/**
 * @param {Workflow[]} workflows
 * @param {URLSearchParams} query
 */
function filterBar(workflows, query) {
  /** @type {(name: string, any: string, options: [string, string][]) => HTMLElement} */
  const choice = (name, any, options) => select(name, [["", any], ...options], query.get(name));
  const text = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    h("input", { type: name === "search" ? "search" : "text", name, placeholder, value: query.get(name) });
  return h(
    "form",
    { class: "filters", role: "search" },
    field("Search", text("search", "Words of an id or an input")),
    field(
      "Workflow",
      choice(
        "workflow",
        "All",
        workflows.map(({ name }) => [name, name]),
      ),
    ),
    field(
      "Status",
      choice(
        "status",
        "Any",
        STATUSES.map((status) => [status, label(status)]),
      ),
    ),
    field(
      "Started",
      choice("hours", "Any time", [
        ["1", "Last hour"],
        ["24", "Last day"],
        ["168", "Last week"],
      ]),
    ),
    field("State", text("state", "Any")),
    field("Error", text("error", "Code or name")),
  );
}

/**
 * @param {Record<string, string>} choice
 * @param {string?} after
 */
async function fetchPage({ hours, ...choice }, after) {
  const since_ms = hours ? Date.now() - Number(hours) * 3_600_000 : null;
  /** @type {Run[]} */
  const lines = [];
  let next = after;
  for (let asked = 0; asked === 0 || (next && lines.length < PAGE && asked < MAX_REQUESTS); asked++) {
    const page = await get(["runs"], {
      ...choice,
      since_ms,
      after: next,
      order: "newest",
      brief: true,
      limit: PAGE - lines.length,
    });
    lines.push(...page.lines);
    next = page.next;
  }
  return { lines, next };
}

/** @param {Run} run */
function row(run) {
  const why = run.waiting.length ? cause(run.waiting[0]) : run.error && label(run.error.name);
  const isLive = ["running", "waiting"].includes(run.status);
  return [
    [runLink(run.run_id), h("small", { class: "excerpt" }, run.excerpt || run.tier)],
    pill(run.status),
    [run.state, why && h("small", { class: "excerpt" }, why)],
    when(run.started_at_ms),
    isLive
      ? h(
          "span",
          { class: "muted" },
          Date.now() - run.started_at_ms < 60_000 ? "…" : `${duration(Date.now() - run.started_at_ms)} so far`,
        )
      : duration(run.updated_at_ms - run.started_at_ms),
  ];
}

/**
 * @param {Record<string, string>} choice
 * @param {string?} next
 */
function nothing(choice, next) {
  if (next)
    return empty("None so far", "No recent run matches. Go on to older ones, or narrow the search with a filter.");
  if (Object.values(choice).some(Boolean)) {
    return empty(
      "No run matches",
      "Try fewer words, or a wider filter.",
      h("a", { class: "button", href: "#/runs" }, "Clear the filters"),
    );
  }
  const advice = "Submit one here, or start many with `belay run WORKFLOW FILE`. They appear as they start.";
  return empty("No runs yet", advice, h("a", { class: "button primary", href: "#/submit" }, "Submit the first"));
}
