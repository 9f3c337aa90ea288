// Why a run stands still although it asks nobody for anything.

/** @import { Run, Step, Story } from "../types.js" */

import { h } from "../dom.js";
import { rich, t } from "../i18n.js";
import { address } from "./basics.js";

/**
 * @param {Step[]} steps
 * @returns {Step[]}
 */
const openSteps = (steps) =>
  steps.filter((it) => it.ended_at_ms === null).flatMap((it) => [it, ...openSteps(it.inside)]);

/** @param {Run} run */
export function queueCause({ queued_for }) {
  if (queued_for === "key") return t("Behind earlier runs with the same key");
  if (queued_for === "paused_workflow") return t("Its workflow is paused");
  return queued_for === "paused_agent" ? t("An agent that it needs is paused") : null;
}

/** @param {Story} story */
export function holdView(story) {
  const cause = queueCause(story);
  if (cause)
    return h("p", { class: "notice queued" }, cause, h("a", { href: address(["queues"]) }, t("See the queues")));
  if (story.status !== "waiting" || story.waiting.length) return null;
  const step = openSteps(story.inside).find((it) => it.kind === "agent" && it.input?.thread);
  if (!step) return null;
  const thread = h("a", { href: address(["threads", story.run_id, String(step.seq)]) }, step.input.thread);
  return h(
    "p",
    { class: "notice waiting" },
    h("span", {}, rich("It waits for its turn in the thread {thread}.", { thread })),
  );
}
