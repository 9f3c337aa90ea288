// The conversations that pass from run to run, and one of them in full.

/** @import { Page } from "../types.js" */

import { get } from "../api.js";
import { fill, fold, h, update } from "../dom.js";
import { t } from "../i18n.js";
import { address, card, empty, facts, field, heading, pill, runLink, table, when } from "../parts/basics.js";
import { term } from "../words.js";

/** @typedef {{name: string?, run_id: string?, seq: number?, saved_at_ms: number?, queued: number}} ThreadLine */
/** @typedef {{kind: string, tool: string?, text: string}} Message */
/** @typedef {{name: string, saved_at_ms: number?, runs: string[], queue: string[], queued: number, messages: Message[]}} Thread */

/** @param {Page} page A thread is known by a run and the `seq` of a step that uses it. */
export async function threads({ root, path: [runId, seq], query, follow }) {
  const content = h("div", { class: "stack" });
  if (runId) {
    fill(root, content);
    return follow(async () => {
      const thread = await get(["runs", runId, "threads", seq ?? ""]);
      update(content, thread, () => threadView(thread));
    });
  }
  const name = h("input", { type: "search", value: query.get("name") });
  const form = h("form", { class: "filters" }, field(t("Exact name"), name), h("button", {}, t("Find")));
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = address(["threads"], { name: name.value });
  };
  fill(root, heading(t("Threads"), t("Conversations that agents continue from run to run.")), form, content);
  return follow(async () => {
    const page = await get(["threads"], { name: query.get("name"), after: query.get("after") });
    update(content, page, () => list(page, query.size > 0));
  });
}

/**
 * @param {{lines: ThreadLine[], next: number?}} page
 * @param {boolean} isFiltered
 */
function list({ lines, next }, isFiltered) {
  if (!lines.length) {
    return isFiltered
      ? empty(t("No such thread"), t("The name must be whole. A sensitive name is never found."))
      : empty(t("No threads"), t("Give an `agent` action a `thread`, and later runs continue its conversation."));
  }
  const rows = lines.map(({ name, run_id, seq, saved_at_ms, queued }) => {
    const href = address(["threads", run_id ?? "", String(seq)]);
    return [
      seq ? h("a", { class: "id", href, "data-key": href }, name) : t("Its last run is archived"),
      queued ? pill("running", t("{n} run|{n} runs", { n: queued })) : pill("stopped", t("Idle")),
      run_id && runLink(run_id),
      saved_at_ms && when(saved_at_ms),
    ];
  });
  return [
    h("div", { class: "card flush" }, table([t("Thread"), t("In use by"), t("Last run"), t("Updated")], rows)),
    next && h("div", {}, h("a", { class: "button", href: address(["threads"], { after: next }) }, t("Older threads"))),
  ];
}

/** @param {Thread} thread */
function threadView({ name, saved_at_ms, runs, queue, queued, messages }) {
  const waiting = queue.map((runId, index) =>
    h("li", {}, runLink(runId), " ", index ? pill("queued") : pill("running", t("Its turn"))),
  );
  const rest = queued > queue.length && h("p", { class: "muted" }, t("and {n} more", { n: queued - queue.length }));
  const authors = runs.toReversed().map((runId) => h("li", {}, runLink(runId)));
  const turns = messages.length
    ? h("ol", { class: "messages" }, messages.map(messageView))
    : h("p", { class: "muted" }, t("Nothing is saved. A run adds its turns when its step ends."));
  return [
    heading(h("span", { class: "id" }, name), null),
    facts([[t("Updated"), saved_at_ms && when(saved_at_ms)]]),
    h(
      "div",
      { class: "beside" },
      card(t("Conversation"), turns),
      h(
        "div",
        { class: "stack" },
        queued > 0 && card(t("Taking turns now"), h("ol", { class: "plain" }, waiting), rest),
        runs.length > 0 && card(t("Latest runs"), h("ol", { class: "plain" }, authors)),
      ),
    ),
  ];
}

/** @param {Message} message */
function messageView({ kind, tool, text }) {
  const speaker = h("small", { class: "muted" }, term(kind));
  const content = tool
    ? fold({}, [speaker, " ", h("code", {}, tool)], () => h("pre", { class: "log" }, text))
    : [speaker, h("p", { class: "text" }, text)];
  return h("li", { class: `said-${kind}` }, content);
}
