// Pausing and resuming a workflow or an agent.

/** @import { Json } from "../types.js" */

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { rich, t } from "../i18n.js";
import { action, field, optional, select, toast, toastError, when } from "./basics.js";
import { ask } from "./form.js";

/** @typedef {{kind: string, name: string, by: string, reason: string?, at_ms: number}} Pause */

/** @type {(pauses: Pause[], kind: string, name: string) => Pause | undefined} */
export const pauseOf = (pauses, kind, name) => pauses.find((it) => it.kind === kind && it.name === name);

/** @type {(kind: string, name: string, verb: string, reason?: string) => Promise<void>} */
async function send(kind, name, verb, reason) {
  const { is_in_effect } = await post([`${kind}s`, name, verb], { reason: reason || null });
  const done = verb === "pause" ? t("Paused {name}", { name }) : t("Resumed {name}", { name });
  toast(is_in_effect ? done : t("It is recorded, and takes effect once every orchestrator has read it."));
}

/** @param {[string, string][]} options Each is `KIND NAME`, with its text. */
function askToPause(options) {
  const choice = select("what", options.length > 1 ? [["", ""], ...options] : options, null);
  choice.required = true;
  const reason = h("input", { type: "text" });
  const pause = () => {
    const [kind, name] = choice.value.split(" ");
    return send(kind, name, "pause", reason.value);
  };
  const explanation = t(
    "A paused workflow begins no new run, and a paused agent gets no new call. What has begun goes on, and nothing is lost.",
  );
  const fields = [field(t("What to pause"), choice), field(optional(t("Reason")), reason)];
  ask(t("Pause"), explanation, { verb: t("Pause it"), send: pause }, fields);
}

/** @type {(kind: string, name: string) => [string, string]} */
const option = (kind, name) => [
  `${kind} ${name}`,
  kind === "agent" ? t("The agent {name}", { name }) : t("The workflow {name}", { name }),
];

/** Offers each workflow, and each agent that one calls, which includes Belay's own. */
export async function askWhatToPause() {
  /** @type {Json[]} */
  const workflows = await get(["workflows"]).catch(toastError);
  if (!workflows) return;
  const agents = [...new Set(workflows.flatMap((it) => it.agents))].sort();
  askToPause([...workflows.map((it) => option("workflow", it.name)), ...agents.map((name) => option("agent", name))]);
}

/** @param {Pause} pause */
export const resumeButton = ({ kind, name }) =>
  action(t("Resume"), () => {
    const command = { verb: t("Resume it"), send: () => send(kind, name, "resume") };
    ask(t("Resume {name}?", { name }), t("All that it has held back goes ahead."), command);
  });

/**
 * For the page of a workflow or an agent: a button that pauses it, or a notice of its pause.
 * @param {Pause[]} pauses
 * @param {string} kind
 * @param {string} name
 */
export function pauseControls(pauses, kind, name) {
  const pause = pauseOf(pauses, kind, name);
  if (!pause) return { button: action(t("Pause"), () => askToPause([option(kind, name)])) };
  const words = rich("Paused by {by} {time}", { by: pause.by, time: when(pause.at_ms) });
  const text = h("span", {}, h("strong", {}, words), pause.reason && ` ${pause.reason}`);
  return { notice: h("div", { class: "notice waiting" }, text, resumeButton(pause)) };
}
