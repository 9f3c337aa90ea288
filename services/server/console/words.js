// Times, amounts and names, as people read them.

/** @import { Request, Usage } from "./types.js" */

import { locale, t, translateTerm } from "./i18n.js";

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return t("{n} ms", { n: Math.round(seconds * 1000) });
  if (seconds < 60) return t("{n} s", { n: Number(seconds.toFixed(seconds < 10 ? 1 : 0)) });
  if (seconds < 3600) return t("{n} min", { n: Math.floor(seconds / 60) });
  if (seconds < 172_800) return t("{n} h", { n: Number((seconds / 3600).toFixed(1)) });
  return t("{n} days", { n: Math.floor(seconds / 86_400) });
}

/**
 * The time since a moment, in units that are seen to move.
 * @param {number} ms
 */
export function elapsed(ms) {
  const seconds = Math.floor(Math.max(Date.now() - ms, 0) / 1000);
  if (seconds >= 3600) return duration(seconds * 1000);
  const rest = t("{n} s", { n: seconds % 60 });
  return seconds < 60 ? rest : `${duration(seconds * 1000)} ${rest}`;
}

/**
 * A moment in the past or the future, counted from now.
 * @param {number} ms
 */
export function ago(ms) {
  const past = Date.now() - ms;
  // The server's clock may be a little ahead of this one.
  if (past < -5000) return t("in {time}", { time: duration(-past) });
  return past < 60_000 ? t("just now") : t("{time} ago", { time: duration(past) });
}

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toLocaleString(locale, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} name Such as `device_id`, `StepOpened` or `IN_DOUBT`. */
export function label(name) {
  const words = name.replace(/([a-z])([A-Z])/g, "$1 $2").replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1).toLowerCase();
}

/**
 * The label of a name that Belay or an application defines, such as a status, in the console's language.
 * @param {string} name
 */
export const term = (name) => translateTerm(label(name));

/**
 * Joins the parts that have a value into one line.
 * @param {unknown[]} parts
 */
export const line = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * A small cost keeps its first digits, so that it never reads as zero.
 * @param {Usage?} [usage]
 */
export function cost(usage) {
  /** @type {Intl.NumberFormatOptions} */
  const digits = { maximumFractionDigits: 4, maximumSignificantDigits: 3, roundingPriority: "morePrecision" };
  return usage?.cost ? t("cost {amount}", { amount: usage.cost.toLocaleString(locale, digits) }) : null;
}

/** @param {Usage} usage */
export const spending = (usage) =>
  line(
    t("{n} model call|{n} model calls", { n: usage.steps }),
    t("{input} tokens in, {output} out", { input: usage.input_tokens, output: usage.output_tokens }),
    cost(usage),
  );

/** @param {Request} request */
export function cause(request) {
  if (request.kind === "approval") return t("Approval to call {agent}", { agent: request.failed_subagent });
  if (request.kind === "signal") return request.prompt || t("The signal {name}", { name: request.signal });
  return term(request.error_name ?? "error");
}

/**
 * @param {string} answer
 * @param {string?} by
 */
export function answeredBy(answer, by) {
  if (answer === "approve") return t("Approved by {by}", { by });
  if (answer === "reject") return t("Rejected by {by}", { by });
  if (answer === "retry") return t("Retried by {by}", { by });
  return answer === "fail" ? t("Given up by {by}", { by }) : t("Answered by {by}", { by });
}
