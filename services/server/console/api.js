// Calls to the server. A token lives in this tab alone, and a login's session in a cookie that no script can read.

/** @import { Json } from "./types.js" */

import { language, t } from "./i18n.js";

const TOKEN = "belay-token";
const RAW = /** @type {any} */ (JSON);

/** The server takes the cookie for a command only with this header, which no other site can send. */
export const CONSOLE_HEADERS = { "x-belay-console": "1" };

export const session = { name: /** @type {string?} */ (null), mayAct: false, mayErase: false };

export class Refusal extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} message
   * @param {string?} [heading] The kind of error in the console's language, if the message is in another.
   */
  constructor(status, message, heading) {
    super(message);
    this.status = status;
    this.heading = heading;
  }
}

/**
 * The server's own messages are in English.
 * @param {number} status
 */
function headingOf(status) {
  /** @type {Record<number, string>} */
  const headings = {
    400: t("The request is not valid"),
    401: t("You are not signed in"),
    403: t("You may not do this"),
    404: t("Not found"),
    408: t("The request took too long"),
    409: t("This cannot be done as things stand"),
    410: t("This is no longer there"),
    413: t("The request is too large"),
    422: t("The input was rejected"),
    429: t("Too many requests. Try again later"),
    503: t("Belay cannot do this now. Try again later"),
  };
  return language === "en" ? null : (headings[status] ?? t("The server answered {status}.", { status }));
}

/** @param {RequestInit} request */
function noAnswer({ method }) {
  const message = method
    ? t("No answer came, so the command may or may not have been carried out. Look before you send it again.")
    : t("Belay does not answer. Check that `belay serve` is running, and the network.");
  return new Refusal(0, message);
}

/**
 * Returns whether the tab had a token before.
 * @param {string?} token
 */
export function setToken(token) {
  const hadToken = sessionStorage.getItem(TOKEN) !== null;
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
  return hadToken;
}

/**
 * Keeps every digit of an integer that is too long for JavaScript, where the browser can.
 * @param {string} text
 * @returns {Json}
 */
export function parse(text) {
  if (!RAW.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: Json, context: {source: string}) => Json} */
  const revive = (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? RAW.rawJSON(source) : value;
  return RAW.parse(text, revive);
}

/** @param {Json} value */
export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !RAW.isRawJSON?.(value);

/** @param {Record<string, unknown>} options */
export function queryOf(options) {
  const given = Object.entries(options).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string[]} path
 * @param {Record<string, unknown>} options
 * @param {RequestInit} request
 */
export async function send(path, options, request) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : CONSOLE_HEADERS);
  const address = `v1/${path.map(encodeURIComponent).join("/")}${queryOf(options)}`;
  const response = await fetch(address, { ...request, headers }).catch(() => {
    throw noAnswer(request);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const { status } = response;
  if (!problem?.error?.message) throw new Refusal(status, t("The server answered {status}.", { status }));
  throw new Refusal(status, problem.error.message, headingOf(status));
}

/** @type {(path: string[], options: Record<string, unknown>, request: RequestInit) => Promise<Json>} */
async function exchange(path, options, request) {
  const response = await send(path, options, request);
  const text = await response.text().catch(() => {
    throw noAnswer(request);
  });
  return parse(text);
}

/**
 * @param {string[]} path
 * @param {Record<string, unknown>} options
 */
export const get = (path, options = {}) => exchange(path, options, {});

/**
 * @param {string[]} path
 * @param {Json} body
 * @param {Record<string, unknown>} options
 */
export function post(path, body, options = {}) {
  const by = session.name ? null : "console";
  return exchange(path, { by, ...options }, { method: "POST", body: JSON.stringify(body) });
}
