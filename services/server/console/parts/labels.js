// A run's labels, each of which leads to the runs that share it.

import { h } from "../dom.js";
import { address } from "./basics.js";

/** This is what the server takes as `label`. */
export const isSelector = (/** @type {string} */ text) =>
  /^[^=,\\]+=([^,\\]|\\.)*(,[^=,\\]+=([^,\\]|\\.)*)*$/.test(text);

/**
 * @param {Record<string, string> | undefined} labels
 * @param {Record<string, string>} [filter] The filter that a label narrows.
 */
export function labelLinks(labels, filter = {}) {
  const links = Object.entries(labels ?? {}).map(([name, value]) => {
    const others = (filter.label?.match(/([^,\\]|\\.)+/g) ?? []).filter((it) => !it.startsWith(`${name}=`));
    const label = [...others, `${name}=${value.replace(/[,\\]/g, "\\$&")}`].join(",");
    return h("a", { class: "label", href: address(["runs"], { ...filter, label }) }, `${name}: ${value}`);
  });
  return links.length > 0 && h("span", { class: "labels" }, links);
}
