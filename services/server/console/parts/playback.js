// The slider that takes a run back to any of its events.

/** @import { RunEvent, Story } from "../types.js" */

import { fill, h } from "../dom.js";
import { t } from "../i18n.js";
import { sleep } from "../live.js";
import { duration, line, term } from "../words.js";

const STEP_MS = 350;

/** @param {RunEvent} event */
export function gist(event) {
  const work = Object.values(event.work ?? {})[0];
  const error = event.error ?? event.ask?.error;
  const outcome = event.status ?? event.answer;
  return line(
    typeof event.state === "string" && event.state,
    event.branch,
    event.agent ?? work?.agent,
    event.attempt && t("attempt {n}", { n: event.attempt }),
    typeof outcome === "string" ? term(outcome) : event.name,
    event.by && t("by {by}", { by: event.by }),
    error?.name,
  );
}

/**
 * @param {(seq: number?) => Promise<void>} goTo Null is the present, which then stays live.
 * @param {AbortSignal} signal
 */
export function playback(goTo, signal) {
  const slider = h("input", { type: "range", min: 1, "aria-label": t("Event") });
  const button = h("button", { type: "button" }, t("Play"));
  const caption = h("output");
  /** @type {object?} */
  let playing = null;
  const seek = (/** @type {number} */ seq) => {
    slider.value = String(seq);
    return goTo(seq < Number(slider.max) ? seq : null);
  };
  const stop = () => {
    playing = null;
    button.textContent = t("Play");
  };
  slider.oninput = () => {
    stop();
    seek(slider.valueAsNumber);
  };
  button.onclick = async () => {
    if (playing) return stop();
    const mine = {};
    playing = mine;
    button.textContent = t("Pause");
    let seq = slider.value === slider.max ? 0 : slider.valueAsNumber;
    while (playing === mine && !signal.aborted && seq < Number(slider.max)) {
      seq += 1;
      await Promise.all([seek(seq), sleep(STEP_MS)]);
    }
    if (playing === mine) stop();
  };

  /**
   * @param {Story} story
   * @param {number} lastSeq
   * @param {boolean} isPresent
   */
  const show = ({ event, started_at_ms }, lastSeq, isPresent) => {
    slider.max = String(lastSeq);
    if (isPresent) slider.value = slider.max;
    const time = duration(event.at_ms - started_at_ms);
    const place = t("Event {seq} of {last}, {time} in", { seq: event.seq, last: lastSeq, time });
    slider.ariaValueText = line(place, term(event.type));
    fill(caption, h("span", {}, h("strong", {}, term(event.type)), " ", gist(event)), h("small", {}, place));
  };
  return { element: h("div", { class: "playback" }, button, slider, caption), show };
}
