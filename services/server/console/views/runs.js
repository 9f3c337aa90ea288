// The list of runs, newest first, under the counts of those that wait.

/** @import { Page, Run, Workflow } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { rich, t } from "../i18n.js";
import {
  action,
  address,
  empty,
  field,
  heading,
  pill,
  queueCards,
  runLink,
  select,
  since,
  table,
  when,
} from "../parts/basics.js";
import { commandMany } from "../parts/bulk.js";
import { hasEnded } from "../parts/commands.js";
import { queueCause } from "../parts/hold.js";
import { isSelector, labelLinks } from "../parts/labels.js";
import { cause, duration, term } from "../words.js";

const PAGE = 50;
/** The most requests for one page. In each, the server searches for about half a second. */
const MAX_REQUESTS = 6;
const TYPING_MS = 250;
const STATUSES = ["queued", "running", "waiting", "succeeded", "failed", "cancelled"];

/** @param {Page} page */
export async function runs({ root, query, signal, follow }) {
  const queueBox = h("div");
  const list = h("div", { class: "stack results" });
  const searching = h("p", { class: "muted", role: "status" });
  const filters = filterBar(await get(["workflows"]), query);
  const redo = h("a", { class: "button", href: "#/redo" }, t("Redo"));
  const many = action(t("Act on these runs"), () => commandMany(filterOf(chosen())));
  fill(
    root,
    heading(t("Runs"), null, many, redo, h("a", { class: "button primary", href: "#/submit" }, t("Submit"))),
    queueBox,
    filters,
    h("div", { class: "searched" }, searching, list),
  );

  let after = query.get("after");
  const chosen = () =>
    Object.fromEntries([...new FormData(filters)].map(([name, value]) => [name, String(value).trim()]));
  /** @param {boolean} isBusy The rows are then those of an earlier search, and cannot be used. */
  const setBusy = (isBusy) => {
    Object.assign(list, { ariaBusy: isBusy ? "true" : null, inert: isBusy });
    searching.textContent = isBusy ? t("Searching…") : "";
  };
  const read = async () => {
    const choice = chosen();
    const isValid = !choice.label || isSelector(choice.label);
    many.hidden = !isValid || !Object.values(choice).some(Boolean);
    if (!isValid) {
      setBusy(false);
      return update(list, choice, () =>
        empty(t("That is not a label yet"), t("Write it as `site=oslo`, with commas between several.")),
      );
    }
    const isWanted = () => !signal.aborted && JSON.stringify(chosen()) === JSON.stringify(choice);
    const page = await fetchPage(choice, after, isWanted);
    const queues = page.isPartial ? [] : await get(["queues"]);
    update(queueBox, queues, () => queueCards(queues));
    if (!isWanted()) return;
    setBusy(false);
    update(list, [page, choice, after], () => [
      page.isPartial &&
        h("p", { class: "card", role: "alert" }, t("Some runs are missing, since no node answers for them now.")),
      page.lines.length
        ? h(
            "div",
            { class: "card flush" },
            table(
              [t("Run"), t("Status"), t("State"), t("Started"), t("Took")],
              page.lines.map((run) => row(run, choice)),
            ),
          )
        : nothing(choice, page.next),
      h(
        "div",
        { class: "row" },
        after && h("a", { class: "button", href: address(["runs"], choice) }, t("Back to the newest")),
        page.next &&
          h("a", { class: "button", href: address(["runs"], { ...choice, after: page.next }) }, t("Older runs")),
      ),
    ]);
  };

  let timer = 0;
  filters.onsubmit = (event) => event.preventDefault();
  filters.oninput = () => {
    clearTimeout(timer);
    after = null;
    setBusy(true);
    timer = window.setTimeout(() => {
      if (signal.aborted) return;
      history.replaceState(null, "", address(["runs"], chosen()));
      following.then((refresh) => refresh());
    }, TYPING_MS);
  };
  setBusy(true);
  const following = follow(read);
  await following;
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
    field(t("Search"), text("search", t("Words of an id or an input"))),
    field(
      t("Workflow"),
      choice(
        "workflow",
        t("All"),
        workflows.map(({ name }) => [name, name]),
      ),
    ),
    field(
      t("Status"),
      choice(
        "status",
        t("Any"),
        STATUSES.map((status) => [status, term(status)]),
      ),
    ),
    field(
      t("Started"),
      choice("hours", t("Any time"), [
        ["1", t("Last hour")],
        ["24", t("Last day")],
        ["168", t("Last week")],
      ]),
    ),
    field(t("State"), text("state", t("Any"))),
    field(t("Error"), text("error", t("Code or name"))),
    field(t("Labels"), text("label", t("name=value"))),
  );
}

/** @param {Record<string, string>} choice */
const filterOf = ({ hours, ...choice }) => ({
  ...choice,
  since_ms: hours ? Date.now() - Number(hours) * 3_600_000 : null,
});

/**
 * @param {Record<string, string>} choice
 * @param {string?} after
 * @param {() => boolean} isWanted
 */
async function fetchPage(choice, after, isWanted) {
  const filter = filterOf(choice);
  /** @type {Run[]} */
  const lines = [];
  let next = after;
  let isPartial = false;
  for (let asked = 0; asked === 0 || (next && lines.length < PAGE && asked < MAX_REQUESTS && isWanted()); asked++) {
    const page = await get(["runs"], {
      ...filter,
      after: next,
      order: "newest",
      brief: true,
      partial: true,
      limit: PAGE - lines.length,
    });
    lines.push(...page.lines);
    next = page.next;
    isPartial ||= Boolean(page.missing_partitions);
  }
  return { lines, next, isPartial };
}

/**
 * @param {Run} run
 * @param {Record<string, string>} choice
 */
function row(run, choice) {
  const why = run.waiting.length ? cause(run.waiting[0]) : run.error ? term(run.error.name) : queueCause(run);
  return [
    [
      runLink(run.run_id),
      h("small", { class: "excerpt" }, run.excerpt || (run.tier && term(run.tier))),
      labelLinks(run.labels, choice),
    ],
    [
      pill(run.status),
      run.superseded_by && h("small", { class: "excerpt" }, t("Redone as"), " ", runLink(run.superseded_by)),
    ],
    [run.state, why && h("small", { class: "excerpt" }, why)],
    when(run.started_at_ms),
    hasEnded(run)
      ? duration(run.updated_at_ms - run.started_at_ms)
      : h("span", { class: "muted" }, rich("{time} so far", { time: since(run.started_at_ms) })),
  ];
}

/**
 * @param {Record<string, string>} choice
 * @param {string?} next
 */
function nothing(choice, next) {
  if (next)
    return empty(
      t("None so far"),
      t("No recent run matches. Go on to older ones, or narrow the search with a filter."),
    );
  if (Object.values(choice).some(Boolean)) {
    return empty(
      t("No run matches"),
      t("Try fewer words, or a wider filter."),
      h("a", { class: "button", href: "#/runs" }, t("Clear the filters")),
    );
  }
  const advice = t("Submit one here, or start many with `belay run WORKFLOW FILE`. They appear as they start.");
  return empty(t("No runs yet"), advice, h("a", { class: "button primary", href: "#/submit" }, t("Submit the first")));
}
