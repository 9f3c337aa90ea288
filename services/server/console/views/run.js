// One run: what it waits for, its steps, its values and its events.

/** @import { Drawing, Forecast, Page, RunEvent, Story } from "../types.js" */

import { get, Refusal } from "../api.js";
import { applications } from "../applications.js";
import { fill, fold, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { oneAtATime } from "../live.js";
import { address, card, empty, facts, failure, heading, pill, runLink, since, toastError } from "../parts/basics.js";
import { commandButtons, hasEnded } from "../parts/commands.js";
import { effectsView, isUnwound } from "../parts/effects.js";
import { graphView } from "../parts/graph.js";
import { holdView } from "../parts/hold.js";
import { labelLinks } from "../parts/labels.js";
import { gist, playback } from "../parts/playback.js";
import { requestList } from "../parts/request.js";
import { timeline } from "../parts/timeline.js";
import { titled, valueView } from "../parts/value.js";
import { writing } from "../parts/writing.js";
import { clock, duration, spending, term } from "../words.js";

/** @param {unknown} error */
function nullIfMissing(error) {
  if (error instanceof Refusal && error.status === 404) return null;
  throw error;
}

/** @param {Page} page */
export async function run({ root, path: [runId], query, signal, follow }) {
  /** @type {Drawing?} */
  const drawing = await get(["runs", runId, "graph"]).catch(nullIfMissing);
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
        showTab(story).catch(toastError);
      };
      return h(
        "button",
        { type: "button", "aria-current": String(name === tab), "data-key": name, onclick },
        term(name),
      );
    };
    update(tabBar, [tab, story.last_seq], () =>
      h("nav", { class: "tabs", "aria-label": t("Views of the run") }, tabs.map(tabButton)),
    );
    const element = tab === "steps" ? steps.element : tab === "events" ? events.element : other;
    if (panel.firstChild !== element) fill(panel, element);
    if (tab === "steps") steps.show(story);
    else if (tab === "events") await events.load();
    else
      update(other, [tab, story.last_seq], () =>
        h("div", { "data-key": tab }, (added.find((it) => it.name === tab)?.view ?? values)(story)),
      );
  };

  await follow(async () => {
    /** @type {Story?} */
    const story = await get(["runs", runId, "story"]).catch(nullIfMissing);
    if (!story) {
      const { status, error } = await get(["runs", runId]);
      const advice = t("The retention policy has removed this run's history.");
      return fill(
        root,
        heading([runId, " ", pill(status)], null),
        error && failure(error),
        empty(t("Only a summary is kept"), advice),
      );
    }
    if (story.status === "queued") story.queued_for = (await get(["runs", runId])).queued_for;
    const effects = isUnwound(story.ending_as ?? story.status) ? await get(["runs", runId, "effects"]) : null;
    update(top, [story.last_seq, story.queued_for, story.superseded_by], () => header(story, effects));
    requests.show(story);
    texts.show(story);
    await showTab(story);
  }, runId);
}

/**
 * @param {Story} story
 * @param {Forecast?} effects
 */
function header(story, effects) {
  const ending = story.ending_as === "cancelled" ? t("Being cancelled") : t("Failing");
  const status = [pill(story.status), isUnwound(story.ending_as) && pill("failed", ending)];
  return [
    heading([h("span", { class: "id" }, story.run_id), " ", ...status], null, commandButtons(story)),
    facts([
      [t("Workflow"), h("a", { href: address(["workflows", story.workflow]) }, story.workflow)],
      [t("State"), story.state],
      [t("Started"), clock(story.started_at_ms)],
      hasEnded(story)
        ? [t("Took"), duration(story.updated_at_ms - story.started_at_ms)]
        : [t("So far"), since(story.started_at_ms)],
      story.forked_from
        ? [story.supersedes ? t("Redo of") : t("Fork of"), runLink(story.forked_from)]
        : [t("Source"), story.source],
      [t("Redone as"), story.superseded_by && runLink(story.superseded_by)],
      [t("Labels"), labelLinks(story.labels)],
      [t("Models"), story.usage && spending(story.usage)],
      [t("Trace"), story.trace_id && h("code", {}, story.trace_id)],
    ]),
    story.error && failure(story.error),
    holdView(story),
    effects && effectsView(effects, hasEnded(story)),
  ];
}

/** @param {Story} story */
const values = (story) =>
  h("div", { class: "card columns" }, titled(t("Input"), story, "input"), titled(t("Output"), story, "output"));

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
    update(rows, [story.event.seq, !seq], () => timeline(story, !seq));
  });
  const draw = () => redraw().catch(toastError);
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
  const more = h("button", { type: "button", hidden: true }, t("Later events"));
  let after = 0;
  const loadPage = oneAtATime(async () => {
    const page = await get(["runs", runId, "events"], { after });
    for (const event of /** @type {RunEvent[]} */ (page.lines)) {
      const { run_id: _, seq, at_ms, type, ...fields } = event;
      const summary = [
        h("code", {}, seq),
        h("strong", {}, term(type)),
        h("span", {}, gist(event)),
        h("small", {}, clock(at_ms)),
      ];
      list.append(fold({}, summary, () => valueView(fields)));
      after = seq;
    }
    more.hidden = !page.next;
  });
  more.onclick = () => loadPage().catch(toastError);
  return {
    element: card(t("History"), list, h("div", {}, more)),
    load: async () => (more.hidden ? loadPage() : undefined),
  };
}
