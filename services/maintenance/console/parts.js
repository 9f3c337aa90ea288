// The small pieces that the workbench's pages share.

/** @import { Ticket } from "./types.js" */

import { send, session } from "../api.js";
import { h } from "../dom.js";
import { locale, t } from "../i18n.js";
import { address, pill, toastError } from "../parts/basics.js";
import { term } from "../words.js";

const NAME = "belay-reviewer";
/** @type {Record<string, string>} */
const TONES = { immediate: "failed", high: "waiting", normal: "running", routine: "cancelled" };

/** @param {string} urgency */
export const urgencyPill = (urgency) => pill(TONES[urgency], term(`${urgency}_urgency`));

/** @param {Ticket} ticket */
export function statePills({ state, report }) {
  if (state === "safety") return [pill("failed", t("Safety matter"))];
  if (!report) return [pill("waiting", t("Waits for an answer"))];
  if (state !== "open") return [pill("succeeded", term(state))];
  return [urgencyPill(report.recommendation.urgency), report.needs_review && pill("review", t("Needs review"))];
}

/** @param {string} id */
export const assetLink = (id) => h("a", { class: "id", href: address(["asset", id]) }, id);

/** @param {string?} [at] A date, or a time with its offset. It is shown as the plant's clocks showed it. */
export const plantTime = (at) => at?.slice(0, 16).replace("T", " ");

/** @param {number} value */
export const rounded = (value) => value.toLocaleString(locale, { maximumSignificantDigits: 3 });

/** @param {number} value */
export const whole = (value) => value.toLocaleString(locale, { maximumFractionDigits: 0 });

/** @param {number} hours */
export const span = (hours) =>
  hours < 48 ? t("{n} h", { n: rounded(hours) }) : t("{n} days", { n: rounded(hours / 24) });

/** Without a token, the server knows of a person only the name that they give. */
export function nameInput() {
  const input = h("input", { type: "text", maxlength: 100, autocomplete: "name", value: localStorage.getItem(NAME) });
  input.oninput = () => localStorage.setItem(NAME, input.value.trim());
  return !session.name && h("label", { class: "reviewer" }, t("Your name"), input);
}

/** The options that put that name on a command. */
export const signature = () => (!session.name && localStorage.getItem(NAME) ? { by: localStorage.getItem(NAME) } : {});

/**
 * A link could not send the token, so the file is fetched first.
 * @param {string} name
 * @param {Record<string, unknown>} options
 */
export function csvButton(name, options) {
  const save = async () => {
    const file = await (await send(["maintenance", name], options, {})).blob();
    const href = URL.createObjectURL(new Blob([file], { type: "text/csv" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  };
  const onclick = () => save().catch(toastError);
  return h("button", { type: "button", "data-key": name, onclick }, t("Export CSV"));
}

/**
 * Links that choose one of a few views.
 * @param {string} name
 * @param {{text: string, href: string, isChosen: boolean}[]} choices
 */
export const switcher = (name, choices) =>
  h(
    "nav",
    { class: "switcher", "aria-label": name },
    choices.map(({ text, href, isChosen }) => h("a", { href, "aria-current": String(isChosen) }, text)),
  );
