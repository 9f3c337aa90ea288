// The tickets to work through, the most urgent first. A review leads on to the next.

/** @import { Page, Story } from "../types.js" */
/** @import { Ticket } from "./types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { address, empty, heading, runLink } from "../parts/basics.js";
import { requestList } from "../parts/request.js";
import { csvButton, plantTime, statePills, switcher } from "./parts.js";
import { isReport, reportView } from "./report.js";

const PAGE = 50;

/** @param {Page} page */
export async function queuePage({ root, query, follow }) {
  const show = query.get("show") ?? "open";
  const asset = query.get("asset");
  const skip = Number(query.get("skip")) || 0;
  const top = h("div", { class: "stack" });
  const list = h("div");
  const title = h("div");
  const report = h("div");
  const clear = h("div");
  let chosen = query.get("run");
  let wantsFocus = false;
  let unread = Infinity;
  /** @type {string?} */
  let finished = null;
  const requests = requestList();
  const detail = h("div", { class: "stack", tabindex: -1 }, title, requests.element, report);
  const layout = h("div", { class: "workbench", hidden: true }, list, detail);
  fill(root, top, layout, clear);

  /** @param {string} runId */
  const choose = (runId) => {
    chosen = runId;
    wantsFocus = true;
    refresh();
  };
  const moveOn = () => {
    finished = chosen;
    refresh();
  };
  const refresh = await follow(async () => {
    const reviewed = finished;
    const page = await get(["maintenance", "tickets"], { show, asset, skip, limit: PAGE });
    /** @type {Ticket[]} */
    const tickets = page.lines;
    // Each request reads more of the archive, and no run's change announces that.
    if (page.unread > 0 && page.unread < unread) setTimeout(() => root.isConnected && refresh());
    unread = page.unread;
    const find = () => tickets.find((it) => [it, ...it.duplicates].some(({ run_id }) => run_id === chosen));
    // Only this person's own review moves on, so that no other ticket slides under the pointer.
    if (!chosen || (chosen === reviewed && !find())) {
      wantsFocus = Boolean(chosen);
      chosen = tickets[0]?.run_id ?? null;
    }
    if (finished === reviewed) finished = null;
    const runId = chosen;
    const ticket = find();
    /** @type {Story?} */
    const story = runId ? await get(["runs", runId, "story"]) : null;

    update(top, [page.counts, page.archived, page.unread], () => header(page, show, asset));
    update(list, [tickets, runId, page.counts], () => [
      tickets.length > 0 &&
        h(
          "div",
          { class: "card flush items" },
          tickets.map((it) => item(it, it === ticket, choose)),
        ),
      pager(query, skip, page.counts[show] ?? page.counts.open + page.counts.done),
    ]);
    update(
      clear,
      Boolean(story),
      () =>
        !story &&
        empty(
          t("No tickets here"),
          t("Tickets appear as their reports are written, as by `belay run maintenance tickets.csv`."),
        ),
    );
    layout.hidden = !story;
    if (!story) return;
    update(title, [runId, ticket], () => [
      h("p", {}, runLink(story.run_id)),
      ticket && sameFault(ticket, story.run_id, choose),
    ]);
    requests.show(story);
    const hasReport = isReport(story.output);
    const busy = story.status === "running" && h("p", { class: "muted" }, t("Its report is being written."));
    update(report, [runId, story.status], () => (hasReport ? reportView(story, moveOn) : busy));
    if (wantsFocus) detail.focus();
    wantsFocus = false;
  });
}

/**
 * @param {{counts: Record<string, number>, archived: number, unread: number}} page
 * @param {string} show
 * @param {string?} asset
 */
function header({ counts, archived, unread }, show, asset) {
  const shelves = {
    open: t("To do ({n})", { n: counts.open }),
    review: t("For review ({n})", { n: counts.review }),
    done: t("Done ({n})", { n: counts.done }),
  };
  const choices = Object.entries(shelves).map(([name, text]) => ({
    text,
    href: address(["tickets"], { show: name, asset }),
    isChosen: name === show,
  }));
  const about = [
    asset,
    unread > 0 && t("Not yet read from the archive: {n}", { n: unread }),
    show === "done" &&
      archived > 0 &&
      t("{n} archived ticket is left out|{n} archived tickets are left out", { n: archived }),
  ];
  return heading(
    t("Tickets"),
    about.filter(Boolean).join(" · ") || null,
    switcher(t("Parts of the queue"), choices),
    asset && h("a", { class: "button", href: address(["tickets"], { show }) }, t("All assets")),
    csvButton("tickets.csv", { show, asset }),
  );
}

/**
 * @param {Ticket} ticket
 * @param {boolean} isChosen
 * @param {(runId: string) => void} choose
 */
function item(ticket, isChosen, choose) {
  const { run_id, id, text, device_id, reported_at, duplicates } = ticket;
  // A duplicate may be the reason for this ticket's place in the queue.
  const pills = [ticket, ...duplicates].flatMap(statePills).filter((it) => it !== false);
  const distinct = new Map(pills.map((it) => [it.textContent, it]));
  const folded = duplicates.length > 0 && h("small", {}, t("+{n} duplicate|+{n} duplicates", { n: duplicates.length }));
  return h(
    "button",
    { type: "button", "aria-current": String(isChosen), "data-key": run_id, onclick: () => choose(run_id) },
    h("span", { class: "row" }, [...distinct.values()], folded),
    h("strong", { class: "excerpt" }, text),
    h("small", { class: "excerpt" }, [device_id, plantTime(reported_at), id].filter(Boolean).join(" · ")),
  );
}

/**
 * @param {Ticket} ticket
 * @param {string} chosen
 * @param {(runId: string) => void} choose
 */
function sameFault(ticket, chosen, choose) {
  const others = [ticket, ...ticket.duplicates].filter((it) => it.run_id !== chosen);
  const line = (/** @type {Ticket} */ it) =>
    h(
      "li",
      {},
      h("button", { type: "button", class: "link", onclick: () => choose(it.run_id) }, it.id),
      h("span", { class: "text" }, ` ${it.text}`),
    );
  const title = ticket.run_id === chosen ? t("Its duplicates leave the queue with it") : t("The same fault");
  return (
    others.length > 0 &&
    h(
      "div",
      { class: "notice running same-fault" },
      h("div", {}, h("strong", {}, title), h("ul", {}, others.map(line))),
    )
  );
}

/**
 * @param {URLSearchParams} query
 * @param {number} skip
 * @param {number} total
 */
function pager(query, skip, total) {
  const link = (/** @type {string} */ text, /** @type {number} */ to) =>
    h(
      "a",
      { class: "button", href: address(["tickets"], { ...Object.fromEntries(query), run: null, skip: to || null }) },
      text,
    );
  const hasMore = skip + PAGE < total;
  return (
    (skip > 0 || hasMore) &&
    h(
      "p",
      { class: "row pager" },
      skip > 0 && link(t("Previous page"), Math.max(skip - PAGE, 0)),
      hasMore && link(t("Next page"), skip + PAGE),
    )
  );
}
