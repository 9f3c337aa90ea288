// The dialogs that change a run: cancel, amend and fork.

/** @import { Json, Story } from "../types.js" */

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { action, address, field, select } from "./basics.js";
import { editor, patchBetween } from "./editor.js";
import { ask, unmasked } from "./form.js";
import { showOutcome } from "./outcome.js";

/** @param {Story} story */
export const hasEnded = (story) => !["running", "waiting"].includes(story.status);

/** @param {Story} story */
export const commandButtons = (story) => [
  !hasEnded(story) && action("Amend", () => amend(story)),
  action("Fork", () => fork(story)),
  h(
    "a",
    {
      class: "button",
      href: address(["compare"], { a: story.forked_from ?? story.run_id, b: story.forked_from && story.run_id }),
    },
    "Compare",
  ),
  !hasEnded(story) && action("Cancel", () => cancel(story), "danger"),
];

/** @param {Story} story */
function cancel({ run_id }) {
  const reason = h("input", { type: "text" });
  const send = async () => {
    // Only a run that has ended can say what was not undone.
    const result = await post(["runs", run_id, "cancel"], { reason: reason.value || null }, { wait: true });
    showOutcome(`${result.status === "cancelled" ? "Cancelled" : "Cancelling"} ${run_id}`, result);
  };
  const command = { verb: "Cancel the run", look: "danger", send };
  ask(
    `Cancel ${run_id}?`,
    "It stops for good. An irreversible step is not undone, and nor are the steps before it. You will see what remains.",
    command,
    field(["Reason", h("em", {}, " optional")], reason),
  );
}

/**
 * An editor of the run's input, which gives the changes as a patch.
 * @param {Story} story
 */
async function patchEditor({ workflow, input }) {
  // The workflow may have left the project, and then the JSON itself is edited.
  const schema = await get(["workflows", workflow]).then(
    (it) => it.input_schema,
    () => null,
  );
  const { element, read } = editor(input ? (schema ?? {}) : {}, input ?? {});
  return { element, read: () => /** @type {Json} */ (unmasked(patchBetween(input, read()), input)) };
}

/** @param {Story} story */
async function amend(story) {
  const patch = await patchEditor(story);
  const send = async () => {
    showOutcome(`Amended ${story.run_id}`, await post(["runs", story.run_id, "amend"], patch.read()));
  };
  const explanation =
    "Steps that the change touches run again, and the others keep their results. It is refused if an irreversible step would have to be undone.";
  ask(`Amend ${story.run_id}`, explanation, { verb: "Amend the input", send }, patch.element);
}

/** @param {Story} story */
async function fork(story) {
  const patch = await patchEditor(story);
  const id = h("input", {
    type: "text",
    required: true,
    value: `${story.run_id.slice(story.workflow.length + 1)}-fork`,
  });
  /** @type {[string, string][]} */
  const states = [...new Set(story.inside.map((step) => step.state))].map((state) => [state, state]);
  const from = select("from", [["", "Only what has changed"], ...states], "");
  const send = async () => {
    const result = await post(["runs", story.run_id, "fork"], {
      id: id.value,
      from: from.value || null,
      patch: patch.read(),
    });
    location.hash = address(["run", result.run_id]);
    showOutcome(`Started ${result.run_id}`, result);
  };
  const explanation =
    "A new run starts under the current files, and reuses the results that still hold. This one is untouched.";
  const fields = h("div", { class: "fields" }, field("New id", id), field("Run again from", from));
  ask(`Fork ${story.run_id}`, explanation, { verb: "Start the fork", send }, fields, patch.element);
}
