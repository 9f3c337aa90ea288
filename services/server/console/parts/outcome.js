// What follows from a command: its warnings, and what is and is not undone.

/** @import { CommandResult, Forecast, Run } from "../types.js" */

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { rich, t } from "../i18n.js";
import { onChange } from "../live.js";
import { notice, pill, prose, runLink, toast } from "./basics.js";
import { effectsView, hasEffects, isUnwound } from "./effects.js";
import { openDialog } from "./form.js";

/**
 * The run is read first, so that an ended run is never shown with a forecast from before its end.
 * @param {string} runId
 */
async function readEnding(runId) {
  /** @type {Run} */
  const { status } = await get(["runs", runId]);
  /** @type {Forecast} */
  const forecast = await get(["runs", runId, "effects"]);
  return { runId, status, forecast };
}

/** @param {Awaited<ReturnType<typeof readEnding>>} ending */
function endingView({ runId, status, forecast }) {
  const run = runLink(runId);
  const progress =
    status === "waiting"
      ? rich("{run} cannot end until a person answers it.", { run })
      : rich("{run} is being stopped and undone.", { run });
  return [h("p", {}, pill(status), " ", isUnwound(status) ? run : progress), effectsView(forecast, isUnwound(status))];
}

/**
 * Confirms a command. If there is something that a person must read, it stays until they close it.
 * @param {string} title
 * @param {CommandResult} result
 */
export async function showOutcome(title, { run_id, warnings = [] }) {
  const effects = h("div", { class: "stack" });
  const refresh = () =>
    readEnding(run_id).then(
      (it) => update(effects, it, () => isUnwound(it.forecast.ends_as) && hasEffects(it.forecast) && endingView(it)),
      (error) => update(effects, error.message, () => notice(error)),
    );
  await refresh();
  if (!effects.hasChildNodes() && !warnings.length) return toast(title);

  const notices = warnings.map((text) =>
    h("p", { class: "notice waiting" }, h("span", {}, h("strong", {}, t("Warning")), " ", prose(text))),
  );
  const close = h("div", { class: "row" }, h("button", { class: "primary", autofocus: true }, t("Close")));
  const { signal } = openDialog(title, h("form", { class: "stack", method: "dialog" }, effects, notices, close));
  onChange(refresh, signal, run_id);
  // The run may have moved while it was being read.
  refresh();
}
