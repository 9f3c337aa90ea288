// The slider that takes a run back to any of its events.

/** @import { RunEvent, Story } from "../types.js" */

import { fill, h } from "../dom.js";
import { sleep } from "../live.js";
import { duration, label } from "../words.js";

const STEP_MS = 350;

/** @param {RunEvent} event */
export function gist(event) {
  const work = Object.values(event.work ?? {})[0];
  const error = event.error ?? event.ask?.error;
  const parts = [
    typeof event.state === "string" && event.state,
    event.branch,
    event.agent ?? work?.agent,
    event.attempt && `attempt ${event.attempt}`,
    event.status ?? event.answer ?? event.name,
    event.by && `by ${event.by}`,
    error?.name,
  ];
  return parts.filter(Boolean).join(" · ");
}

/**
 * @param {(seq: number?) => Promise<void>} goTo Null is the present, which then stays live.
 * @param {AbortSignal} signal
 */
export function playback(goTo, signal) {
  const slider = h("input", { type: "range", min: 1, "aria-label": "Event" });
  const button = h("button", { type: "button" }, "Play");
  const caption = h("output");
  /** @type {object?} */
  let playing = null;
  const seek = (/** @type {number} */ seq) => {
    slider.value = String(seq);
    return goTo(seq < Number(slider.max) ? seq : null);
  };
  const stop = () => {
    playing = null;
    button.textContent = "Play";
  };
  slider.oninput = () => {
    stop();
    seek(slider.valueAsNumber);
  };
  button.onclick = async () => {
    if (playing) return stop();
    const mine = {};
    playing = mine;
    button.textContent = "Pause";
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
    slider.ariaValueText = `${event.seq} of ${lastSeq}: ${label(event.type)}`;
    const place = `Event ${event.seq} of ${lastSeq}, ${duration(event.at_ms - started_at_ms)} in`;
    fill(caption, h("span", {}, h("strong", {}, label(event.type)), " ", gist(event)), h("small", {}, place));
  };
  return { element: h("div", { class: "playback" }, button, slider, caption), show };
}
