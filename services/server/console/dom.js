// Builds elements. A string always becomes a text node, so nothing that a user wrote can be markup.

import { replaceKeepingPlace } from "./carry.js";

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  fill(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * @param {ParentNode} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const shown = children.flat(2).filter((child) => child != null && child !== false);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : String(child))));
}

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws again only if the data has changed, and keeps the reader's place. Give the items of a list a `data-key`.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => Child} draw
 */
export function update(element, data, draw) {
  const text = JSON.stringify(data);
  if (drawnFrom.has(element) && drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  const drawing = document.createDocumentFragment();
  fill(drawing, draw());
  replaceKeepingPlace(element, drawing);
}

/**
 * A section whose content is drawn only once it is unfolded.
 * @param {Attributes} attributes
 * @param {Child} summary
 * @param {() => Child} draw
 */
export function fold(attributes, summary, draw) {
  const body = h("div");
  const details = h("details", attributes, h("summary", {}, summary), body);
  const reveal = () => details.open && !body.hasChildNodes() && fill(body, draw());
  details.addEventListener("toggle", reveal);
  reveal();
  return details;
}
