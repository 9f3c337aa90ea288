// The dialogs that change a run: cancel, amend and fork.

/** @import { Json, Story } from "../types.js" */

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { onChange } from "../live.js";
import { action, address, field, optional, select } from "./basics.js";
import { editor, patchBetween } from "./editor.js";
import { forecastPanel } from "./effects.js";
import { ask, unmasked } from "./form.js";
import { showOutcome } from "./outcome.js";

/** @param {{status: string}} run */
export const hasEnded = ({ status }) => ["succeeded", "failed", "cancelled"].includes(status);

/** @param {Story} story */
const mayChange = (story) => !hasEnded(story) && !story.ending_as;

/** @param {Story} story */
export const commandButtons = (story) => [
  mayChange(story) && action(t("Amend"), () => amend(story)),
  action(t("Fork"), () => fork(story)),
  h(
    "a",
    {
      class: "button",
      href: address(["compare"], { a: story.forked_from ?? story.run_id, b: story.forked_from && story.run_id }),
    },
    t("Compare"),
  ),
  mayChange(story) && action(t("Cancel"), () => cancel(story), "danger"),
];

/** @param {Story} story */
function cancel({ run_id }) {
  const reason = h("input", { type: "text" });
  const send = async () => {
    const result = await post(["runs", run_id, "cancel"], { reason: reason.value || null });
    await showOutcome(t("You cancelled {run}", { run: run_id }), result);
  };
  const forecast = forecastPanel(run_id, { cancel: true });
  const closed = ask(
    t("Cancel {run}?", { run: run_id }),
    t("It stops for good."),
    { verb: t("Cancel the run"), look: "danger", send },
    forecast.element,
    field(optional(t("Reason")), reason),
  );
  onChange(forecast.refresh, closed, run_id);
}

/**
 * An editor of the run's input, which gives the changes as a patch. It is null if the person has left meanwhile.
 * @param {Story} story
 */
async function patchEditor({ workflow, input }) {
  const page = location.hash;
  // The workflow may have left the project, and then the JSON itself is edited.
  const schema = await get(["workflows", workflow]).then(
    (it) => it.input_schema,
    () => null,
  );
  if (location.hash !== page) return null;
  const { element, read } = editor(input ? (schema ?? {}) : {}, input ?? {});
  return { element, read: () => /** @type {Json} */ (unmasked(patchBetween(input, read()), input)) };
}

/** @param {Story} story */
async function amend(story) {
  const patch = await patchEditor(story);
  if (!patch) return;
  const send = async () => {
    const result = await post(["runs", story.run_id, "amend"], patch.read());
    await showOutcome(t("Amended {run}", { run: story.run_id }), result);
  };
  const explanation = t(
    "Steps that the change touches run again, and the others keep their results. It is refused if an irreversible step would have to be undone.",
  );
  const command = { verb: t("Amend the input"), draft: `amend ${story.run_id}`, send };
  ask(t("Amend {run}", { run: story.run_id }), explanation, command, patch.element);
}

/** @param {Story} story */
async function fork(story) {
  const patch = await patchEditor(story);
  if (!patch) return;
  const id = h("input", {
    type: "text",
    required: true,
    value: `${story.run_id.slice(story.workflow.length + 1)}-fork`,
  });
  /** @type {[string, string][]} */
  const states = [...new Set(story.inside.map((step) => step.state))].map((state) => [state, state]);
  const from = select("from", [["", t("Only what has changed")], ...states], "");
  const send = async () => {
    const result = await post(["runs", story.run_id, "fork"], {
      id: id.value,
      from: from.value || null,
      patch: patch.read(),
    });
    location.hash = address(["run", result.run_id]);
    await showOutcome(t("Started {run}", { run: result.run_id }), result);
  };
  const explanation = t(
    "A new run starts under the current files, and reuses the results that still hold. This one is untouched.",
  );
  const fields = h("div", { class: "fields" }, field(t("New id"), id), field(t("Run again from"), from));
  const command = { verb: t("Start the fork"), draft: `fork ${story.run_id}`, send };
  ask(t("Fork {run}", { run: story.run_id }), explanation, command, fields, patch.element);
}
