// One run: what it waits for, its steps, its values and its events.

/** @import { Drawing, Page, RemainingEffect, RunEvent, Story } from "../types.js" */

import { get, Refusal } from "../api.js";
import { applications } from "../applications.js";
import { fill, fold, h, update } from "../dom.js";
import { oneAtATime } from "../live.js";
import { address, card, empty, facts, failure, heading, pill, runLink, toast } from "../parts/basics.js";
import { commandButtons, hasEnded } from "../parts/commands.js";
import { graphView } from "../parts/graph.js";
import { notUndone } from "../parts/outcome.js";
import { gist, playback } from "../parts/playback.js";
import { requestList } from "../parts/request.js";
import { timeline } from "../parts/timeline.js";
import { titled, valueView } from "../parts/value.js";
import { writing } from "../parts/writing.js";
import { clock, duration, label, spending, term } from "../words.js";

/** @param {Page} page */
export async function run({ root, path: [runId], query, signal, follow }) {
  /** @type {Drawing?} */
  const drawing = await get(["runs", runId, "graph"]).catch(() => null);
  const top = h("div", { class: "stack" });
  const tabBar = h("div");
  const panel = h("div");
  const requests = requestList();
  const steps = stepsPanel(runId, drawing, signal);
  const other = h("div");
  const events = eventsPanel(runId);
  const texts = writing(runId, signal);
  fill(root, top, requests.element, texts.element, tabBar, panel);
  let chosen = query.get("tab");

  /** @param {Story} story */
  const showTab = async (story) => {
    const added = applications.flatMap((it) => it.runTabs ?? []).filter((it) => it.fits(story.output));
    const tabs = [...added.map((it) => it.name), "steps", "values", "events"];
    const tab = tabs.find((name) => name === chosen) ?? tabs[0];
    const tabButton = (/** @type {string} */ name) => {
      const onclick = () => {
        chosen = name;
        history.replaceState(null, "", address(["run", runId], { tab: name }));
        showTab(story).catch((error) => toast(error.message));
      };
      return h(
        "button",
        { type: "button", "aria-current": String(name === tab), "data-key": name, onclick },
        term(name),
      );
    };
    update(tabBar, [tab, story.last_seq], () =>
      h("nav", { class: "tabs", "aria-label": "Views of the run" }, tabs.map(tabButton)),
    );
    const element = tab === "steps" ? steps.element : tab === "events" ? events.element : other;
    if (panel.firstChild !== element) fill(panel, element);
    if (tab === "steps") steps.show(story);
    else if (tab === "events") await events.load();
    else update(other, [tab, story.last_seq], () => (added.find((it) => it.name === tab)?.view ?? values)(story));
  };

  await follow(async () => {
    /** @type {Story?} */
    const story = await get(["runs", runId, "story"]).catch((error) => {
      if (error instanceof Refusal && error.status === 404) return null;
      throw error;
    });
    if (!story) {
      const { status, error } = await get(["runs", runId]);
      const advice = "The retention policy has removed this run's history.";
      return fill(
        root,
        heading([runId, " ", pill(status)], null),
        error && failure(error),
        empty("Only a summary is kept", advice),
      );
    }
    const wasUnwound = ["failed", "cancelled"].includes(story.status);
    const effects = wasUnwound ? await get(["runs", runId, "not-undone"]) : [];
    update(top, story.last_seq, () => header(story, effects));
    requests.show(story);
    texts.show(story);
    await showTab(story);
  }, runId);
}

/**
 * @param {Story} story
 * @param {RemainingEffect[]} effects
 */
function header(story, effects) {
  return [
    heading([h("span", { class: "id" }, story.run_id), " ", pill(story.status)], null, commandButtons(story)),
    facts([
      ["Workflow", h("a", { href: address(["workflows", story.workflow]) }, story.workflow)],
      ["State", story.state],
      ["Started", clock(story.started_at_ms)],
      ["Took", hasEnded(story) && duration(story.updated_at_ms - story.started_at_ms)],
      story.forked_from ? ["Fork of", runLink(story.forked_from)] : ["Source", story.source],
      ["Models", story.usage && spending(story.usage)],
      ["Trace", story.trace_id && h("code", {}, story.trace_id)],
    ]),
    story.error && failure(story.error),
    notUndone(effects),
  ];
}

/** @param {Story} story */
const values = (story) =>
  h("div", { class: "card columns" }, titled("Input", story, "input"), titled("Output", story, "output"));

/**
 * @param {string} runId
 * @param {Drawing?} drawing
 * @param {AbortSignal} signal
 */
function stepsPanel(runId, drawing, signal) {
  const graph = h("div");
  const rows = h("div");
  /** @type {Story} */
  let present;
  /** @type {number?} */
  let at = null;

  /** @param {string} state */
  const unfold = (state) => {
    const row = [...rows.querySelectorAll("details")].findLast((it) => it.dataset.state === state);
    row?.toggleAttribute("open", true);
    row?.querySelector("summary")?.focus();
  };
  const redraw = oneAtATime(async () => {
    const seq = at;
    /** @type {Story} */
    const story = seq ? await get(["runs", runId, "story"], { at: seq }) : present;
    slider.show(story, present.last_seq, at === null);
    update(graph, story.event.seq, () => drawing && graphView(drawing, story, unfold));
    update(rows, story.event.seq, () => timeline(story, !seq));
  });
  const draw = () => redraw().catch((error) => toast(error.message));
  const slider = playback((seq) => {
    at = seq;
    return draw();
  }, signal);
  const show = (/** @type {Story} */ story) => {
    present = story;
    draw();
  };
  return {
    element: h("div", { class: "card flush" }, slider.element, h("div", { class: "steps" }, graph, rows)),
    show,
  };
}

/** @param {string} runId */
function eventsPanel(runId) {
  const list = h("div", { class: "events" });
  const more = h("button", { type: "button", hidden: true }, "Later events");
  let after = 0;
  const loadPage = oneAtATime(async () => {
    const page = await get(["runs", runId, "events"], { after });
    for (const event of /** @type {RunEvent[]} */ (page.lines)) {
      const { run_id: _, seq, at_ms, type, ...fields } = event;
      const summary = [
        h("code", {}, seq),
        h("strong", {}, label(type)),
        h("span", {}, gist(event)),
        h("small", {}, clock(at_ms)),
      ];
      list.append(fold({}, summary, () => valueView(fields)));
      after = seq;
    }
    more.hidden = !page.next;
  });
  more.onclick = () => loadPage().catch((error) => toast(error.message));
  return {
    element: card("History", list, h("div", {}, more)),
    load: async () => (more.hidden ? loadPage() : undefined),
  };
}
