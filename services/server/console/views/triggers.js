// The schedules and the topics that start or change runs, and how far each has come.

/** @import { Page } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { locale, t } from "../i18n.js";
import { poll } from "../live.js";
import { address, card, empty, heading, pill, prose, runLink, table, when } from "../parts/basics.js";
import { term } from "../words.js";

/** A time that is this far past should have been run. */
const OVERDUE_MS = 60_000;

/**
 * @typedef {object} Trigger
 * @property {string} workflow
 * @property {string} name
 * @property {string} action
 * @property {string?} topic
 * @property {number?} lag
 * @property {string?} cron
 * @property {string?} timezone
 * @property {string?} missed
 * @property {number?} next_at_ms
 * @property {number?} last_at_ms
 * @property {string?} last_run_id
 * @property {string?} problem
 */

/** @param {Page} page */
export async function triggers({ root, signal, follow }) {
  const content = h("div", { class: "stack" });
  fill(root, heading(t("Triggers"), t("The schedules and the topics that start or change runs.")), content);
  const refresh = await follow(async () => {
    /** @type {Trigger[]} */
    const all = await get(["triggers"]);
    const schedules = all.filter((it) => it.cron).map(scheduleRow);
    const topics = all.filter((it) => it.topic).map(topicRow);
    const scheduleColumns = [t("Name"), t("Health"), t("Schedule"), t("Next"), t("Last run"), t("After an outage")];
    const topicColumns = [t("Name"), t("Health"), t("Topic"), t("Does"), t("Unread"), t("Last record")];
    update(content, [all, all.map(isOverdue)], () => [
      schedules.length > 0 && card(t("Schedules"), table(scheduleColumns, schedules)),
      topics.length > 0 && card(t("Topics"), table(topicColumns, topics)),
      !all.length && empty(t("No triggers"), t("Add `triggers` to a workflow, each with a `cron` or a `topic`.")),
    ]);
  });
  poll(refresh, signal);
}

/** @param {Trigger} trigger */
const isOverdue = ({ next_at_ms }) => next_at_ms !== null && Date.now() - next_at_ms > OVERDUE_MS;

/** @param {Trigger} trigger */
function firstCells(trigger) {
  const { workflow, name, problem } = trigger;
  const link = h("a", { href: address(["workflows", workflow]), "data-key": `${workflow} ${name}` }, workflow);
  const health = isOverdue(trigger) ? pill("waiting", t("Overdue")) : pill("succeeded", t("Healthy"));
  return [
    [h("strong", {}, name), h("small", { class: "excerpt" }, link)],
    problem ? [pill("failed", t("Has a problem")), h("small", { class: "problem" }, prose(problem))] : health,
  ];
}

/** @param {Trigger} trigger */
function scheduleRow(trigger) {
  const { cron, timezone, missed, next_at_ms, last_at_ms, last_run_id } = trigger;
  const afterOutage = { all: t("Runs each missed time"), none: t("Skips missed times") }[missed ?? ""];
  return [
    ...firstCells(trigger),
    [h("code", {}, cron), h("small", { class: "excerpt" }, timezone)],
    next_at_ms ? [when(next_at_ms), h("small", { class: "excerpt" }, inZone(next_at_ms, timezone))] : t("Never"),
    last_at_ms
      ? [when(last_at_ms), last_run_id && h("small", { class: "excerpt" }, runLink(last_run_id))]
      : t("Not yet"),
    afterOutage ?? t("Runs the latest missed time"),
  ];
}

/**
 * Gives a time as the schedule's own clock shows it. A browser may not know the zone, and then it uses its own.
 * @param {number} ms
 * @param {string?} zone
 * @returns {string}
 */
function inZone(ms, zone) {
  try {
    const timeZone = zone ?? undefined;
    return new Date(ms).toLocaleString(locale, {
      timeZone,
      month: "short",
      day: "numeric",
      hour: "2-digit",
      minute: "2-digit",
      timeZoneName: "short",
    });
  } catch {
    return inZone(ms, null);
  }
}

/** @param {Trigger} trigger */
function topicRow(trigger) {
  const { topic, action, lag, last_at_ms } = trigger;
  const unread = lag === null ? t("Not known") : lag.toLocaleString(locale);
  return [
    ...firstCells(trigger),
    h("code", {}, topic),
    term(action),
    unread,
    last_at_ms ? when(last_at_ms) : t("Not yet"),
  ];
}
