// The small pieces that every page uses.

/** @import { Child } from "../dom.js" */
/** @import { Failure, Queue } from "../types.js" */

import { queryOf, Refusal, session } from "../api.js";
import { fill, find, h } from "../dom.js";
import { locale, rich, t } from "../i18n.js";
import { ago, clock, elapsed, term } from "../words.js";

const TOAST_MS = 5000;

/**
 * @param {string[]} path
 * @param {Record<string, unknown>} options
 */
export const address = (path, options = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryOf(options)}`;

/** @param {string} runId */
export const runLink = (runId) =>
  h("a", { class: "id", href: address(["run", runId]), "data-key": `link ${runId}` }, runId);

/**
 * @param {string} status
 * @param {string} text
 */
export const pill = (status, text = term(status)) => h("span", { class: `pill ${status}` }, text);

/** @param {string} text Belay's messages put names and commands between backticks. */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {number} ms */
export const when = (ms) => h("time", { title: clock(ms), "data-ago": ms }, ago(ms));

/**
 * A running time.
 * @param {number} ms When it began.
 */
export const since = (ms) => h("time", { "data-since": ms }, elapsed(ms));

/** Brings each `when` and `since` on the page up to date. */
export function tick() {
  for (const time of document.querySelectorAll("time")) {
    const { ago: at, since: began } = time.dataset;
    const text = at ? ago(Number(at)) : began && elapsed(Number(began));
    if (text && text !== time.textContent) time.textContent = text;
  }
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child[]} actions
 */
export const heading = (title, subtitle, ...actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), subtitle && h("p", { class: "muted" }, subtitle)),
    h("div", { class: "row" }, ...actions),
  );

/**
 * @param {string} title
 * @param {Child[]} content
 */
export const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), ...content);

/**
 * @param {string} title
 * @param {string} advice
 * @param {Child} [action]
 */
export const empty = (title, advice, action) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, prose(advice)), action);

/**
 * @param {unknown} error
 * @param {Child} [action]
 */
export function notice(error, action) {
  const message = error instanceof Error ? error.message : String(error);
  const sentence = message.charAt(0).toUpperCase() + message.slice(1);
  const title = error instanceof Refusal && error.heading;
  const detail = h("p", { lang: title ? "en" : null }, prose(sentence));
  const words = title ? h("div", {}, h("strong", {}, title), detail) : detail;
  return h("div", { class: "notice failed", role: "alert" }, words, action);
}

/** @param {Error} error */
export const errorText = (error) =>
  [error instanceof Refusal && error.heading, error.message].filter(Boolean).join(": ");

/** @param {Error} error */
export const toastError = (error) => toast(errorText(error));

/** @param {Failure} error */
export const failure = ({ code, name, message }) =>
  h("p", { class: "notice failed" }, h("span", {}, h("strong", {}, `${code} ${name}`), " ", message));

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  const items = given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts" }, items);
}

/**
 * At phone width each row becomes a block.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const titles = columns.map((column) => h("th", { scope: "col" }, column));
  const cell = (/** @type {Child} */ content, /** @type {number} */ index) =>
    h("td", { "data-column": columns[index] }, content);
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, body));
}

/**
 * A button that a viewer cannot press.
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {string} [look]
 */
export function action(text, onclick, look) {
  const title = session.mayAct ? null : t("This needs an operator's token.");
  return h(
    "button",
    { type: "button", class: look, onclick, disabled: !session.mayAct, title, "data-key": text },
    text,
  );
}

/**
 * @param {string} name
 * @param {[string, string][]} options Each value, and its text.
 * @param {string?} chosen
 */
export function select(name, options, chosen) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { name }, items);
}

/**
 * @param {Child} title
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export const field = (title, control, hint) =>
  h("label", { class: "field" }, h("span", {}, title), control, hint && h("small", {}, hint));

/** @param {string} title The title of a field that may be left empty. */
export const optional = (title) => [title, h("em", {}, " ", t("optional"))];

/** @param {string} text */
export function toast(text) {
  const message = h("p", {}, text);
  fill(find("#toast"), message);
  setTimeout(() => message.remove(), TOAST_MS);
}

/** @param {Queue[]} queues Those with a person's part in them come first. */
export function queueCards(queues) {
  const isSignal = (/** @type {Queue} */ queue) => queue.kinds.every((kind) => kind === "signal");
  const sorted = queues.toSorted((a, b) => Number(isSignal(a)) - Number(isSignal(b)) || b.runs - a.runs);
  const cards = sorted.map((queue) => {
    const { workflow, state, errors, kinds, runs } = queue;
    const href = address(["inbox"], {
      workflow,
      state,
      error: errors[0],
      waits_for: isSignal(queue) ? "signal" : null,
    });
    return h(
      "a",
      { class: `queue ${isSignal(queue) ? "running" : "waiting"}`, href, "data-key": href },
      h("b", {}, runs.toLocaleString(locale), runs >= 10_000 && "+"),
      h("strong", {}, (errors.length ? errors : kinds).map(term).join(", ")),
      h("small", {}, `${workflow} › ${state} · `, rich("oldest {time}", { time: when(queue.oldest_started_at_ms) })),
    );
  });
  return cards.length > 0 && h("nav", { class: "queues", "aria-label": t("What waits, by cause") }, cards);
}
