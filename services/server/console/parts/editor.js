// Turns a JSON Schema into form fields. The server has the last word on what fits.

/** @import { Json } from "../types.js" */

import { isRecord, parse } from "../api.js";
import { fill, h } from "../dom.js";
import { t, translateTerm } from "../i18n.js";
import { line, term } from "../words.js";
import { field, optional, select } from "./basics.js";

/** @typedef {{element: HTMLElement, read: () => Json}} Editor `read` gives undefined for a field left empty. */
/** @typedef {{name: string, isRequired: boolean, root: Json, depth: number}} Place */

/** A schema may refer to itself. */
const MAX_DEPTH = 3;
const PROSE = /text|description|message|reason|summary|action|comment|note|goal|prompt|task/i;

/**
 * Fields, with a way to write the JSON directly.
 * @param {Json} schema
 * @param {Json} initial
 * @returns {Editor}
 */
export function editor(schema, initial) {
  const place = { name: "value", isRequired: true, root: schema, depth: 0 };
  const holder = h("div");
  const toggle = h("button", { type: "button", class: "quiet" }, t("Edit as JSON"));
  let current = editorFor(schema, initial, place);
  // The mode is a control, so that a draft has it.
  const mode = h("input", { type: "hidden" });
  toggle.hidden = current.element.matches(".json");
  mode.onchange = () => {
    current = mode.value ? jsonEditor({}, current.read(), place) : editorFor(schema, current.read(), place);
    toggle.textContent = mode.value ? t("Edit as a form") : t("Edit as JSON");
    fill(holder, current.element);
  };
  toggle.onclick = () => {
    if (mode.value && !holder.querySelector("textarea")?.reportValidity()) return;
    mode.value = mode.value ? "" : "json";
    mode.dispatchEvent(new Event("change"));
    for (const control of [mode, ...holder.querySelectorAll("input, textarea, select")]) {
      control.dispatchEvent(new Event("input", { bubbles: true }));
    }
  };
  fill(holder, current.element);
  return { element: h("div", { class: "editor" }, mode, holder, toggle), read: () => current.read() ?? null };
}

/**
 * @param {Json} written
 * @param {Json} initial
 * @param {Place} place
 * @returns {Editor}
 */
function editorFor(written, initial, place) {
  const target = /^#\/(.+)/.exec(written?.$ref ?? "")?.[1].split("/") ?? [];
  const referred = target.length ? target.reduce((part, key) => part?.[key], place.root) : null;
  const schema = { ...referred, ...written };
  const types = [schema.type ?? []].flat();
  const fits = (/** @type {boolean} */ holds) => initial == null || holds;
  const here = { ...place, isRequired: place.isRequired && !types.includes("null") };
  if (schema.enum) return choiceEditor(schema, schema.enum, initial, here);
  if (schema.properties && place.depth < MAX_DEPTH && fits(isRecord(initial)))
    return recordEditor(schema, initial, place);
  if (types.includes("string") && fits(typeof initial !== "object")) return textEditor(schema, initial, here, String);
  if (types.includes("boolean")) return choiceEditor(schema, [true, false], initial, here);
  if (types.includes("number") || types.includes("integer")) return textEditor(schema, initial, here, toNumber);
  return jsonEditor(schema, initial, here);
}

/**
 * What is no number stays text, for the server to refuse by name.
 * @param {string} text
 */
const toNumber = (text) => (/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text.trim()) ? parse(text) : text);

/**
 * @param {Json} schema
 * @param {Place} place
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control
 * @param {string} [format]
 */
function labelled(schema, { name, isRequired }, control, format) {
  const hasDefault = "default" in schema;
  control.required = isRequired && !hasDefault;
  control.dataset.name = name;
  const title = schema.title ? translateTerm(schema.title) : term(name);
  const ifEmpty = hasDefault && t("{value} if left empty", { value: JSON.stringify(schema.default) });
  const hint = line(schema.description && translateTerm(schema.description), format, ifEmpty);
  return field(control.required ? title : optional(title), control, hint);
}

/**
 * @param {Json} schema
 * @param {Json} initial
 * @param {Place} place
 * @returns {Editor}
 */
