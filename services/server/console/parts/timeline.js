// A run's steps and attempts along one time axis. Each row unfolds into its details.

/** @import { Step, Story } from "../types.js" */

import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { cost, duration, line, term } from "../words.js";
import { since } from "./basics.js";
import { shortName } from "./conversation.js";
import { leftOut, stepView } from "./step.js";

const PUBLISH_AGENT = "belay-publish";

/**
 * @param {Step[]} steps
 * @returns {{step: Step, depth: number}[]} An agent's own steps are told as its conversation.
 */
const flatten = (steps, depth = 0) =>
  steps.flatMap((step) => [{ step, depth }, ...(step.kind === "agent" ? [] : flatten(step.inside, depth + 1))]);

/**
 * From a time to a share of the axis. Long gaps are shortened, or an hour's wait would hide every call.
 * @param {number[]} times
 */
function axis(times) {
  const sorted = [...new Set(times)].sort((a, b) => a - b);
  const gaps = sorted.slice(1).map((time, index) => time - sorted[index]);
  const longest = 6 * (gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) * 0.7)] ?? 1);
  const places = new Map([[sorted[0], 0]]);
  let length = 0;
  for (const [index, gap] of gaps.entries()) {
    length += Math.min(gap, longest);
    places.set(sorted[index + 1], length);
  }
  const share = (/** @type {number} */ time) => (100 * (places.get(time) ?? 0)) / (length || 1);
  return { share, isShortened: gaps.some((gap) => gap > longest) };
}

/**
 * @param {Story} story
 * @param {boolean} isPresent If not, unfinished steps end with its last event.
 */
export function timeline(story, isPresent) {
  const now = Math.max(isPresent ? Date.now() : 0, story.updated_at_ms);
  const rows = flatten(story.inside);
  const spans = rows.flatMap(({ step }) => [step, ...step.attempts]);
  const { share, isShortened } = axis(spans.flatMap((span) => [span.started_at_ms, span.ended_at_ms ?? now]));

  /** @type {(span: {started_at_ms: number, ended_at_ms: number?}, look: string) => HTMLElement} */
  const bar = (span, look) => {
    const element = h("i", { class: look });
    const from = share(span.started_at_ms);
    Object.assign(element.style, { left: `${from}%`, width: `${share(span.ended_at_ms ?? now) - from}%` });
    return element;
  };
  const folds = rows.map(({ step, depth }) => {
    const isHeld = step.status === "running" && step.agent && step.attempts.length === 0;
    const status = isHeld ? "queued" : step.status;
    const topic = step.agent === PUBLISH_AGENT && step.input?.topic;
    const notes = line(
      topic
        ? t("publish to {topic}", { topic })
        : (step.agent ?? (step.kind !== "state" && term(step.kind).toLowerCase())),
      step.attempts.length > 1 && t("{n} attempts", { n: step.attempts.length }),
      cost(step.total_usage),
      step.requests.some((request) => request.by) && t("answered"),
      step.reused && t("reused"),
      step.stale && t("stale"),
      step.superseded && t("superseded"),
      !["succeeded", "passed"].includes(status) && term(status).toLowerCase(),
      step.left_out > 0 && t("{n} earlier not shown", { n: step.left_out }),
    );
    const name = h("span", { class: "name" }, h("strong", {}, shortName(step)), h("small", {}, notes));
    name.style.marginLeft = `${depth}rem`;
    const attempts = step.attempts.map((attempt) => bar(attempt, attempt.outcome ?? "running"));
    const whole = bar(step, `${step.requests.length ? "waiting" : status} span`);
    const isOpen = isPresent && step.ended_at_ms === null;
    const took = isOpen ? since(step.started_at_ms) : duration((step.ended_at_ms ?? now) - step.started_at_ms);
    const time = h("span", { class: "muted" }, took);
    const look = `step ${status}${step.superseded ? " superseded" : ""}`;
    const attributes = { class: look, "data-key": `step ${step.seq}`, "data-state": depth === 0 && step.state };
    return fold(attributes, [name, h("span", { class: "track" }, whole, attempts), time], () => stepView(step));
  });
  return h(
    "div",
    { class: "timeline" },
    leftOut(story),
    folds.length ? folds : h("p", { class: "muted" }, t("No step has begun.")),
    isShortened && h("small", { class: "muted" }, t("Long waits are drawn shorter than they were.")),
  );
}
