// What a run waits for, with a form for each answer that it takes.

/** @import { OpenRequest, Request, Story } from "../types.js" */

import { post } from "../api.js";
import { applications } from "../applications.js";
import { fill, h } from "../dom.js";
import { cause } from "../words.js";
import { field, prose, when } from "./basics.js";
import { editor } from "./editor.js";
import { commandForm, unmasked } from "./form.js";
import { showOutcome } from "./outcome.js";
import { titled } from "./value.js";

export const IN_DOUBT = 906;
/** A card can take the place of another, and a double click must not answer both. */
const ENABLE_DELAY_MS = 600;

/** @type {Record<string, {name: string, verb: string, look?: string, effect: string}>} */
const ANSWERS = {
  retry: { name: "Retry", verb: "Run the step again", effect: "The step starts over, with fresh retries." },
  output: { name: "Correct", verb: "Use this result", effect: "The run goes on as if the step had given this." },
  signal: { name: "Answer", verb: "Send the signal", effect: "The run goes on with this value." },
  approve: { name: "Approve", verb: "Approve the call", effect: "The call goes ahead with this input." },
  reject: { name: "Reject", verb: "Reject the call", look: "danger", effect: "The call is not made." },
  fail: {
    name: "Fail",
    verb: "Fail the run",
    look: "danger",
    effect:
      "The run ends. An irreversible step is not undone, and nor are the steps before it. You will see what remains.",
  },
};

/**
 * Each card stays while its request is open, so that no change to the run loses what is being typed.
 * @param {() => void} [answered]
 */
export function requestList(answered) {
  const element = h("div", { class: "stack" });
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  const show = (/** @type {Story} */ story) => {
    const { run_id, waiting } = story;
    const open = new Map(waiting.map((request) => [`${run_id} ${request.request_id}`, request]));
    for (const [key, card] of cards) if (!open.has(key) && cards.delete(key)) card.remove();
    for (const [key, request] of open) {
      if (!cards.has(key)) cards.set(key, element.appendChild(requestCard(story, request, answered)));
    }
  };
  return { element, show };
}

/**
 * @param {Story} story
 * @param {Request} request
 * @param {() => void} [answered]
 */
function requestCard(story, request, answered) {
  const runId = story.run_id;
  /** @type {OpenRequest["send"]} */
  const send = async (answer, reason) => {
    const body = { request: request.request_id, answer, reason: reason || null };
    // Only a run that has ended can say what was not undone. After other answers it may go on for hours.
    const result = await post(["runs", runId, "resolve"], body, { wait: answer === "fail" });
    showOutcome(`Answered ${runId}`, result);
    answered?.();
  };
  const standardForm = () => answerPanel(runId, request, send);
  const added = applications.flatMap((it) => it.requestViews ?? []).find((it) => it.fits(request, story));
  if (added) return h("section", { class: "card request" }, added.view({ request, story, send, standardForm }));
  const { state, branch, failed_subagent, error_code, message, suggested_action } = request;
  const place = [[state, branch].filter(Boolean).join(" › "), failed_subagent, error_code && `error ${error_code}`];
  const about = h(
    "div",
    { class: "stack" },
    h(
      "div",
      {},
      h("h2", {}, cause(request)),
      h("p", { class: "muted" }, place.filter(Boolean).join(" · "), " · ", when(request.opened_at_ms)),
    ),
    message && h("p", { class: "text" }, message),
    suggested_action && h("p", { class: "advice" }, prose(suggested_action)),
    titled("The step's input", request, "original_input"),
  );
  return h("section", { class: "card request" }, about, standardForm());
}

/**
 * @param {string} runId
 * @param {Request} request
 * @param {OpenRequest["send"]} sendAnswer
 */
function answerPanel(runId, request, sendAnswer) {
  const answers = request.choices?.answers ?? ["fail"];
  const isSignal = request.kind === "signal";
  const wordsOf = (/** @type {string} */ answer) => ANSWERS[isSignal && answer === "output" ? "signal" : answer];
  const output = editor(
    request.choices?.schema ?? {},
    request.raw_output ?? (isSignal && !request.choices?.schema.type ? {} : undefined),
  );
  const holder = h("div");
  const reason = h("input", { type: "text" });
  const isInDoubt = request.error_code === IN_DOUBT;

  /** @param {string} answer */
  const choose = (answer) => {
    const send = async () => {
      const given = answer === "output" ? { output: unmasked(output.read(), request.raw_output) } : answer;
      await sendAnswer(given, reason.value);
    };
    const fields = [
      h("p", { class: "muted" }, wordsOf(answer).effect),
      answer === "retry" &&
        isInDoubt &&
        h(
          "p",
          { class: "notice waiting" },
          "This step cannot be undone, and may have happened already. Make sure that it has not.",
        ),
      answer === "output" && output.element,
      field(["Reason", h("em", {}, " optional")], reason),
    ];
    fill(holder, commandForm({ ...wordsOf(answer), send }, fields));
  };
  const first = isInDoubt && answers.includes("output") ? "output" : answers[0];
  const radios = answers.map((answer) => {
    const name = `${runId} ${request.request_id}`;
    const radio = h("input", { type: "radio", name, checked: answer === first, onchange: () => choose(answer) });
    return h("label", {}, radio, wordsOf(answer).name);
  });
  choose(first);
  const choices = h("div", { class: "segments", role: "radiogroup", "aria-label": "Your answer" }, radios);
  const panel = h("fieldset", { class: "stack bare", disabled: true }, choices, holder);
  setTimeout(() => panel.removeAttribute("disabled"), ENABLE_DELAY_MS);
  return panel;
}
