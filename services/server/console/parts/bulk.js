// One command for many runs.
//
// It goes to exactly the runs and requests that were counted, one by one, so none that came since is answered unseen.

/** @import { Forecast, Json, Request, Run } from "../types.js" */

import { get, parse, post, Refusal } from "../api.js";
import { fill, fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { isOutage } from "../live.js";
import { IN_DOUBT } from "./answers.js";
import { errorText, field, notice, optional, prose, runLink } from "./basics.js";
import { effectsView, joinForecasts } from "./effects.js";
import { commandForm, openDialog } from "./form.js";

const LIVE = ["queued", "running", "waiting"];
const MAX_RUNS = 5000;
const MAX_LISTED = 100;
/** A browser opens six connections to a server, and the page needs some of its own. */
const AT_ONCE = 3;

/** @typedef {{runId: string, request?: string}} Target */
/** @typedef {Record<string, unknown>} Filter */
/** @typedef {{kind: string, name: string, verb: string, effect: string, targets: Target[]}} Choice */

/**
 * @template T
 * @param {T[]} items
 * @param {AbortSignal} signal
 * @param {(item: T) => Promise<unknown>} work
 */
async function forEach(items, signal, work) {
  let next = 0;
  const lane = async () => {
    while (next < items.length && !signal.aborted) await work(items[next++]);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, lane));
}

/**
 * @param {Filter} filter
 * @param {AbortSignal} signal
 */
async function liveRuns(filter, signal) {
  /** @type {Map<string, Run>} */
  const runs = new Map();
  for (const status of LIVE.filter((it) => !filter.status || it === filter.status)) {
    /** @type {string?} */
    let after = null;
    do {
      /** @type {{lines: Run[], next: string?}} */
      const page = await get(["runs"], { ...filter, status, after, brief: true });
      for (const run of page.lines) runs.set(run.run_id, run);
      after = page.next;
      if (runs.size > MAX_RUNS) {
        throw new Error(t("More than {n} runs match. Narrow the filter, or use the command line.", { n: MAX_RUNS }));
      }
    } while (after && !signal.aborted);
  }
  return [...runs.values()];
}

/**
 * @param {Run[]} runs
 * @param {Filter} filter
 * @returns {Choice[]}
 */
function choicesFor(runs, { error }) {
  const isMeant = (/** @type {Request} */ it) =>
    !error || [String(it.error_code), it.error_name?.toUpperCase()].includes(String(error).toUpperCase());
  const requests = (/** @type {(request: Request) => boolean} */ fits) =>
    runs.flatMap(({ run_id, waiting }) =>
      waiting.filter((it) => isMeant(it) && fits(it)).map((it) => ({ runId: run_id, request: it.request_id })),
    );
  const approvals = requests((it) => it.kind === "approval");
  const all = runs.map((run) => ({ runId: run.run_id }));
  const choices = [
    {
      kind: "retry",
      name: t("Retry"),
      verb: t("Retry them"),
      effect: t("Each failed step starts over. A step in doubt is left out, since a person must look at it."),
      targets: requests((it) => it.kind === "escalation" && it.error_code !== IN_DOUBT),
    },
    {
      kind: "approve",
      name: t("Approve"),
      verb: t("Approve them"),
      effect: t("Each call goes ahead, even one that cannot be undone."),
      targets: approvals,
    },
    { kind: "reject", name: t("Reject"), verb: t("Reject them"), effect: t("No call is made."), targets: approvals },
    { kind: "signal", name: t("Signal"), verb: t("Signal them"), effect: t("Each run gets this value."), targets: all },
    { kind: "cancel", name: t("Cancel"), verb: t("Cancel them"), effect: t("Each run stops for good."), targets: all },
  ];
  return choices.filter((choice) => choice.targets.length > 0);
}

/**
 * Sums up what would be undone, or else what has been.
 * @param {Target[]} targets
 * @param {AbortSignal} signal
 * @param {(target: Target) => Filter} assumed
 */
function forecastOfAll(targets, signal, assumed) {
  const element = h("div", { class: "stack" }, h("p", { class: "muted" }, t("Checking what would be undone…")));
  /** @type {Forecast[]} */
  const all = [];
  const read = (/** @type {Target} */ target) =>
    get(["runs", target.runId, "effects"], assumed(target)).then(
      (forecast) => all.push(forecast),
      // A run that would refuse the command has nothing undone by it.
      (error) => (error.status === 409 ? null : Promise.reject(error)),
    );
  const onePerRun = [...new Map(targets.map((target) => [target.runId, target])).values()];
  forEach(onePerRun, signal, read).then(
    () =>
      fill(element, effectsView(joinForecasts(all), false) || h("p", {}, t("Nothing is undone, or left in place."))),
    (error) => fill(element, notice(error)),
  );
  return element;
}

/**
 * @param {string} title
 * @param {{runId: string, why?: string}[]} items
 */
function runFold(title, items) {
  const lines = () => [
    items.slice(0, MAX_LISTED).map(({ runId, why }) => h("li", {}, runLink(runId), why && [" ", ...prose(why)])),
    items.length > MAX_LISTED && h("li", {}, t("and {n} more", { n: items.length - MAX_LISTED })),
  ];
  return items.length > 0 && fold({}, title, () => h("ul", { class: "plain value" }, ...lines()));
}

