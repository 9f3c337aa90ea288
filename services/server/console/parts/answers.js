// The console's own form for a request. It says what each answer does, and chooses none for the person.

/** @import { OpenRequest, Request } from "../types.js" */

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { field, optional } from "./basics.js";
import { editor } from "./editor.js";
import { forecastPanel } from "./effects.js";
import { commandForm, unmasked } from "./form.js";

export const IN_DOUBT = 906;

/** @typedef {{name: string, verb: string, effect: string, warning?: string | false, isGrave?: boolean}} Wording */

/**
 * The same answer means something else for a compensation, and for a step in doubt that is being stopped.
 * @param {Request} request
 * @returns {Record<string, Wording>}
 */
function wordingsFor({ kind, undoes, is_being_stopped, error_code, effect }) {
  if (undoes && kind === "escalation") {
    const agent = { agent: undoes };
    return {
      retry: {
        name: t("Retry"),
        verb: t("Try the undo again"),
        effect: t("Belay tries again to undo {agent}.", agent),
      },
      output: {
        name: t("Undone by hand"),
        verb: t("Record it as undone"),
        effect: t("Belay takes {agent} to be undone, and calls nothing for it.", agent),
      },
      fail: {
        name: t("Skip the undo"),
        verb: t("Leave it in place"),
        effect: t("The effect of {agent} stays.", agent),
        isGrave: true,
      },
    };
  }
  if (is_being_stopped && error_code === IN_DOUBT) {
    const effect = t("The step is being stopped, and will not run again.");
    return {
      retry: { name: t("It did not happen"), verb: t("Record that it did not happen"), effect },
      output: { name: t("It happened"), verb: t("Record that it happened"), effect },
      fail: { name: t("Nobody knows"), verb: t("Leave it in doubt"), effect, isGrave: true },
    };
  }
  return {
    retry: {
      name: t("Retry"),
      verb: t("Run the step again"),
      effect: t("The step starts over, with fresh retries."),
      warning:
        error_code === IN_DOUBT &&
        t("This step cannot be undone, and may have happened already. Make sure that it has not."),
    },
    output:
      kind === "signal"
        ? { name: t("Answer"), verb: t("Send the signal"), effect: t("The run goes on with this value.") }
        : {
            name: t("Correct"),
            verb: t("Use this result"),
            effect: t("The run goes on as if the step had given this."),
          },
    approve: {
      name: t("Approve"),
      verb: t("Approve the call"),
      effect: t("The call goes ahead with this input."),
      warning: effect === "irreversible" && t("This call cannot be undone."),
    },
    approve_with: {
      name: t("Change the call"),
      verb: t("Approve the changed call"),
      effect: t("The call goes ahead with this input in place of its own."),
      warning: effect === "irreversible" && t("This call cannot be undone."),
    },
    reject: { name: t("Reject"), verb: t("Reject the call"), effect: t("The call is not made."), isGrave: true },
    fail: { name: t("Fail"), verb: t("Fail the run"), effect: t("The whole run fails."), isGrave: true },
  };
}

/**
 * `refresh` reads again what the chosen answer would undo.
 * @param {string} runId
 * @param {Request} request
 * @param {OpenRequest["send"]} sendAnswer
 */
export function answerForm(runId, request, sendAnswer) {
  const isApproval = request.kind === "approval";
  const mayChange = (/** @type {string} */ answer) =>
    answer === "approve" && request.choices?.may_change && !request.too_large?.includes("original_input");
  const answers = (request.choices?.answers ?? ["fail"]).flatMap((it) => (mayChange(it) ? [it, "approve_with"] : it));
  const wordings = wordingsFor(request);
  const isSignal = request.kind === "signal";
  const schema = request.choices?.schema ?? {};
  const isUnread = Boolean(request.undoes || request.is_being_stopped);
  const blank = (isSignal || isUnread) && !schema.type ? {} : undefined;
  const output = editor(schema, isApproval ? request.original_input : (request.raw_output ?? blank));
  const outputBox = h("fieldset", { class: "bare", hidden: true, disabled: true }, output.element);
  const consequences = h("div", { class: "stack" });
  const reason = h("input", { type: "text", "data-name": "the reason" });
  let chosen = "";
  /** @type {ReturnType<typeof forecastPanel>?} */
  let forecast = null;

  /** @param {string} answer */
  const choose = (answer) => {
    const { verb, effect, warning, isGrave } = wordings[answer];
    chosen = answer;
    const assumed = { answer: answer === "approve_with" ? "approve" : answer, request: request.request_id };
    forecast = isGrave || isUnread ? forecastPanel(runId, assumed) : null;
    const isTyped = answer === "output" || answer === "approve_with";
    const caution = warning && h("p", { class: "notice waiting" }, warning);
    fill(consequences, h("p", { class: "muted" }, effect), caution, forecast?.element);
    Object.assign(outputBox, { hidden: !isTyped, disabled: !isTyped });
    Object.assign(button, { textContent: verb, className: isGrave ? "danger" : "primary" });
  };
  const radios = answers.map((answer) => {
    const name = `${runId} ${request.request_id}`;
    const checked = isSignal && answer === "output";
    const radio = h("input", { type: "radio", name, required: true, checked, onchange: () => choose(answer) });
    return h("label", {}, radio, wordings[answer].name);
  });
  const send = async () => {
    // The server puts the real value back for each mask in a changed input.
    if (chosen === "approve_with") return sendAnswer({ approve_with: output.read() }, reason.value);
    const answer = chosen === "output" ? { output: unmasked(output.read(), request.raw_output) } : chosen;
    await sendAnswer(answer, reason.value);
  };
  const element = commandForm({ verb: t("Choose an answer"), look: "", send }, [
    h("div", { class: "segments", role: "radiogroup", "aria-label": t("Your answer") }, radios),
    consequences,
    outputBox,
    field(optional(t("Reason")), reason),
  ]);
  const button = /** @type {HTMLButtonElement} */ (element.querySelector("button[type=submit]"));
  // A signal is only ever asked for its value.
  if (isSignal && answers.includes("output")) choose("output");
  return { element, refresh: () => forecast?.refresh() };
}
