// An asset's sensors with its failures across them, and the healthy period that they are judged against.

/** @import { Failure, Period, Signal } from "./types.js" */

import { get, post } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { oneAtATime } from "../live.js";
import { action, field, notice, select, toastError } from "../parts/basics.js";
import { ask } from "../parts/form.js";
import { nameInput, plantTime, signature } from "./parts.js";
import { plot } from "./plot.js";

/**
 * @typedef {object} Plots
 * @property {Period?} window
 * @property {Signal[]} signals
 * @property {number} left_out
 * @property {string[]} ambiguous_devices
 * @property {(Period & {by: string?})?} healthy
 */

/** Readings are no run's changes, and a month of them is slow to read, so they have a pace of their own. */
const REFRESH_MS = 30_000;

/**
 * @param {string} asset
 * @param {AbortSignal} signal
 */
export function readingsPanel(asset, signal) {
  const days = select(
    "days",
    [
      ["1", t("Last day of readings")],
      ["7", t("Last 7 days")],
      ["30", t("Last 30 days")],
      ["365", t("Last year")],
    ],
    "30",
  );
  days.ariaLabel = t("Period");
  const errorBox = h("div");
  const body = h("div", { class: "stack" });
  const element = h(
    "div",
    { class: "stack" },
    h("div", { class: "heading" }, h("h3", {}, t("Sensors")), days),
    errorBox,
    body,
  );
  /** @type {Plots?} */
  let plots = null;
  /** @type {Failure[]} */
  let failures = [];

  const draw = () => update(body, [plots, failures], () => plots && lanes(asset, plots, failures, load));
  const read = async () => {
    plots = await get(["maintenance", "assets", asset, "readings"], { days: days.value });
    days.hidden = !plots?.window;
    fill(errorBox);
    draw();
  };
  /** @type {() => Promise<void>} */
  const load = oneAtATime(() => read().catch((error) => fill(errorBox, notice(error))));
  days.onchange = load;
  const timer = setInterval(() => document.hidden || load(), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  load();
  const mark = (/** @type {Failure[]} */ all) => {
    failures = all;
    draw();
  };
  return { element, mark };
}

/**
 * @param {string} asset
 * @param {Plots} plots
 * @param {Failure[]} failures
 * @param {() => Promise<void>} reload
 */
function lanes(asset, { window, signals, left_out, ambiguous_devices, healthy }, failures, reload) {
  if (!window) {
    const several = t("Several devices have this name: {devices}", { devices: ambiguous_devices.join(", ") });
    return h(
      "p",
      { class: "muted" },
      ambiguous_devices.length > 0 ? several : t("No readings are recorded for this asset."),
    );
  }
  const marks = failures.map(({ id, at_ms, text }) => ({ at_ms, title: `${id}: ${text}` }));
  const send = async (/** @type {{from?: string, to?: string}} */ period) => {
    await post(["maintenance", "assets", asset, "healthy"], period, signature());
    await reload();
  };
  const ends = healthy && {
    from: plantTime(healthy.from),
    to: plantTime(healthy.to),
    by: healthy.by ?? "maintenance.toml",
  };
  const about = ends
    ? t("Healthy from {from} to {to}, as pinned by {by}.", ends)
    : t("No healthy period is pinned, so readings are compared with the days before them.");
  return [
    h(
      "div",
      { class: "lanes" },
      signals.map((signal) => plot(signal, window, { marks, shaded: healthy })),
    ),
    left_out > 0 && h("p", { class: "muted" }, t("Signals that are not shown: {n}", { n: left_out })),
    h(
      "div",
      { class: `notice ${healthy ? "succeeded" : "cancelled"}` },
      h("span", {}, about),
      h(
        "span",
        { class: "row" },
        action(t("Pin a healthy period"), () => pin(healthy, send)),
        healthy?.by && action(t("Unpin"), () => send({}).catch(toastError)),
      ),
    ),
  ];
}

/**
 * @param {Period?} present
 * @param {(period: {from: string, to: string}) => Promise<void>} send
 */
function pin(present, send) {
  const input = (/** @type {string | undefined} */ at) =>
    h("input", { type: "datetime-local", required: true, value: at?.slice(0, 16) });
  const from = input(present?.from);
  const to = input(present?.to);
  ask(
    t("Pin a healthy period"),
    t(
      "Later tickets and the watch compare this asset's readings with that period, which is kept for good. Give the plant's own time.",
    ),
    { verb: t("Pin it"), send: () => send({ from: from.value, to: to.value }) },
    h("div", { class: "fields" }, field(t("Start"), from), field(t("End"), to)),
    nameInput(),
  );
}
