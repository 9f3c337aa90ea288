// Reads a run's server-sent events, and joins its deltas into text.

import { parse } from "../json.js";
import { ApiError } from "./errors.js";

/** @import { Delta, StreamMessage } from "./types.js" */

const MODEL_AGENT = "belay-model";
const ENDS_WITHOUT_RESULT = ["AttemptFailed", "AttemptLost", "StepFailed", "StepStopped"];

/** A reader's place in a run, which lasts through reconnections. */
export class Cursor {
  hasEnded = false;
  #name = "";
  /**
   * The latest attempt of each step, and how many characters of its text were given.
   * @type {Map<number, {agent: string, attempt: number, count: number}>}
   */
  #given = new Map();

  /** @param {number} after */
  constructor(after) {
    this.after = after;
  }

  reconnect() {
    this.#name = "";
  }

  /**
   * Takes the next line of the response, and returns its message if it has one.
   * @param {string} line
   * @returns {StreamMessage[]}
   */
  read(line) {
    if (line.startsWith("event:")) this.#name = line.slice("event:".length).trim();
    if (!line.startsWith("data:")) return [];
    const name = this.#name;
    const data = parse(line.slice("data:".length));
    this.#name = "";
    if (name === "delta") return this.#newPart({ kind: "delta", ...data });
    if (name === "missed") return [{ kind: "missed", ...data }];
    if (name === "failure") throw new ApiError(500, { code: 500, name: "STREAM_FAILED", message: data });
    this.hasEnded ||= name === "end";
    if (name !== "") return [];
    this.after = data.seq;
    if (data.type === "StepSucceeded" || ENDS_WITHOUT_RESULT.includes(data.type)) this.#given.delete(data.step);
    return [{ kind: "event", seq: data.seq, type: data.type, fields: data }];
  }

  /**
   * After a reconnection, the server sends a text again from its start.
   * @param {Delta} delta
   */
  #newPart(delta) {
    const { step, agent, attempt } = delta;
    const known = this.#given.get(step);
    const offset = Math.max(known?.agent === agent && known.attempt === attempt ? known.count : 0, delta.offset);
    const characters = [...delta.text].slice(offset - delta.offset);
    this.#given.set(step, { agent, attempt, count: offset + characters.length });
    return characters.length > 0 ? [{ ...delta, offset, text: characters.join("") }] : [];
  }
}

/** Turns a stream into text. A step's result gives what its deltas did not. */
export class Texts {
  #onDiscard;
  /** @type {Map<number, string>} */
  #given = new Map();
  /** @type {Set<number>} */
  #modelSteps = new Set();

  /** @param {((text: string) => void) | undefined} onDiscard */
  constructor(onDiscard) {
    this.#onDiscard = onDiscard;
  }

  /**
   * Returns the text that this message adds, which may be none.
   * @param {StreamMessage} message
   */
  read(message) {
    if (message.kind === "missed") return "";
    if (message.kind === "delta") {
      this.#given.set(message.step, (this.#given.get(message.step) ?? "") + message.text);
      return message.text;
    }
    const { step, work, output } = message.fields;
    const given = this.#given.get(step) ?? "";
    if (message.type === "StepOpened" && work.Call?.agent === MODEL_AGENT) this.#modelSteps.add(step);
    if (ENDS_WITHOUT_RESULT.includes(message.type) && this.#given.delete(step)) this.#onDiscard?.(given);
    if (message.type !== "StepSucceeded") return "";
    const isWriter = [this.#given.delete(step), this.#modelSteps.delete(step)].includes(true);
    const whole = output?.text ?? output;
    return isWriter && typeof whole === "string" && whole.startsWith(given) ? whole.slice(given.length) : "";
  }
}
