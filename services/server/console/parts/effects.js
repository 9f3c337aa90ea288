// What becomes of a run's side effects: which are undone, which will be, and which will not.

/** @import { Forecast, RemainingEffect } from "../types.js" */

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { rich, t } from "../i18n.js";
import { oneAtATime } from "../live.js";
import { notice } from "./basics.js";

const MAX_EFFECTS_SHOWN = 20;

/** @param {string?} status */
export const isUnwound = (status) => status === "failed" || status === "cancelled";

/**
 * Counts the effects that read alike, as those of a loop or of many runs do.
 * @param {RemainingEffect[]} effects
 */
function grouped(effects) {
  /** @type {Map<string, RemainingEffect & {times: number}>} */
  const groups = new Map();
  for (const effect of effects) {
    const key = JSON.stringify(effect);
    groups.set(key, { ...effect, times: (groups.get(key)?.times ?? 0) + 1 });
  }
  return [...groups.values()];
}

/**
 * @param {Forecast[]} all
 * @returns {Forecast}
 */
export const joinForecasts = (all) => ({
  ends_as: null,
  undone: all.flatMap((it) => it.undone),
  to_undo: all.flatMap((it) => it.to_undo),
  may_undo: all.flatMap((it) => it.may_undo),
  not_undone: all.flatMap((it) => it.not_undone),
});

/**
 * @param {string} title
 * @param {string} tone
 * @param {RemainingEffect[]} effects
 */
function effectList(title, tone, effects) {
  const groups = grouped(effects);
  const items = groups.slice(0, MAX_EFFECTS_SHOWN).map(({ agent, state, uncertain, times }) => {
    const names = { agent: h("code", {}, agent), state };
    const words =
      uncertain && tone === "failed"
        ? rich("{agent} in {state}, which may or may not have happened", names)
        : rich("{agent} in {state}", names);
    return h("li", {}, words, times > 1 && ` ×${times}`);
  });
  const rest = groups.length - items.length;
  const list = h("ul", { "aria-label": title }, items, rest > 0 && h("li", {}, t("and {n} more", { n: rest })));
  return effects.length > 0 && h("div", { class: `notice ${tone}` }, h("div", {}, h("strong", {}, title), list));
}

/** @param {Forecast} forecast */
export const hasEffects = ({ undone, to_undo, may_undo, not_undone }) =>
  undone.length + to_undo.length + may_undo.length + not_undone.length > 0;

/**
 * @param {Forecast} forecast
 * @param {boolean} hasEnded
 */
export function effectsView(forecast, hasEnded) {
  const lists = [
    effectList(hasEnded ? t("Not undone") : t("Will not be undone"), "failed", forecast.not_undone),
    effectList(t("Will be undone only if that has not happened"), "waiting", forecast.may_undo),
    effectList(t("Will be undone"), "running", forecast.to_undo),
    effectList(t("Undone"), "succeeded", forecast.undone),
  ];
  return hasEffects(forecast) && h("div", { class: "effects" }, lists);
}

/**
 * Shows what a command would undo, before it is sent.
 * @param {string} runId
 * @param {{cancel?: boolean, answer?: string, request?: string}} assumed
 */
export function forecastPanel(runId, assumed) {
  const checking = h("p", { class: "muted" }, t("Checking what would be undone…"));
  const element = h("div", { class: "stack", "aria-live": "polite" }, checking);
  /** @param {Forecast} forecast */
  const view = (forecast) => [
    !isUnwound(forecast.ends_as) && h("p", {}, t("This does not fail or cancel the run.")),
    isUnwound(forecast.ends_as) && !hasEffects(forecast) && h("p", {}, t("The run ends. It has no side effects.")),
    effectsView(forecast, false),
  ];
  const refresh = oneAtATime(() =>
    get(["runs", runId, "effects"], assumed).then(
      (forecast) => update(element, forecast, () => view(forecast)),
      (error) => update(element, error.message, () => notice(error)),
    ),
  );
  refresh();
  return { element, refresh };
}
