import { LineSplitter } from "../lines.js";
import { LONGEST_PAUSE_MS, target } from "./api.js";
import { RunFailed } from "./errors.js";
import { pause } from "./server.js";
import { Cursor, Texts } from "./streams.js";

/** @import { Answer, CommandOptions, RunLine, StreamMessage } from "./types.js" */

const ENDINGS = ["succeeded", "failed", "cancelled"];

/**
 * The handle of one run, which a client gives. To limit a wait, pass `{signal: AbortSignal.timeout(ms)}`.
 * @template [Output=unknown]
 */
export class Run {
  #api;
  #isNew;

  /**
   * @param {import("./api.js").Api} api
   * @param {string} id
   * @param {boolean} isNew
   */
  constructor(api, id, isNew) {
    /** @readonly */
    this.id = id;
    this.#api = api;
    this.#isNew = isNew;
  }

  /**
   * Returns where the run stands now.
   * @param {{signal?: AbortSignal}} [options]
   * @returns {Promise<RunLine<Output>>}
   */
  async show({ signal } = {}) {
    const line = await this.#api.json(target(["runs", this.id]), { signal, isNewRun: this.#isNew });
    this.#isNew = false;
    return line;
  }

  /**
   * Returns once the run has ended, or waits for a person or a signal.
   * @param {{signal?: AbortSignal}} [options]
   */
  wait({ signal } = {}) {
    return this.#until([...ENDINGS, "waiting"], signal);
  }

  /**
   * Waits until the run has ended, and returns its output or throws RunFailed.
   * @param {{signal?: AbortSignal}} [options]
   */
  async result({ signal } = {}) {
    const line = await this.#until(ENDINGS, signal);
    if (line.status !== "succeeded") throw new RunFailed(line);
    return /** @type {Output} */ (line.output);
  }

  /**
   * Gives each event once and in order, until the run ends. It reconnects by itself.
   * @param {{after?: number, deltas?: boolean, signal?: AbortSignal}} [options]
   * @returns {AsyncGenerator<StreamMessage, void>}
   */
  async *stream({ after = 0, deltas = false, signal } = {}) {
    const cursor = new Cursor(after);
    for (let failingSince = 0; !cursor.hasEnded; ) {
      const path = target(["runs", this.id, "stream"], { after: cursor.after, deltas });
      try {
        const { body } = await this.#api.open(path, undefined, signal);
        failingSince = 0;
        this.#isNew = false;
        const lines = new LineSplitter();
        for await (const piece of body?.pipeThrough(new TextDecoderStream()) ?? []) {
          for (const line of lines.push(piece)) yield* cursor.read(line);
        }
        if (!cursor.hasEnded) throw new Error("the stream broke off");
      } catch (error) {
        cursor.reconnect();
        failingSince ||= performance.now();
        await this.#api.recover(error, failingSince, this.#isNew, signal);
      }
    }
  }

  /**
   * Gives the text of the run's models and agents as it is written, until the run ends.
   * If an attempt fails after some of its text was given, `onDiscard` is called with that text.
   * @param {{onDiscard?: (text: string) => void, signal?: AbortSignal}} [options]
   * @returns {AsyncGenerator<string, void>}
   */
  async *streamText({ onDiscard, signal } = {}) {
    const texts = new Texts(onDiscard);
    for await (const message of this.stream({ deltas: true, signal })) {
      const text = texts.read(message);
      if (text) yield text;
    }
  }

  /**
   * Sends a signal. One that is sent early is kept.
   * @param {string} name
   * @param {unknown} [value]
   * @param {CommandOptions} [options]
   * @returns {Promise<RunLine<Output>>}
   */
  async signal(name, value, options = {}) {
    return this.#api.command(["runs", this.id, "signals", name], value, options);
  }

  /**
   * Answers what the run waits for. `request` chooses one if several wait.
   * @param {Answer} answer
   * @param {CommandOptions & {request?: string, reason?: string}} [options]
   * @returns {Promise<RunLine<Output>>}
   */
  async resolve(answer, { request, reason, ...options } = {}) {
    return this.#api.command(["runs", this.id, "resolve"], { answer, request, reason }, options);
  }

  /**
   * Stops the run, and has it undo what can be undone.
   * @param {CommandOptions & {reason?: string}} [options]
   * @returns {Promise<RunLine<Output>>}
   */
  async cancel({ reason, ...options } = {}) {
    return this.#api.command(["runs", this.id, "cancel"], { reason }, options);
  }

  /**
   * @param {string[]} statuses
   * @param {AbortSignal | undefined} signal
   */
  async #until(statuses, signal) {
    for (let ms = 5; ; ms = Math.min(ms * 1.5, LONGEST_PAUSE_MS)) {
      const line = await this.show({ signal });
      if (statuses.includes(line.status)) return line;
      await pause(ms, signal);
    }
  }
}
