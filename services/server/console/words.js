// Times, amounts and names, as people read them.

/** @import { Request, Usage } from "./types.js" */

import { locale, translateTerm } from "./i18n.js";

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** @param {number} ms */
export const ago = (ms) => (Date.now() - ms < 60_000 ? "just now" : `${duration(Date.now() - ms)} ago`);

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toLocaleString(locale, { dateStyle: "medium", timeStyle: "medium" });

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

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

/** @param {Usage} usage */
export function spending({ steps, input_tokens, output_tokens, cost }) {
  const tokens = `${input_tokens.toLocaleString()} tokens in, ${output_tokens.toLocaleString()} out`;
  return [count(steps, "model call"), tokens, cost > 0 && `cost ${cost.toFixed(4)}`].filter(Boolean).join(" · ");
}

/** @param {Request} request */
export function cause(request) {
  if (request.kind === "approval") return `Approval to call ${request.failed_subagent}`;
  if (request.kind === "signal") return request.prompt || `The signal ${request.signal}`;
  return label(request.error_name ?? "error");
}
