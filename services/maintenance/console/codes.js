// The code tables, and the names of a report's fields and codes.

/** @import { Code, CodeLists, Coding, Changes } from "./types.js" */

import { get } from "../api.js";
import { language, t } from "../i18n.js";

/** @type {Record<string, string>} */
export const FIELD_NAMES = {
  is_failure: t("Failure"),
  equipment_class: t("Equipment class"),
  failure_mode: t("Failure mode"),
  mechanism: t("Mechanism"),
  cause: t("Cause"),
  detection_method: t("Detection method"),
  activity: t("Activity"),
  site_code: t("Site code"),
};

/** @type {CodeLists?} */
let known = null;

/** Reads the lists afresh, since corrections add site codes. */
export async function loadCodes() {
  known = /** @type {CodeLists} */ (await get(["maintenance", "codes"]));
  return known;
}

/** Makes sure that `codeName` knows the Chinese names. */
export const loadNames = async () => language === "zh" && !known && loadCodes();

/**
 * @param {string} field
 * @param {Code} code
 */
export function codeName(field, { code, name }) {
  const listed = language === "zh" ? known?.iso14224[field].find((it) => it.code === code) : null;
  return `${listed?.chinese_name || name} (${code})`;
}

/**
 * Each field's value, as a correction would give it.
 * @param {Coding} coding
 * @returns {Changes}
 */
export function valuesOf({ is_failure, iso14224, site_code }) {
  const codes = Object.entries(iso14224).map(([field, it]) => [field, it?.code ?? null]);
  return { is_failure, ...Object.fromEntries(codes), site_code };
}

/**
 * One field of a coding, in words.
 * @param {Coding} coding
 * @param {string} field
 */
export function describe({ is_failure, iso14224, site_code }, field) {
  if (field === "is_failure") return is_failure === null ? t("Not understood") : is_failure ? t("Yes") : t("No");
  const code = iso14224[field];
  return (field === "site_code" ? site_code : code && codeName(field, code)) ?? t("Not known");
}
