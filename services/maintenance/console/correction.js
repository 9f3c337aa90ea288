// The form that corrects a report. It begins from the report as it stands, and sends only what was changed.

/** @import { Changes, Coding, Ticket } from "./types.js" */

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { field, select } from "../parts/basics.js";
import { ask } from "../parts/form.js";
import { codeName, FIELD_NAMES, loadCodes, valuesOf } from "./codes.js";
import { nameInput, signature } from "./parts.js";

/** A ticket that reports no failure has none of these. */
const FAILURE_FIELDS = ["failure_mode", "mechanism", "cause", "detection_method"];

/**
 * @param {Ticket} ticket
 * @param {{changes?: Changes, action?: string}} review With neither, it accepts the report.
 * @returns {Promise<Ticket>}
 */
export const sendReview = ({ run_id, reviews }, review) =>
  post(["maintenance", "tickets", run_id, "review"], { ...review, seen: reviews.length }, signature());

/**
 * @param {Ticket} ticket
 * @param {Coding} coding
 * @param {(ticket: Ticket) => void} recorded
 */
export async function correct(ticket, coding, recorded) {
  const lists = await loadCodes();
  const before = valuesOf(coding);
  const failure = select(
    "is_failure",
    [
      ["true", t("Yes")],
      ["false", t("No")],
    ],
    String(coding.is_failure),
  );
  if (coding.is_failure === null) failure.prepend(h("option", { value: "", selected: true }, t("Not understood")));
  const menus = Object.fromEntries(Object.keys(coding.iso14224).map((name) => [name, h("select", { name })]));

  /**
   * The chosen code stays in the list even if it no longer suits, so that nothing changes unseen.
   * @param {string} name
   * @param {string} chosen
   */
  const offer = (name, chosen) => {
    const kind = lists.iso14224.equipment_class.find((it) => it.code === menus.equipment_class.value);
    const listed = lists.iso14224[name];
    const own = coding.iso14224[name];
    const codes = [...listed, ...(own && !listed.some((it) => it.code === own.code) ? [own] : [])];
    const suits = (/** @type {string} */ code) => name !== "failure_mode" || !kind || kind.modes.includes(code);
    const options = codes
      .filter(({ code }) => code === chosen || suits(code))
      .map((it) => h("option", { value: it.code, selected: it.code === chosen }, codeName(name, it)));
    fill(menus[name], h("option", { value: "" }, t("Not known")), options);
  };
  for (const name of Object.keys(menus)) offer(name, coding.iso14224[name]?.code ?? "");
  menus.equipment_class.onchange = () => offer("failure_mode", menus.failure_mode.value);
  const enable = () => {
    for (const name of FAILURE_FIELDS) menus[name].disabled = failure.value === "false";
  };
  failure.onchange = enable;
  enable();

  const siteCode = h("input", { type: "text", list: "site-codes", maxlength: 200, value: coding.site_code });
  const siteCodes = h(
    "datalist",
    { id: "site-codes" },
    lists.site_codes.map((value) => h("option", { value })),
  );
  const done = h("textarea", { rows: 2 }, ticket.action);
  const send = async () => {
    const usable = Object.entries(menus).filter(([, menu]) => !menu.disabled);
    /** @type {Changes} */
    const after = {
      is_failure: failure.value ? failure.value === "true" : null,
      ...Object.fromEntries(usable.map(([name, menu]) => [name, menu.value || null])),
      site_code: siteCode.value.trim() || null,
    };
    const changes = Object.fromEntries(Object.entries(after).filter(([name, value]) => value !== before[name]));
    const action = done.value.trim();
    if (Object.keys(changes).length === 0 && (!action || action === ticket.action)) {
      throw new Error(t("Nothing has been changed."));
    }
    recorded(await sendReview(ticket, { changes, action }));
  };
  ask(
    t("Correct the coding"),
    t("Later tickets learn from the fields that you change, and from no others."),
    { verb: t("Record it"), send },
    h(
      "div",
      { class: "fields coding" },
      field(FIELD_NAMES.is_failure, failure),
      Object.entries(menus).map(([name, menu]) => field(FIELD_NAMES[name], menu)),
      field(FIELD_NAMES.site_code, siteCode),
      field(t("What was done"), done),
    ),
    siteCodes,
    nameInput(),
  );
}
