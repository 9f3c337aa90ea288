// A safety matter, which gets its report only once a person has said what was done.

/** @import { OpenRequest, Request } from "../types.js" */

import { fold, h } from "../dom.js";
import { t } from "../i18n.js";
import { facts, field, when } from "../parts/basics.js";
import { commandForm } from "../parts/form.js";
import { assetLink } from "./parts.js";

/** @param {Request} request */
export const isSafetyMatter = (request) =>
  request.error_name === "SAFETY_MATTER" && Array.isArray(request.original_input?.hazards);

/** @param {string[]} hazards */
export const hazardNotice = (hazards) =>
  h("p", { class: "notice failed" }, h("span", {}, h("strong", {}, t("Hazard")), " ", hazards.join(", ")));

/** @param {OpenRequest} open */
export function safetyView({ request, story, send, standardForm }) {
  const { text, device_id, hazards } = request.original_input;
  const done = h("textarea", { rows: 3, required: true });
  const answer = async () => {
    if (!done.value.trim()) throw new Error(t("Say what was done to make the area safe."));
    await send({ output: { action_taken: done.value.trim() } });
  };
  return [
    h(
      "div",
      { class: "stack report" },
      h("h2", {}, t("Safety matter")),
      hazardNotice(hazards),
      h("blockquote", { class: "text" }, [text, story.input?.long_text].filter(Boolean).join("\n\n")),
      facts([
        [t("Asset"), device_id && assetLink(device_id)],
        [t("Waiting since"), when(request.opened_at_ms)],
      ]),
    ),
    h(
      "div",
      { class: "stack" },
      commandForm(
        { verb: t("Record the action"), send: answer },
        field(t("Action taken"), done, t("Make the area safe first. If there is no hazard, say why.")),
      ),
      fold({}, t("Other answers"), standardForm),
    ),
  ];
}
