// The project's agents with their health, and one contract in full.

/** @import { Failure, Json, Page } from "../types.js" */

import { get, Refusal } from "../api.js";
import { fill, h, update } from "../dom.js";
import { address, card, empty, facts, failure, heading, pill, runLink, table, when } from "../parts/basics.js";
import { schemaView } from "../parts/schema.js";
import { count, duration } from "../words.js";

/**
 * @typedef {object} Agent
 * @property {Json} contract
 * @property {string} runner
 * @property {{ready_processes: number, calls_in_flight: number, tasks_waiting: number, fails_to_start: boolean}?} pool
 * @property {{attempts: number, failures: number, median_ms: number?, last_at_ms: number?,
 *   last_failure: {run_id: string, at_ms: number, error: Failure}?}} recent
 */

/** @param {Page} page */
export async function agents({ root, path: [name], follow }) {
  const top = h("div", { class: "stack" });
  const contract = h("div", { class: "stack" });
  fill(root, top, contract);
  await follow(async () => {
    /** @type {Agent[]} */
    const all = await get(["agents"]);
    if (!name) return update(top, all, () => list(all));
    const agent = all.find((it) => it.contract.name === name);
    if (!agent) throw new Refusal(404, `The project has no agent called ${name}.`);
    update(top, agent, () => healthView(agent));
    update(contract, agent.contract, () => contractView(agent));
  });
}

/** @param {Agent} agent */
function health({ pool, recent }) {
  if (pool?.fails_to_start) return pill("failed", "Does not start");
  if (recent.attempts === 0) return pill("cancelled", "No recent calls");
  if (recent.failures === 0) return pill("succeeded", "Healthy");
  const isLatest = recent.last_failure?.at_ms === recent.last_at_ms;
  return isLatest ? pill("waiting", "Last call gave an error") : pill("running", "Recovered");
}

/** @param {Agent} agent */
const poolText = ({ pool, runner }) =>
  pool && runner !== "outside"
    ? `${pool.ready_processes} ready, ${pool.calls_in_flight} in flight, ${pool.tasks_waiting} queued`
    : "Served elsewhere";

/** @param {Agent} agent */
const callsText = ({ recent }) =>
  recent.attempts ? `${recent.attempts}, with ${count(recent.failures, "error")}` : null;

/** @param {Agent[]} all */
function list(all) {
  const rows = all.map((agent) => {
    const { name, description } = agent.contract;
    const link = h("a", { class: "id", href: address(["agents", name]), "data-key": name }, name);
    const median = agent.recent.median_ms;
    return [
      [link, h("small", { class: "excerpt" }, description)],
      health(agent),
      callsText(agent),
      median != null && duration(median),
      poolText(agent),
    ];
  });
  return [
    heading("Agents", "Calls are those of the newest 200 runs. Processes are those on this node."),
    rows.length
      ? h("div", { class: "card flush" }, table(["Agent", "Health", "Calls", "Median", "Processes"], rows))
      : empty("No agents", "Add a contract to the project's contracts/ folder."),
  ];
}

/** @param {Agent} agent */
function healthView(agent) {
  const { contract, recent } = agent;
  const last = recent.last_failure;
  return [
    heading([contract.name, " ", health(agent)], contract.description),
    facts([
      ["Recent calls", callsText(agent)],
      ["Median", recent.median_ms != null && duration(recent.median_ms)],
      ["Processes on this node", poolText(agent)],
    ]),
    last && card("The latest error", failure(last.error), h("p", {}, runLink(last.run_id), " · ", when(last.at_ms))),
  ];
}

/** @param {Agent} agent */
function contractView({ contract, runner }) {
  const codes = (contract.error_codes ?? []).map((/** @type {Json} */ it) => [
    `${it.code} ${it.name}`,
    it.transient ? "Yes" : "No",
    it.suggested_action ?? it.description,
  ]);
  return [
    card(
      "Contract",
      facts([
        ["Version", contract.version],
        ["Runs as", runner],
        ["Effect", contract.effect ?? "repeatable"],
        ["Undone by", contract.compensate],
        ["Approval", contract.approval],
        ["Timeout", contract.timeout],
        ["Retries", contract.max_retries],
        ["Falls back to", contract.fallback?.join(", ")],
        ["Stale output for", contract.stale_ok],
        ["Memory", contract.resources?.memory],
      ]),
    ),
    h(
      "div",
      { class: "columns" },
      card("Input", schemaView(contract.input_schema)),
      card("Output", schemaView(contract.output_schema)),
    ),
    codes.length > 0 && card("Errors", table(["Code", "Retried", "What to do"], codes)),
  ];
}