function recordEditor(schema, initial, place) {
  /** @type {string[]} */
  const required = schema.required ?? [];
  const members = [...new Set([...required, ...Object.keys(schema.properties)])].map((name) => {
    const isRequired = place.isRequired && required.includes(name);
    const inner = { ...place, name, isRequired, depth: place.depth + 1 };
    const given = initial && Object.hasOwn(initial, name) ? initial[name] : undefined;
    return { name, ...editorFor(schema.properties[name], given, inner) };
  });
  const read = () => {
    const values = new Map(Object.entries(initial ?? {}));
    for (const { name, read: readMember } of members) {
      const value = readMember();
      const types = [schema.properties[name]?.type].flat();
      if (value !== undefined) values.set(name, value);
      else if (place.isRequired && required.includes(name) && types.includes("null")) values.set(name, null);
      else if (values.get(name) !== null) values.delete(name);
    }
    return values.size || place.isRequired || initial ? Object.fromEntries(values) : undefined;
  };
  const legend = place.depth > 0 && h("legend", {}, schema.title ?? term(place.name));
  const fields = members.map((member) => member.element);
  return { element: h(legend ? "fieldset" : "div", { class: "fields" }, legend, fields), read };
}

/**
 * @param {Json} schema
 * @param {Json} initial
 * @param {Place} place
 * @param {(text: string) => Json} convert
 * @returns {Editor}
 */
function textEditor(schema, initial, place, convert) {
  const text = typeof initial === "string" ? initial : initial == null ? "" : JSON.stringify(initial);
  const isProse = convert === String && !schema.format && (PROSE.test(place.name) || text.includes("\n"));
  const isDate = schema.format === "date" && /^(\d{4}-\d\d-\d\d)?$/.test(text);
  const control = isProse ? h("textarea", { rows: 3 }) : h("input", { type: isDate ? "date" : "text" });
  control.value = text;
  const shown = control.value;
  const time = schema.format === "date-time" ? "2027-05-04T13:30:00Z" : schema["x-date"] && "2027-05-04 13:30";
  const example = time && t("Such as {example}", { example: time });
  // What is untouched keeps its type and its line ends.
  const read = () =>
    control.value === shown ? (initial ?? undefined) : control.value ? convert(control.value) : undefined;
  return { element: labelled(schema, place, control, example), read };
}

/**
 * @param {Json} schema
 * @param {Json[]} choices
 * @param {Json} initial
 * @param {Place} place
 * @returns {Editor}
 */
function choiceEditor(schema, choices, initial, place) {
  const textOf = (/** @type {Json} */ choice) =>
    typeof choice === "boolean"
      ? choice
        ? t("Yes")
        : t("No")
      : typeof choice === "string"
        ? choice
        : JSON.stringify(choice);
  const texts = new Map(
    [...choices, initial].filter((it) => it !== undefined).map((it) => [JSON.stringify(it), textOf(it)]),
  );
  const control = select("", [["", ""], ...texts], JSON.stringify(initial));
  return { element: labelled(schema, place, control), read: () => (control.value ? parse(control.value) : undefined) };
}

/**
 * @param {Json} schema
 * @param {Json} initial
 * @param {Place} place
 * @returns {Editor}
 */
function jsonEditor(schema, initial, place) {
  const control = h("textarea", { class: "code", rows: place.depth ? 2 : 6, spellcheck: "false" });
  control.value = JSON.stringify(initial, null, 2) ?? "";
  const read = () => {
    try {
      control.setCustomValidity("");
      return control.value.trim() ? parse(control.value) : undefined;
    } catch (mistake) {
      control.setCustomValidity(t("This is not JSON: {cause}", { cause: String(mistake) }));
      return undefined;
    }
  };
  control.oninput = read;
  const element = labelled(schema, place, control, schema.type ? `JSON (${[schema.type].flat().join(", ")})` : "JSON");
  element.classList.add("json");
  return { element, read };
}

/**
 * The JSON merge patch from one value to another. It leaves out what is unchanged, masked values included.
 * @param {Json} before
 * @param {Json} after
 * @returns {Json}
 */
export function patchBetween(before, after) {
  if (!isRecord(before) || !isRecord(after)) return after ?? null;
  const names = [...new Set([...Object.keys(before), ...Object.keys(after)])];
  const changed = names.filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
  return Object.fromEntries(changed.map((name) => [name, patchBetween(before[name], after[name])]));
}
