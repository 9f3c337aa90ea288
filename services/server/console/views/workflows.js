// The project's workflows, and one of them in full.

/** @import { Drawing, Page, Workflow } from "../types.js" */

import { get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { poll } from "../live.js";
import { address, card, empty, heading, table, when } from "../parts/basics.js";
import { deed, endsAs, graphView } from "../parts/graph.js";
import { pauseControls } from "../parts/pause.js";
import { schemaView } from "../parts/schema.js";
import { line } from "../words.js";

/** @typedef {{host: string, roles: string[], project_version: string, started_at_ms: number}} ClusterNode */

/** @param {Page} page */
export async function workflows(page) {
  if (page.path[0]) return one(page);
  /** @type {[Workflow[], ClusterNode[]]} */
  const [all, nodes] = await Promise.all([get(["workflows"]), get(["nodes"])]);
  const rows = all.map((it) => [
    h("a", { class: "id", href: address(["workflows", it.name]) }, it.name),
    it.version,
    it.description,
    it.agents.length,
  ]);
  fill(
    page.root,
    heading(t("Workflows"), t("As they are today. A run keeps the version that it started with.")),
    rows.length
      ? h("div", { class: "card flush" }, table([t("Workflow"), t("Version"), t("Description"), t("Agents")], rows))
      : empty(t("No workflows"), t("Add a YAML file to the project's workflows/ folder.")),
    nodesView(nodes),
  );
}

/** @param {ClusterNode[]} nodes */
function nodesView(nodes) {
  const rows = nodes.map((it) => [it.host, it.roles.join(", "), it.project_version, when(it.started_at_ms)]);
  const differ = new Set(nodes.map((it) => it.project_version)).size > 1;
  return card(
    t("Nodes"),
    differ && h("p", {}, t("Their projects differ, so a result depends on the node that takes the input.")),
    table([t("Host"), t("Roles"), t("Project version"), t("Started")], rows),
  );
}

/** @param {Page} page */
async function one({ root, path: [name], signal, follow }) {
  /** @type {[Workflow, Drawing]} */
  const [workflow, drawing] = await Promise.all([get(["workflows", name]), get(["workflows", name, "graph"])]);
  const states = drawing.nodes.map((node, index) => [
    h("strong", {}, node.name),
    node.end ? endsAs(node.end) : node.does.map((text) => h("div", {}, deed(text))),
    drawing.edges
      .filter((edge) => edge.from === index)
      .map((edge) => h("div", {}, drawing.nodes[edge.to].name, " ", h("code", { class: "muted" }, edge.label))),
  ]);
  const agents = workflow.agents.map((agent) => h("a", { class: "id", href: address(["agents", agent]) }, agent));
  const top = h("div", { class: "stack" });
  fill(
    root,
    top,
    h(
      "div",
      { class: "card flush steps" },
      graphView(drawing),
      h("div", {}, table([t("State"), t("Does"), t("Goes to")], states)),
    ),
    h(
      "div",
      { class: "columns" },
      card(t("Input"), schemaView(workflow.input_schema)),
      card(t("Agents"), h("p", { class: "row" }, agents.length ? agents : t("None"))),
    ),
  );
  const refresh = await follow(async () => {
    const { pauses } = await get(["pace"]);
    update(top, pauses, () => header(workflow, pauseControls(pauses, "workflow", name)));
  });
  poll(refresh, signal);
}

/**
 * @param {Workflow} workflow
 * @param {ReturnType<typeof pauseControls>} pause
 */
const header = ({ name, version, description }, pause) => [
  heading(
    name,
    line(t("Version {version}", { version }), description),
    pause.button,
    h("a", { class: "button", href: address(["runs"], { workflow: name }) }, t("Its runs")),
    h("a", { class: "button primary", href: address(["submit", name]) }, t("Submit")),
  ),
  pause.notice,
];
