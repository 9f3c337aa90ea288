// A JSON Schema, as a list of its fields.

/** @import { Json } from "../types.js" */

import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { table } from "./basics.js";
import { valueView } from "./value.js";

/** @param {Json} schema */
export function schemaView(schema) {
  if (!Object.keys(schema ?? {}).length) return h("p", { class: "muted" }, t("Anything"));
  const rows = Object.entries(schema.properties ?? {}).map(([name, part]) => [
    [h("code", {}, name), schema.required?.includes(name) && h("small", { class: "muted" }, " ", t("required"))],
    [
      (part.enum ?? [part.type ?? t("Anything")].flat()).map(String).join(", "),
      part.description && h("small", { class: "excerpt" }, part.description),
    ],
  ]);
  return h(
    "div",
    { class: "stack" },
    rows.length > 0 && table([t("Field"), t("Type")], rows),
    fold({ open: !rows.length }, t("The whole schema"), () => valueView(schema)),
  );
}