/**
 * Sends until each target has an answer, or the server gives none. Sending again goes on from there.
 * @param {Target[]} targets
 * @param {HTMLElement} progress
 * @param {AbortSignal} signal
 */
function sender(targets, progress, signal) {
  const unsent = new Set(targets);
  /** @type {Target[]} */
  const done = [];
  /** @type {{runId: string, why: string}[]} */
  const refused = [];
  const show = () => {
    const counts = { done: done.length, refused: refused.length, total: targets.length };
    const bar = unsent.size > 0 && h("progress", { max: targets.length, value: targets.length - unsent.size });
    const words = h("p", { role: "status" }, t("{done} of {total} done, {refused} refused", counts));
    fill(progress, words, bar, unsent.size === 0 && runFold(t("Those that were refused"), refused));
  };
  return async (/** @type {(target: Target) => Promise<unknown>} */ send) => {
    const outage = new AbortController();
    await forEach([...unsent], AbortSignal.any([signal, outage.signal]), async (target) => {
      try {
        await send(target);
        done.push(target);
      } catch (error) {
        if (isOutage(error) || !(error instanceof Refusal)) return outage.abort(error);
        refused.push({ runId: target.runId, why: errorText(error) });
      }
      unsent.delete(target);
      show();
    });
    const rest = t("Belay stopped answering, with {n} to go. Send again to go on: none is done twice.", {
      n: unsent.size,
    });
    if (outage.signal.aborted) throw new Error(rest);
    return done;
  };
}

/**
 * @param {Choice} choice
 * @param {AbortSignal} signal
 * @param {(outcome: HTMLElement[]) => void} finish
 * @param {() => void} begin
 */
function choiceForm({ kind, verb, effect, targets }, signal, finish, begin) {
  const isGrave = kind === "cancel" || kind === "reject";
  const reason = h("input", { type: "text" });
  const name = h("input", { type: "text", required: true });
  const value = h("textarea", { class: "code", rows: 2, required: true }, "{}");
  const progress = h("div", { class: "stack" });
  const sendAll = sender(targets, progress, signal);
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");

  const send = async () => {
    /** @type {Json} */
    const body = kind === "signal" ? parse(value.value) : { reason: reason.value || null };
    begin();
    // What is sent again under the same key must be the same command.
    for (const control of [reason, name, value]) control.readOnly = true;
    const done = await sendAll(({ runId, request }) =>
      request
        ? post(["runs", runId, "resolve"], { ...body, request, answer: kind }, { key: `${key} ${request}` })
        : post(["runs", runId, ...(kind === "signal" ? ["signals", name.value] : ["cancel"])], body, { key }),
    );
    finish(isGrave ? [progress, forecastOfAll(done, signal, () => ({}))] : [progress]);
  };
  const fields = [
    h("p", { class: "muted" }, effect),
    runFold(t("Which runs"), targets),
    isGrave &&
      forecastOfAll(targets, signal, ({ request }) => (request ? { answer: kind, request } : { cancel: true })),
    kind === "signal" && h("div", { class: "fields" }, field(t("Name"), name), field(t("Value"), value, "JSON")),
    kind !== "signal" && field(optional(t("Reason")), reason),
    progress,
  ];
  return commandForm({ verb, look: isGrave ? "danger" : "primary", send }, fields);
}

/**
 * Offers each command that fits the live runs of a filter, with how many it would reach.
 * @param {Filter} filter
 * @param {string} [only] The one command to offer.
 */
export async function commandMany(filter, only) {
  const content = h("div", { class: "stack" }, h("p", { class: "muted" }, t("Counting the runs…")));
  const close = h("button", { type: "button", class: "quiet", onclick: () => dialog.close() }, t("Close"));
  const { dialog, signal } = openDialog(
    t("A command for many runs"),
    h("div", { class: "stack many" }, content, close),
  );
  const runs = await liveRuns(filter, signal).catch((error) => fill(content, notice(error)));
  if (!runs) return;
  const choices = choicesFor(runs, filter).filter((choice) => !only || choice.kind === only);
  if (!choices.length) return fill(content, h("p", {}, t("No live run that matches can take a command from here.")));

  const holder = h("div");
  let chosen = new AbortController();
  const choose = (/** @type {Choice} */ choice) => {
    chosen.abort();
    chosen = new AbortController();
    const finish = (/** @type {HTMLElement[]} */ outcome) => fill(content, outcome);
    const begin = () => segments.toggleAttribute("disabled", true);
    fill(holder, choiceForm(choice, AbortSignal.any([signal, chosen.signal]), finish, begin));
  };
  const radios = choices.map((choice) => {
    const radio = h("input", { type: "radio", name: "command", checked: !!only, onchange: () => choose(choice) });
    return h("label", {}, radio, t("{command} {n}", { command: choice.name, n: choice.targets.length }));
  });
  const segments = h("fieldset", { class: "segments", "aria-label": t("Command") }, radios);
  const count = t(
    "{n} live run matches. Closing this stops the sending.|{n} live runs match. Closing this stops the sending.",
    { n: runs.length },
  );
  fill(content, h("p", {}, count), segments, holder);
  if (only) choose(choices[0]);
}
