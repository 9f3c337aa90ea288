// What a run waits for, with a card for each request.

/** @import { OpenRequest, Request, RunEvent, Story } from "../types.js" */

import { get, post } from "../api.js";
import { applications } from "../applications.js";
import { fill, h, update } from "../dom.js";
import { t, translateTerm } from "../i18n.js";
import { answeredBy, cause, clock, line } from "../words.js";
import { answerForm } from "./answers.js";
import { facts, prose, when } from "./basics.js";
import { keepDraft } from "./draft.js";
import { showOutcome } from "./outcome.js";
import { titled } from "./value.js";

/** A card can take the place of another, and a double click must not answer both. */
const ENABLE_DELAY_MS = 600;
/** This advice is for the command line. The form says the same with its own answers, in the console's language. */
const SAID_BY_THE_FORM = /^Approve or reject this call to \S+$|(\. )?This call undoes an earlier step;.*$/;

/**
 * Each card stays while its request is open. One that a person has touched stays after that too, and says why it is
 * too late.
 * @param {() => void} [finished] It is called when the person has answered a card, or dismissed one.
 */
export function requestList(finished) {
  const element = h("div", { class: "stack" });
  /** @type {Map<string, ReturnType<typeof requestCard>>} */
  const cards = new Map();
  let runId = "";
  const show = (/** @type {Story} */ story) => {
    if (story.run_id !== runId) {
      runId = story.run_id;
      cards.clear();
      fill(element);
    }
    const open = new Map(story.waiting.map((request) => [request.request_id, request]));
    for (const [id, card] of cards) if (!open.has(id) && cards.delete(id)) card.close();
    for (const [id, request] of open) {
      const card = cards.get(id) ?? requestCard(story, request, finished);
      if (!cards.has(id)) element.append(card.element);
      cards.set(id, card);
      card.show(story, request);
    }
  };
  return { element, show, isInUse: () => element.querySelector(".touched") !== null };
}

/**
 * @param {Story} story
 * @param {Request} request
 * @param {() => void} [finished]
 */
function requestCard(story, request, finished) {
  const runId = story.run_id;
  const content = h("fieldset", { class: "bare parts", disabled: true });
  const element = h("section", { class: "card request" }, content);
  const about = h("div", { class: "stack" });
  const formBox = h("div");
  let latest = request;
  let openAtSeq = story.last_seq;
  let isClosed = false;
  let wasAnsweredHere = Promise.resolve(false);
  /** @type {ReturnType<typeof answerForm> | undefined} */
  let form;
  /** @type {ReturnType<typeof keepDraft> | undefined} */
  let draft;

  /** @type {OpenRequest["send"]} */
  const send = async (answer, reason) => {
    element.classList.add("touched");
    const body = { request: request.request_id, answer, reason: reason || null };
    const sent = post(["runs", runId, "resolve"], body);
    wasAnsweredHere = sent.then(Boolean, () => false);
    const result = await sent;
    element.classList.remove("touched");
    draft?.forget();
    finished?.();
    await showOutcome(t("Answered {run}", { run: runId }), result);
  };
  const standardForm = () => {
    form = answerForm(runId, latest, send);
    return form.element;
  };
  const added = applications.flatMap((it) => it.requestViews ?? []).find((it) => it.fits(request, story));
  fill(content, added ? added.view({ request, story, send, standardForm }) : [about, formBox]);
  const draftKey = `${runId} ${request.request_id} ${request.opened_at_ms}`;
  if (added) draft = keepDraft(content, draftKey);
  content.addEventListener("input", () => element.classList.add("touched"));
  setTimeout(() => content.toggleAttribute("disabled", isClosed), ENABLE_DELAY_MS);

  /** @type {(story: Story, request: Request) => void} */
  const show = ({ last_seq }, request) => {
    if (last_seq !== openAtSeq) form?.refresh();
    latest = request;
    openAtSeq = last_seq;
    if (added) return;
    update(about, request, () => description(request));
    // A cancellation changes what each answer means, so the person must choose again.
    update(formBox, [request.is_being_stopped, request.choices?.answers], () => {
      const drawn = standardForm();
      draft = keepDraft(drawn, draftKey);
      return drawn;
    });
  };
  const close = async () => {
    isClosed = true;
    content.disabled = true;
    if ((await wasAnsweredHere) || !element.matches(".touched")) return element.remove();
    draft?.forget();
    const closer = await whoClosed(runId, request, openAtSeq).catch(() => null);
    const dismiss = () => {
      element.remove();
      finished?.();
    };
    const words = h("div", {}, h("strong", {}, t("Too late: your answer was not taken.")), h("p", {}, closer));
    const button = h("button", { type: "button", onclick: dismiss }, t("Dismiss"));
    element.classList.add("closed");
    element.prepend(h("div", { class: "notice failed", role: "alert" }, words, button));
  };
  return { element, show, close };
}

/** @param {Request} request */
function description(request) {
  const { state, branch, failed_subagent, error_code, message, suggested_action, undoes, group, due_at_ms } = request;
  const place = line(
    [state, branch].filter(Boolean).join(" › "),
    failed_subagent,
    error_code && t("error {code}", { code: String(error_code) }),
  );
  const advice = !request.is_being_stopped && suggested_action?.replace(SAID_BY_THE_FORM, "");
  const title = undoes && error_code ? t("The undo of {agent} failed", { agent: undoes }) : cause(request);
  return [
    h("div", {}, h("h2", {}, title), h("p", { class: "muted" }, place, " · ", when(request.opened_at_ms))),
    Boolean(group || due_at_ms) &&
      facts([
        [t("Now with"), group],
        [t("Deadline"), due_at_ms && [clock(due_at_ms), " · ", when(due_at_ms)]],
      ]),
    message && h("p", { class: "text" }, message),
    advice && h("p", { class: "advice" }, prose(translateTerm(advice))),
    titled(t("The step's input"), request, "original_input"),
  ];
}

/**
 * Finds in the history what closed a request. An answer to it counts before any other command.
 * @param {string} runId
 * @param {Request} request
 * @param {number} openAtSeq An event after which the request was still open.
 */
async function whoClosed(runId, request, openAtSeq) {
  /** @type {RunEvent[]} */
  const events = [];
  for (let after = openAtSeq; after; ) {
    const page = await get(["runs", runId, "events"], { after });
    events.push(...page.lines.filter((/** @type {RunEvent} */ event) => event.by || event.request));
    after = page.next;
  }
  /** @type {(event: RunEvent) => string | false} */
  const words = ({ type, by, name, request: number }) =>
    (type === "RequestExpired" && `r${number}` === request.request_id && t("Its deadline passed")) ||
    (type === "CancelRequested" && t("Cancelled by {by}", { by })) ||
    (type === "InputAmended" && t("Amended by {by}", { by })) ||
    (type === "SignalReceived" && name === request.signal && answeredBy("output", by));
  const answer = events.find((it) => it.type === "RequestAnswered" && `r${it.request}` === request.request_id);
  const event = answer ?? events.find(words);
  if (!event) return t("The run has moved on without an answer.");
  return line(answer ? answeredBy(answer.answer, answer.by) : words(event), clock(event.at_ms), event.reason);
}
