// Translates the console's texts. The English text is the key, and each console folder has a `zh.json`.

/** @import { Leaf } from "./dom.js" */

const CHOICE = "belay-language";

/** @type {Map<string, string>} */
const translations = new Map();

const preferred = [localStorage.getItem(CHOICE) ?? "", ...navigator.languages].find((tag) => /^(en|zh)\b/.test(tag));

/** The language of the console's texts. */
export const language = preferred?.startsWith("zh") ? "zh" : "en";

/** The locale for dates and numbers. It keeps the browser's region if that goes with the language. */
export const locale = navigator.languages.find((tag) => tag.startsWith(language)) ?? language;

/** Changes to the other language, which this browser then remembers. */
export function switchLanguage() {
  localStorage.setItem(CHOICE, language === "zh" ? "en" : "zh");
  location.reload();
}

/**
 * Adds the translations of one folder. Call it before importing that folder's modules.
 * @param {URL} folder
 */
export async function loadTranslations(folder) {
  if (language === "en") return;
  const response = await fetch(new URL(`${language}.json`, folder));
  // An application that has no translations speaks English.
  if (response.status === 404) return;
  for (const [english, translated] of Object.entries(await response.json())) {
    if (!translations.has(english)) translations.set(english, translated);
  }
}

/**
 * Like `t`, for a text whose values are elements.
 * @param {string} text
 * @param {Record<string, Leaf>} values
 * @returns {Leaf[]}
 */
export function rich(text, values) {
  const forms = (translations.get(text) ?? text).split("|");
  const form = values.n === 1 ? forms[0] : forms[forms.length - 1];
  return form.split(/\{(\w+)\}/).map((part, index) => {
    const value = index % 2 ? values[part] : part;
    return typeof value === "number" ? value.toLocaleString(locale) : value;
  });
}

/**
 * Translates a text, and fills in its `{names}`. A text of the form `one|many` is chosen by the value `n`.
 * Pass a literal in double quotes, so that the tests can find it.
 * @param {string} text
 * @param {Record<string, string | number | null | undefined>} values
 */
export const t = (text, values = {}) => rich(text, values).join("");

/**
 * Translates a text that arrives as data, such as a status, if a `zh.json` has the key `term:TEXT`.
 * @param {string} text
 */
export const translateTerm = (text) => translations.get(`term:${text}`) ?? text;

await loadTranslations(new URL(".", import.meta.url));
