// What holds work back: pauses, queues and rate limits.

/** @import { Page } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { locale, t } from "../i18n.js";
import { poll } from "../live.js";
import { action, address, card, heading, pill, table, when } from "../parts/basics.js";
import { askWhatToPause, pauseOf, resumeButton } from "../parts/pause.js";
import { term } from "../words.js";

/** @import { Pause } from "../parts/pause.js" */
/** @typedef {{name: string, rate: string, agents: string[]}} RateLimit */
/** @typedef {{waits_for: string, agent: string?, workflow: string, priority: number, runs: number, oldest_started_at_ms: number}} Depth */
/** @typedef {{pauses: Pause[], limits: RateLimit[], queues: Depth[]}} Pace */

/** @param {Page} page */
export async function queues({ root, signal, follow }) {
  const content = h("div", { class: "stack" });
  const subtitle = t("Runs and calls that Belay holds back. What waits for a person is in the Inbox.");
  fill(root, heading(t("Queues"), subtitle, action(t("Pause something"), askWhatToPause)), content);
  const refresh = await follow(async () => {
    /** @type {Pace} */
    const pace = await get(["pace"]);
    update(content, pace, () => [pausesView(pace.pauses), queuesView(pace), limitsView(pace.limits)]);
  });
  poll(refresh, signal);
}

/** @type {(section: string, name: string) => HTMLElement} */
const link = (section, name) => h("a", { class: "id", href: address([section, name]) }, name);

/** @type {(columns: string[], rows: import("../dom.js").Child[][], ifNone: string) => HTMLElement} */
const tableOr = (columns, rows, ifNone) => (rows.length ? table(columns, rows) : h("p", { class: "muted" }, ifNone));

/** @param {Pause[]} pauses */
function pausesView(pauses) {
  const rows = pauses.map((pause) => [
    [link(`${pause.kind}s`, pause.name), " ", h("small", { class: "muted" }, term(pause.kind))],
    pause.by,
    when(pause.at_ms),
    pause.reason && h("span", { class: "text" }, pause.reason),
    resumeButton(pause),
  ]);
  return card(
    t("Pauses"),
    tableOr([t("Name"), t("Paused by"), t("Since"), t("Reason"), ""], rows, t("Nothing is paused.")),
  );
}

/** @param {Pace} pace */
function queuesView({ queues, pauses }) {
  /** @param {Depth} queue */
  const obstacle = ({ waits_for, agent, workflow }) => {
    if (waits_for === "key") return t("Earlier runs with the same key");
    const isPaused = agent ? pauseOf(pauses, "agent", agent) : pauseOf(pauses, "workflow", workflow);
    return [agent ? link("agents", agent) : t("Their start"), " ", isPaused && pill("waiting", t("Paused"))];
  };
  const rows = queues.map((queue) => [
    h("a", { class: "id", href: address(["runs"], { workflow: queue.workflow }) }, queue.workflow),
    h("strong", {}, queue.runs.toLocaleString(locale)),
    obstacle(queue),
    queue.priority,
    when(queue.oldest_started_at_ms),
  ]);
  const columns = [t("Workflow"), t("Runs"), t("Waiting for"), t("Priority"), t("Oldest")];
  return card(t("Queued runs"), tableOr(columns, rows, t("No run is queued.")));
}

/** @param {RateLimit[]} limits */
function limitsView(limits) {
  const rows = limits.map(({ name, rate, agents }) => [
    h("strong", {}, name),
    h("code", {}, rate),
    h(
      "span",
      { class: "row" },
      agents.map((agent) => link("agents", agent)),
    ),
  ]);
  return card(t("Rate limits"), tableOr([t("Name"), t("Rate"), t("Agents")], rows, t("No contract has a rate limit.")));
}
