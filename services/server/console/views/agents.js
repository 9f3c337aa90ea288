// The project's agents with their health, and one contract in full.

/** @import { Pause } from "../parts/pause.js" */
/** @import { Failure, Json, Page } from "../types.js" */

import { get, Refusal } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { poll } from "../live.js";
import { address, card, empty, facts, failure, heading, pill, prose, runLink, table, when } from "../parts/basics.js";
import { pauseControls, pauseOf } from "../parts/pause.js";
import { schemaView } from "../parts/schema.js";
import { duration, term } from "../words.js";

/**
 * @typedef {object} Agent
 * @property {Json} contract
 * @property {string} runner
 * @property {{ready_processes: number, calls_in_flight: number, tasks_waiting: number, fails_to_start: boolean}?} pool
 * @property {{attempts: number, failures: number, median_ms: number?, last_at_ms: number?,
 *   last_failure: {run_id: string, at_ms: number, error: Failure}?}} recent
 */

/** @param {Page} page */
export async function agents({ root, path: [name], signal, follow }) {
  const top = h("div", { class: "stack" });
  const contract = h("div", { class: "stack" });
  fill(root, top, contract);
  const refresh = await follow(async () => {
    /** @type {[Agent[], {pauses: Pause[]}]} */
    const [all, { pauses }] = await Promise.all([get(["agents"]), get(["pace"])]);
    if (!name) return update(top, [all, pauses], () => list(all, pauses));
    const agent = all.find((it) => it.contract.name === name);
    if (!agent) throw new Refusal(404, t("The project has no agent called {name}.", { name }));
    update(top, [agent, pauses], () => healthView(agent, pauses));
    update(contract, agent.contract, () => contractView(agent));
  });
  poll(refresh, signal);
}

/** @param {Agent} agent */
function health({ pool, recent, runner }) {
  if (runner === "remote" && pool?.ready_processes === 0) return pill("waiting", t("No worker on this node"));
  if (pool?.fails_to_start) return pill("failed", t("Does not start"));
  if (recent.attempts === 0) return pill("cancelled", t("No recent calls"));
  if (recent.failures === 0) return pill("succeeded", t("Healthy"));
  const isLatest = recent.last_failure?.at_ms === recent.last_at_ms;
  return isLatest ? pill("waiting", t("Last call gave an error")) : pill("running", t("Recovered"));
}

/** @param {Agent} agent */
const poolText = ({ pool, runner }) =>
  pool && runner !== "outside"
    ? t("{ready} ready, {busy} in flight, {queued} queued", {
        ready: pool.ready_processes,
        busy: pool.calls_in_flight,
        queued: pool.tasks_waiting,
      })
    : t("Served elsewhere");

/** @param {Agent} agent */
const callsText = ({ recent }) =>
  recent.attempts
    ? t("{calls}, with {n} error|{calls}, with {n} errors", { calls: recent.attempts, n: recent.failures })
    : null;

/**
 * @param {Agent[]} all
 * @param {Pause[]} pauses
 */
function list(all, pauses) {
  const rows = all.map((agent) => {
    const { name, description } = agent.contract;
    const link = h("a", { class: "id", href: address(["agents", name]), "data-key": name }, name);
    const median = agent.recent.median_ms;
    return [
      [link, h("small", { class: "excerpt" }, description && prose(description))],
      pauseOf(pauses, "agent", name) ? pill("waiting", t("Paused")) : health(agent),
      callsText(agent),
      median != null && duration(median),
      poolText(agent),
    ];
  });
  return [
    heading(t("Agents"), t("Calls are those of the newest 200 runs. Processes are those on this node.")),
    rows.length
      ? h(
          "div",
          { class: "card flush" },
          table([t("Agent"), t("Health"), t("Calls"), t("Median"), t("Processes")], rows),
        )
      : empty(t("No agents"), t("Add a contract to the project's contracts/ folder.")),
  ];
}

/**
 * @param {Agent} agent
 * @param {Pause[]} pauses
 */
function healthView(agent, pauses) {
  const { contract, recent } = agent;
  const last = recent.last_failure;
  const pause = pauseControls(pauses, "agent", contract.name);
  return [
    heading([contract.name, " ", health(agent)], contract.description && prose(contract.description), pause.button),
    pause.notice,
    facts([
      [t("Recent calls"), callsText(agent)],
      [t("Median"), recent.median_ms != null && duration(recent.median_ms)],
      [t("Processes on this node"), poolText(agent)],
    ]),
    last && card(t("The latest error"), failure(last.error), h("p", {}, runLink(last.run_id), " · ", when(last.at_ms))),
  ];
}

/** @param {Json} approval It is the word `required`, or a condition and the groups to ask. */
function approvalView({ when: condition, ask = [] }) {
  const turns = ask.map(
    (/** @type {Json} */ it) => `${it.group ?? t("Any operator")}${it.within ? ` (${it.within})` : ""}`,
  );
  return [condition ? h("code", {}, condition) : t("Every call"), " · ", turns.join(" → ") || t("Any operator")];
}

/** @param {Agent} agent */
function contractView({ contract, runner }) {
  const codes = (contract.error_codes ?? []).map((/** @type {Json} */ it) => [
    `${it.code} ${it.name}`,
    it.transient ? t("Yes") : t("No"),
    it.suggested_action ?? it.description,
  ]);
  return [
    card(
      t("Contract"),
      facts([
        [t("Version"), contract.version],
        [t("Runs as"), term(runner)],
        [t("Effect"), term(contract.effect ?? "repeatable")],
        [t("Undone by"), contract.compensate],
        [t("Approval"), contract.approval && approvalView(contract.approval)],
        [t("Timeout"), contract.timeout],
        [t("Retries"), contract.max_retries],
        [t("Falls back to"), contract.fallback?.join(", ")],
        [t("Stale output for"), contract.stale_ok],
        [t("Rate"), contract.rate_limit?.rate ?? contract.rate_limit],
        [t("Memory"), contract.resources?.memory],
      ]),
    ),
    h(
      "div",
      { class: "columns" },
      card(t("Input"), schemaView(contract.input_schema)),
      card(t("Output"), schemaView(contract.output_schema)),
    ),
    codes.length > 0 && card(t("Errors"), table([t("Code"), t("Retried"), t("What to do")], codes)),
  ];
}
