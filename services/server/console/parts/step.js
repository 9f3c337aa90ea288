// All that is known of one step: its values, attempts, logs, answers and conversation.

/** @import { Attempt, Json, Step } from "../types.js" */

import { fold, h } from "../dom.js";
import { clock, duration, label, spending } from "../words.js";
import { facts, failure, pill } from "./basics.js";
import { titled, valueView } from "./value.js";

const MODEL_AGENT = "belay-model";

/**
 * @param {Step} step
 * @returns {HTMLElement}
 */
export function stepView(step) {
  const answers = step.requests.filter((request) => request.by);
  return h(
    "div",
    { class: "stack" },
    facts([
      ["Started", clock(step.started_at_ms)],
      ["Agent", step.agent && `${step.agent} ${step.contract_version ?? ""}`],
      ["Models", step.usage && spending(step.usage)],
      ["Went on to", step.next],
    ]),
    step.error && failure(step.error),
    answers.map(({ answer, by, reason }) =>
      h("p", { class: "advice" }, h("strong", {}, `${label(answer ?? "")} by ${by}`), reason && `: ${reason}`),
    ),
    h("div", { class: "columns" }, titled("Input", step, "input"), titled("Output", step, "output")),
    step.kind === "agent" && conversation(step),
    step.attempts.length > 0 && h("div", {}, h("h3", {}, "Attempts"), step.attempts.map(attemptView)),
  );
}

/** @param {Attempt} attempt */
function attemptView(attempt) {
  const { agent, outcome, started_at_ms, ended_at_ms, worker, error, lost_because, log } = attempt;
  const about = [
    `${agent}, attempt ${attempt.attempt}`,
    ended_at_ms && duration(ended_at_ms - started_at_ms),
    worker,
    lost_because,
  ];
  return h(
    "div",
    { class: "attempt stack" },
    h("div", { class: "row" }, pill(outcome ?? "running"), about.filter(Boolean).join(" · ")),
    error && failure(error),
    titled("The output that broke the contract", attempt, "raw_output"),
    titled("Checkpoint", attempt, "checkpoint"),
    log?.length ? h("pre", { class: "log" }, log.join("\n")) : null,
  );
}

/**
 * An agent's steps are labelled `TURN` for the model's reply, and `TURN.N` for a call in it.
 * @param {Step} agent
 */
function conversation(agent) {
  const labelOf = (/** @type {Step} */ step) => step.branch?.split("/").at(-1) ?? "";
  const turns = agent.inside
    .filter((step) => step.agent === MODEL_AGENT)
    .map((turn) => {
      /** @type {{name: string, arguments: Json}[]} */
      const calls = turn.output?.calls ?? [];
      const results = calls.map((call, index) => {
        const tool = agent.inside.find((step) => labelOf(step) === `${labelOf(turn)}.${index + 1}`);
        const summary = [h("code", {}, call.name), tool && pill(tool.status)];
        return fold({ class: "call" }, summary, () => (tool ? stepView(tool) : valueView(call.arguments)));
      });
      const hadTrouble = turn.attempts.some((attempt) => attempt.error);
      return h(
        "li",
        { class: "stack" },
        h(
          "small",
          { class: "muted" },
          [`Turn ${labelOf(turn)}`, turn.output?.model, turn.usage && spending(turn.usage)].filter(Boolean).join(" · "),
        ),
        turn.status === "running" && h("p", { class: "muted" }, "Waiting for the model."),
        turn.output?.text && h("p", { class: "text" }, turn.output.text),
        hadTrouble && turn.attempts.map(attemptView),
        results,
      );
    });
  return h("div", {}, h("h3", {}, "Model turns"), h("ol", { class: "turns" }, turns));
}
