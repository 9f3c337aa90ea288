// Redoing past runs: what that would call and cost, and the jobs that do it.

/** @import { Page, Workflow } from "../types.js" */

import { get, post } from "../api.js";
import { fill, fold, h, update } from "../dom.js";
import { locale, t } from "../i18n.js";
import { poll } from "../live.js";
import {
  action,
  address,
  card,
  field,
  heading,
  notice,
  pill,
  prose,
  runLink,
  select,
  table,
  when,
} from "../parts/basics.js";
import { ask, commandForm } from "../parts/form.js";
import { line } from "../words.js";

const JOB_LABEL = "belay.redo";
const MAX_LISTED = 20;
const DAY_MS = 86_400_000;

/** @typedef {{calls: number, cost: number, approvals: number}} Estimate */
/** @typedef {Estimate & {run_id: string, downstream: Estimate}} Preview */
/** @typedef {Record<string, string | number | null>} Choice */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {"running" | "stopped" | "done"} status
 * @property {string} by
 * @property {number} started_at_ms
 * @property {{workflow: string?}} filter
 * @property {string?} agent
 * @property {string?} from
 * @property {number} examined
 * @property {number} redone
 * @property {number} passed_over
 * @property {string[]} causes
 * @property {string?} problem
 */

/** @param {Page} page */
export async function redo({ root, signal, follow }) {
  const jobs = h("div");
  const subtitle = t("After a fix, fork the past runs that it changes. Each new run takes the place of its old one.");
  fill(root, heading(t("Redo"), subtitle), newRedo(await get(["workflows"]), signal), jobs);
  const refresh = await follow(async () => {
    /** @type {Job[]} */
    const all = await get(["redo", "jobs"]);
    const columns = [t("Job"), t("Status"), t("Started"), t("Progress"), ""];
    update(jobs, all, () =>
      card(
        t("Jobs"),
        all.length ? table(columns, all.map(jobRow)) : h("p", { class: "muted" }, t("Nothing has been redone.")),
      ),
    );
  });
  poll(refresh, signal);
}

/**
 * @param {Workflow[]} workflows
 * @param {AbortSignal} signal
 */
function newRedo(workflows, signal) {
  const workflow = select(
    "workflow",
    workflows.map(({ name }) => [name, name]),
    null,
  );
  const agent = select("agent", [], null);
  const listAgents = () => {
    const agents = workflows.find((it) => it.name === workflow.value)?.agents ?? [];
    const options = agents.map((name) => h("option", { value: name }, t("The agent {name}", { name })));
    fill(agent, h("option", { value: "" }, t("The workflow's or the contracts' files")), options);
  };
  workflow.onchange = listAgents;
  listAgents();
  const days = select(
    "days",
    [
      ["", t("Any time")],
      ["1", t("Last day")],
      ["7", t("Last week")],
    ],
    null,
  );
  const outcome = h("div", { class: "stack", "aria-live": "polite" });
  const fields = [field(t("Workflow"), workflow), field(t("What has changed"), agent), field(t("Started"), days)];
  const form = h(
    "form",
    { class: "stack" },
    h("div", { class: "fields" }, fields),
    h("div", {}, h("button", {}, t("Preview"))),
  );

  let previewing = new AbortController();
  // What is started must be what was previewed.
  form.oninput = () => {
    previewing.abort();
    fill(outcome);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    previewing.abort();
    previewing = new AbortController();
    const now = Date.now();
    const since_ms = days.value ? now - Number(days.value) * DAY_MS : null;
    const choice = { workflow: workflow.value, agent: agent.value, since_ms };
    preview(choice, outcome, AbortSignal.any([signal, previewing.signal])).catch((error) =>
      fill(outcome, notice(error)),
    );
  };
  return card(t("New redo"), form, outcome);
}

/**
 * Goes through all pages of the dry run, and then offers to start the job.
 * @param {Choice} choice
 * @param {HTMLElement} outcome
 * @param {AbortSignal} signal
 */
