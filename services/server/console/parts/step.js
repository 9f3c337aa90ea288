// All that is known of one step: its values, attempts, logs, answers and the steps inside it.

/** @import { Attempt, Step } from "../types.js" */

import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { answeredBy, clock, cost, duration, line, spending } from "../words.js";
import { address, facts, failure, pill } from "./basics.js";
import { conversation, shortName } from "./conversation.js";
import { titled } from "./value.js";

/** @param {{left_out: number}} level */
export const leftOut = ({ left_out }) =>
  left_out > 0 &&
  h(
    "p",
    { class: "muted" },
    t(
      "{n} earlier step is not shown. Play the run back to see it.|{n} earlier steps are not shown. Play the run back to see them.",
      { n: left_out },
    ),
  );

/**
 * @param {Step} step
 * @returns {HTMLElement}
 */
export function stepView(step) {
  const answers = step.requests.filter((request) => request.by);
  const thread = step.kind === "agent" && step.input?.thread;
  return h(
    "div",
    { class: "stack" },
    facts([
      [t("Started"), clock(step.started_at_ms)],
      [t("Agent"), step.agent && `${step.agent} ${step.contract_version ?? ""}`],
      [t("Thread"), thread && h("a", { href: address(["threads", step.run_id, String(step.seq)]) }, thread)],
      [t("Models"), step.total_usage && spending(step.total_usage)],
      [t("Went on to"), step.next],
    ]),
    step.error && failure(step.error),
    answers.map(({ answer, by, reason, changed_input }) =>
      h(
        "p",
        { class: "advice" },
        h("strong", {}, changed_input ? t("Changed and approved by {by}", { by }) : answeredBy(answer ?? "", by)),
        reason && `: ${reason}`,
      ),
    ),
    h("div", { class: "columns" }, titled(t("Input"), step, "input"), titled(t("Output"), step, "output")),
    leftOut(step),
    step.kind === "agent" && conversation(step, stepFold, attemptsOf),
    step.attempts.length > 0 && h("div", { class: "attempts" }, h("h3", {}, t("Attempts")), attemptsOf(step)),
  );
}

/**
 * A step inside an agent's call. The timeline has no row for it, so it lists its own inner steps.
 * @param {Step} step
 * @returns {HTMLElement}
 */
function stepFold(step, name = shortName(step)) {
  const about = line(step.agent !== name && step.agent, cost(step.total_usage));
  const summary = [h("code", {}, name), pill(step.status), h("small", { class: "muted" }, about)];
  const inside = step.kind === "agent" ? [] : step.inside;
  return fold({ class: "call", "data-key": `step ${step.seq}` }, summary, () => [
    stepView(step),
    inside.length > 0 &&
      h(
        "div",
        { class: "inner" },
        h("h3", {}, t("Inner steps")),
        inside.map((inner) => stepFold(inner)),
      ),
  ]);
}

/** @param {Step} step */
const attemptsOf = (step) => step.attempts.map(attemptView);

/** @param {Attempt} attempt */
function attemptView(attempt) {
  const { agent, outcome, started_at_ms, ended_at_ms, worker, error, lost_because, log } = attempt;
  const about = line(
    t("{agent}, attempt {n}", { agent, n: attempt.attempt }),
    ended_at_ms && duration(ended_at_ms - started_at_ms),
    worker,
    lost_because,
  );
  return h(
    "div",
    { class: "attempt stack" },
    h("div", { class: "row" }, pill(outcome ?? "running"), about),
    error && failure(error),
    titled(t("The output that broke the contract"), attempt, "raw_output"),
    titled(t("Checkpoint"), attempt, "checkpoint"),
    log?.length ? h("pre", { class: "log" }, log.join("\n")) : null,
  );
}
