// The text that a run's agents and models are writing now.

/** @import { Json, Story } from "../types.js" */

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { readStream, sleep } from "../live.js";

const RETRY_MS = 2000;
const ENDS_OF_ATTEMPTS = ["StepSucceeded", "AttemptFailed", "AttemptLost", "StepFailed", "StepStopped"];

/**
 * A text leaves this card when its attempt ends, since the run's steps then show the result.
 * @param {string} runId
 * @param {AbortSignal} pageSignal
 */
export function writing(runId, pageSignal) {
  const list = h("div", { class: "stack" });
  const element = h("section", { class: "card writing", hidden: true }, h("h2", {}, t("Being written")), list);
  /** @type {Map<number, HTMLElement>} */
  const byStep = new Map();
  /** @type {AbortController?} */
  let reading = null;
  let after = 0;
  let isRunning = false;

  const remove = (/** @type {number} */ step) => {
    byStep.get(step)?.parentElement?.remove();
    byStep.delete(step);
    element.hidden = byStep.size === 0;
  };
  /** @type {(name: string, data: Json) => void} */
  const take = (name, data) => {
    if (name === "delta" && data.offset === 0) {
      remove(data.step);
      const text = h("p", { class: "text" });
      list.append(
        h(
          "div",
          {},
          h("small", { class: "muted" }, t("{agent}, attempt {n}", { agent: data.agent, n: data.attempt })),
          text,
        ),
      );
      byStep.set(data.step, text);
      element.hidden = false;
    }
    if (name === "delta") byStep.get(data.step)?.append(data.text);
    else if (name === "missed") byStep.get(data.step)?.append(" …");
    else if (ENDS_OF_ATTEMPTS.includes(data?.type)) remove(data.step);
  };
  const read = async (/** @type {AbortSignal} */ signal) => {
    while (!signal.aborted) {
      await readStream(["runs", runId, "stream"], { after, deltas: true }, signal, take).catch(() => {});
      [...byStep.keys()].forEach(remove);
      await sleep(RETRY_MS);
    }
  };
  // A browser allows few connections to one server, so one is held only while it is of use.
  const adjust = () => {
    if (!isRunning || document.hidden) {
      reading?.abort();
      reading = null;
    } else if (!reading) {
      reading = new AbortController();
      read(AbortSignal.any([reading.signal, pageSignal]));
    }
  };
  document.addEventListener("visibilitychange", adjust, { signal: pageSignal });

  const show = (/** @type {Story} */ story) => {
    after = story.last_seq;
    isRunning = story.status === "running";
    adjust();
  };
  return { element, show };
}