async function preview(choice, outcome, signal) {
  const [work, downstream] = [0, 1].map(() => ({ calls: 0, cost: 0, approvals: 0 }));
  const counts = { n: 0, examined: 0, passedOver: 0 };
  /** @type {string[]} */
  const listed = [];
  /** @type {string[]} */
  const causes = [];
  /** @type {string?} */
  let after = null;
  do {
    fill(outcome, h("p", { class: "muted" }, t("Examined {examined} runs so far…", counts)));
    /** @type {{lines: Preview[], runs: number, passed_over: string[], next: string?}} */
    const page = await get(["redo", "preview"], { ...choice, after });
    if (signal.aborted) return;
    for (const run of page.lines) {
      add(work, run);
      add(downstream, run.downstream);
    }
    counts.n += page.lines.length;
    counts.examined += page.runs;
    counts.passedOver += page.passed_over.length;
    listed.push(...page.lines.slice(0, MAX_LISTED - listed.length).map((run) => run.run_id));
    causes.push(...page.passed_over.slice(0, MAX_LISTED - causes.length));
    after = page.next;
  } while (after);

  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const send = () => post(["redo", "jobs"], {}, { ...choice, key }).then(() => fill(outcome));
  const sums = () =>
    table(
      ["", t("Calls"), t("Last cost"), t("Approvals")],
      [sumsRow(t("Made again"), work), sumsRow(t("Later, if their input changes"), downstream)],
    );
  const runs = () => h("p", { class: "row" }, listed.map(runLink));
  fill(
    outcome,
    h("p", {}, h("strong", {}, t("{n} of {examined} runs would be redone.", counts))),
    passedOver(counts.passedOver, causes),
    counts.n > 0 && commandForm({ verb: t("Redo them"), send }, [sums(), fold({}, t("The first of them"), runs)]),
  );
}

/** @type {(sum: Estimate, more: Estimate) => void} */
function add(sum, more) {
  sum.calls += more.calls;
  sum.cost += more.cost;
  sum.approvals += more.approvals;
}

/** @type {(name: string, sum: Estimate) => string[]} */
const sumsRow = (name, { calls, cost, approvals }) => [
  name,
  ...[calls, cost, approvals].map((it) => it.toLocaleString(locale, { maximumFractionDigits: 4 })),
];

/**
 * @param {number} n
 * @param {string[]} causes
 */
function passedOver(n, causes) {
  const list = () =>
    h(
      "ul",
      { class: "plain" },
      causes.map((cause) => h("li", {}, prose(cause))),
    );
  return n > 0 && fold({}, t("{n} passed over", { n }), list);
}

/** @param {Job} job */
function jobRow(job) {
  const { id, status, examined, redone, problem } = job;
  const purpose = line(job.filter.workflow, job.agent && t("The agent {name}", { name: job.agent }), job.from);
  const runs = address(["runs"], { label: `${JOB_LABEL}=${id}` });
  const looks = {
    running: pill("running"),
    stopped: pill("waiting", t("Stopped")),
    done: pill("succeeded", t("Done")),
  };
  return [
    [h("a", { class: "id", href: runs, "data-key": id }, id), h("small", { class: "excerpt" }, purpose)],
    [looks[status], problem && h("small", { class: "problem" }, prose(problem))],
    [when(job.started_at_ms), h("small", { class: "excerpt" }, job.by)],
    [t("{redone} redone of {examined} examined", { redone, examined }), passedOver(job.passed_over, job.causes)],
    status !== "done" && steering(job),
  ];
}

/** @param {Job} job */
function steering({ id, status }) {
  const send = (/** @type {string} */ verb) => post(["redo", "jobs", id, verb], {});
  if (status === "running") {
    const explanation = t("It forks no more runs. Those that it has started go on.");
    const command = { verb: t("Stop it"), send: () => send("stop") };
    return action(t("Stop"), () => ask(t("Stop {name}?", { name: id }), explanation, command));
  }
  const explanation = t("It goes on from where it stopped, under the current files.");
  const command = { verb: t("Resume it"), send: () => send("resume") };
  return action(t("Resume"), () => ask(t("Resume {name}?", { name: id }), explanation, command));
}
