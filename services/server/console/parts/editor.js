// Turns a JSON Schema into form fields. The server has the last word on what fits.

/** @import { Json } from "../types.js" */

import { isRecord, parse } from "../api.js";
import { fill, h } from "../dom.js";
import { label } from "../words.js";
import { field, select } from "./basics.js";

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
  const toggle = h("button", { type: "button", class: "quiet" }, "Edit as JSON");
  let current = editorFor(schema, initial, place);
  let isJson = false;
  toggle.hidden = current.element.matches(".json");
  toggle.onclick = () => {
    if (isJson && !holder.querySelector("textarea")?.reportValidity()) return;
    isJson = !isJson;
    current = isJson ? jsonEditor({}, current.read(), place) : editorFor(schema, current.read(), place);
    toggle.textContent = isJson ? "Edit as a form" : "Edit as JSON";
    fill(holder, current.element);
  };
  fill(holder, current.element);
  return { element: h("div", { class: "editor" }, holder, toggle), read: () => current.read() ?? null };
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
  const title = [schema.title ?? label(name), !control.required && h("em", {}, " optional")];
  const hints = [schema.description, format, hasDefault && `${JSON.stringify(schema.default)} if left empty`];
  return field(title, control, hints.filter(Boolean).join(" · "));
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
  const legend = place.depth > 0 && h("legend", {}, schema.title ?? label(place.name));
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
  const example =
    schema.format === "date-time" ? "Such as 2027-05-04T13:30:00Z" : schema["x-date"] && "Such as 2027-05-04 13:30";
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
        ? "Yes"
        : "No"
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
      control.setCustomValidity(`This is not JSON: ${mistake}`);
      return undefined;
    }
  };
  control.oninput = read;
  const element = labelled(
    schema,
    place,
    control,
    schema.type ? `A JSON ${[schema.type].flat().join(" or ")}` : "JSON",
  );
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
