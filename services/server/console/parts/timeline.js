// A run's steps and attempts along one time axis. Each row unfolds into its details.

/** @import { Step, Story } from "../types.js" */

import { fold, h } from "../dom.js";
import { count, duration } from "../words.js";
import { stepView } from "./step.js";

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
    const notes = [
      step.agent ?? (step.kind === "state" ? null : step.kind),
      step.attempts.length > 1 && count(step.attempts.length, "attempt"),
      step.requests.some((request) => request.by) && "answered",
      step.reused && "reused",
      step.stale && "stale",
      step.superseded && "superseded",
      !["succeeded", "passed"].includes(step.status) && step.status,
      step.left_out > 0 && `${step.left_out} earlier not shown`,
    ];
    const name = h(
      "span",
      { class: "name" },
      h("strong", {}, step.branch?.split("/").at(-1) ?? step.state),
      h("small", {}, notes.filter(Boolean).join(" · ")),
    );
    name.style.marginLeft = `${depth}rem`;
    const attempts = step.attempts.map((attempt) => bar(attempt, attempt.outcome ?? "running"));
    const whole = bar(step, `${step.requests.length ? "waiting" : step.status} span`);
    const time = h("span", { class: "muted" }, duration((step.ended_at_ms ?? now) - step.started_at_ms));
    const look = `step ${step.status}${step.superseded ? " superseded" : ""}`;
    const attributes = { class: look, "data-key": `step ${step.seq}`, "data-state": depth === 0 && step.state };
    return fold(attributes, [name, h("span", { class: "track" }, whole, attempts), time], () => stepView(step));
  });
  return h(
    "div",
    { class: "timeline" },
    story.left_out > 0 &&
      h("p", { class: "muted" }, `${count(story.left_out, "earlier step")} not shown. Play the run back to see them.`),
    folds.length ? folds : h("p", { class: "muted" }, "No step has begun."),
    isShortened && h("small", { class: "muted" }, "Long waits are drawn shorter than they were."),
  );
}
