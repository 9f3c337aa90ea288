// An `agent` action as a conversation: the model's turns, its calls, and what it was told in between.

/** @import { Child } from "../dom.js" */
/** @import { Json, Remark, Step } from "../types.js" */

import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { line, spending } from "../words.js";
import { pill } from "./basics.js";
import { valueView } from "./value.js";

const MODEL_AGENT = "belay-model";

/** @param {Step} step */
export function shortName({ kind, branch, state }) {
  const name = branch?.split("/").at(-1) ?? state;
  return kind === "undo" ? t("undo {agent}", { agent: name.replace(/^undo /, "") }) : name;
}

/** @param {Remark} remark */
function remarkView({ kind, by, text }) {
  const speaker = kind === "steer" ? t("{by} steered", { by: by ?? t("A person") }) : t("Belay told the model");
  return h("p", { class: "advice" }, h("strong", {}, speaker), " ", h("span", { class: "text" }, text));
}

/**
 * A call that became no step, because Belay refused it, answered it itself, or has not made it yet.
 * @param {{name: string, arguments: Json}} call
 * @param {Remark} [remark]
 */
function steplessCall(call, remark) {
  const isRefused = remark?.kind === "refusal";
  const summary = [
    h("code", {}, call.name),
    isRefused && pill("failed", t("Refused")),
    !remark && pill("stopped", t("Not made")),
    isRefused && h("small", { class: "text reason" }, remark.text),
  ];
  return fold({ class: "call" }, summary, () => [
    valueView(call.arguments),
    remark && !isRefused && remarkView(remark),
  ]);
}

/**
 * An agent's steps are labelled `TURN` for the model's reply, and `TURN.N` for a call in it.
 * @param {Step} agent
 * @param {(step: Step, name?: string) => HTMLElement} stepFold
 * @param {(step: Step) => Child} attemptsOf
 */
export function conversation(agent, stepFold, attemptsOf) {
  const remarks = agent.remarks ?? [];
  const turns = agent.inside.filter((step) => step.agent === MODEL_AGENT);
  const tools = new Map(agent.inside.filter((it) => it.agent !== MODEL_AGENT).map((it) => [shortName(it), it]));
  const toldAfter = (/** @type {(turn: number) => boolean} */ isIt) =>
    remarks.filter((it) => it.call === null && isIt(it.turn)).map(remarkView);

  const items = turns.map((turn) => {
    const number = Number(shortName(turn));
    /** @type {{name: string, arguments: Json}[]} */
    const calls = turn.output?.calls ?? [];
    const results = calls.map((call, index) => {
      const tool = tools.get(`${number}.${index + 1}`);
      tools.delete(`${number}.${index + 1}`);
      const remark = remarks.find((it) => it.turn === number && it.call === index);
      return tool ? stepFold(tool, call.name) : steplessCall(call, remark);
    });
    const about = line(t("Turn {n}", { n: number }), turn.output?.model, turn.usage && spending(turn.usage));
    return h(
      "li",
      { class: "stack", "data-key": `turn ${turn.seq}` },
      h("small", { class: "muted" }, about),
      turn.status === "running" && h("p", { class: "muted" }, t("Waiting for the model.")),
      turn.output?.text && h("p", { class: "text" }, turn.output.text),
      turn.too_large?.includes("output") && h("p", { class: "muted" }, t("The reply is too large to show here.")),
      turn.attempts.some((attempt) => attempt.error) && attemptsOf(turn),
      results,
      toldAfter((it) => it === number),
    );
  });
  const first = turns.length ? Number(shortName(turns[0])) : Number.POSITIVE_INFINITY;
  const before = [
    toldAfter((it) => it < first),
    // These are the calls of replies that are not shown.
    [...tools.values()].map((tool) => stepFold(tool)),
  ].flat();
  return h(
    "div",
    { class: "conversation" },
    h("h3", {}, t("Model turns")),
    h("ol", { class: "turns" }, before.length > 0 && h("li", { class: "stack" }, before), items),
  );
}
