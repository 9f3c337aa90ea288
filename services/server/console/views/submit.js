// Starts a run from a form made of its workflow's input schema.

/** @import { Page, Workflow } from "../types.js" */

import { get, post } from "../api.js";
import { applications } from "../applications.js";
import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { address, empty, field, heading, select } from "../parts/basics.js";
import { editor } from "../parts/editor.js";
import { commandForm } from "../parts/form.js";

/** @param {Page} page */
export async function submit({ root, path: [name] }) {
  /** @type {Workflow[]} */
  const all = await get(["workflows"]);
  const wanted = name ?? applications[0]?.mainWorkflow;
  const workflow = all.find((it) => it.name === wanted) ?? all[0];
  if (!workflow) return fill(root, empty(t("No workflows"), t("Add a YAML file to the project's workflows/ folder.")));

  const choice = select(
    "workflow",
    all.map((it) => [it.name, it.name]),
    workflow.name,
  );
  choice.onchange = () => {
    location.hash = address(["submit", choice.value]);
  };
  const input = editor(workflow.input_schema ?? {}, {});
  // Sending again after a lost answer then gives the same run.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const send = async () => {
    const line = await post(["workflows", workflow.name, "runs"], input.read(), { key, source: "console" });
    location.hash = address(["run", line.run_id]);
  };
  const form = commandForm({ verb: t("Start the run"), draft: `submit ${workflow.name}`, send }, input.element);
  fill(
    root,
    h(
      "div",
      { class: "narrow stack" },
      heading(t("Submit"), null),
      h("div", { class: "card" }, field(t("Workflow"), choice, workflow.description), form),
    ),
  );
}
