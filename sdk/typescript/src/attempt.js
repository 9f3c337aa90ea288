// One attempt at a call: the lines of its inner steps, from asking for each to its recorded outcome.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { Abandoned, Failure, StepFailed } from "./errors.js";
import { parse, stringify } from "./json.js";
import { Scope } from "./scope.js";

/** @import { Attributes, Call, Step, StepOptions } from "./types.js" */
/** @typedef {Record<string, any>} Message A line of the agent protocol. */

/**
 * What the running code works for.
 * @type {AsyncLocalStorage<{attempt: Attempt, scope: Scope, step?: Step, spanId?: string}>}
 */
export const context = new AsyncLocalStorage();

/** This environment variable is set once a process serves, and so in the workers and processes that it starts. */
export const SERVING = "BELAY_SDK_SERVING";

/** Holds a call's open steps, and gives the agent's code its `Call`. */
export class Attempt {
  scope = new Scope();
  /** @type {Map<string, (message: Message) => void>} */
  #openSteps = new Map();
  #end = new AbortController();
  #mayStartSteps;

  /**
   * @param {Message} message The call's line.
   * @param {(message: Message) => void} send
   */
  constructor(message, send) {
    /** Whether the process may have other calls in flight, so that Belay cannot tell whose a printed line is. */
    this.sharesProcess = message.concurrency > 1;
    this.#mayStartSteps = message.may_start_steps === true;
    /** @type {(type: string, fields?: Message) => void} */
    this.send = (type, fields) => send({ type, id: message.id, ...fields });
    /** @type {Call<any>} */
    this.call = {
      key: message.key,
      runId: message.run_id,
      attempt: message.attempt,
      checkpoint: message.checkpoint,
      previousError: message.previous_error,
      traceparent: message.traceparent,
      budget: message.budget,
      signal: this.#end.signal,
      save: (state) => this.send("checkpoint", { state }),
      sendDelta: (text) => this.send("delta", { text }),
      invoke: (contract, input) => this.#ask("invoke", contract, input, {}, undefined, undefined),
      log: (text) => this.send("log", { text: text.toWellFormed() }),
      count: (name, value = 1) => this.send("metric", { name, value }),
      observe: (name, value) => this.send("metric", { name, value, kind: "histogram" }),
      span: (name, work, attributes) => this.#span(name, work, attributes),
    };
  }

  get hasEnded() {
    return this.#end.signal.aborted;
  }

  /** Rejects every step that is open, and each that is asked for later. */
  end() {
    this.#end.abort(new Abandoned());
    for (const listener of this.#openSteps.values()) listener({ type: "abandon" });
  }

  /**
   * Takes a line of Belay's about one of the steps.
   * @param {Message} message
   */
  receive(message) {
    this.#openSteps.get(message.step)?.(message);
  }

  /**
   * Asks for a step, runs its body as often as Belay says, and returns its recorded output.
   * @param {string} name
   * @param {unknown} input
   * @param {StepOptions<any>} options
   * @param {() => unknown} body
   * @param {unknown} source The function that the step was made from.
   */
  step(name, input, options, body, source) {
    return this.#ask("step", name, input, options, body, source);
  }

  /**
   * @param {"step" | "invoke"} type
   * @param {string} name
   * @param {unknown} given
   * @param {StepOptions<any>} options
   * @param {(() => unknown) | undefined} body
   * @param {unknown} source
   * @returns {Promise<any>}
   */
  #ask(type, name, given, options, body, source) {
    const outcome = new Promise((resolve, reject) => {
      if (this.hasEnded) throw new Abandoned();
      const input = parse(stringify(given));
      const scope = context.getStore()?.scope ?? this.scope;
      const id = scope.open(name, input, source);
      const needsPermission = options.effect === "irreversible" || options.approval || options.usesModel;
      const started = (body && this.#mayStartSteps && !needsPermission && this.#openSteps.size === 0) || undefined;
      /** @type {{output?: unknown, cause?: unknown}} */
      const latest = {};
      /** @param {Message} message */
      const listener = (message) => {
        if (message.type === "step_start") return void this.#runBody(id, message, options, body, latest);
        this.#openSteps.delete(id);
        scope.noteEnd();
        if (message.type === "abandon") return reject(new Abandoned());
        if (!message.error) return resolve("output" in message ? message.output : latest.output);
        // The error is made from the record, so that every attempt sees the same one.
        const Expected = options.throws?.find((kind) => kind.name === message.error.name);
        reject(
          Expected ? new Expected(message.error.message) : new StepFailed(id, message.error, { cause: latest.cause }),
        );
      };
      this.#openSteps.set(id, listener);
      const { effect, approval, usesModel: uses_model, maxRetries: max_retries } = options;
      this.send(type, { step: id, name, input, effect, approval, uses_model, max_retries, started });
      if (started) listener({ type: "step_start", key: `${this.call.key}-${id}`, attempt: 1 });
    });
    // When a call is abandoned, all its steps are rejected, though it awaits only one at a time.
    outcome.catch(() => {});
    return outcome;
  }

  /**
   * @param {string} id
   * @param {Message} start
   * @param {StepOptions<any>} options
   * @param {(() => unknown) | undefined} body
   * @param {{output?: unknown, cause?: unknown}} latest
   */
  async #runBody(id, { key, attempt, traceparent, budget }, options, body, latest) {
    /** @type {Step} */
    const step = { key, attempt, traceparent, budget };
    try {
      const scope = new Scope(`${id}/`);
      const output = await scope.run(() => context.run({ attempt: this, scope, step }, () => body?.()));
      latest.output = parse(stringify(output));
      if (!this.hasEnded) this.send("step_result", { step: id, output: latest.output, usage: step.usage });
    } catch (error) {
      latest.cause = error;
      if (!this.hasEnded) this.send("step_error", { step: id, ...describe(error, options), usage: step.usage });
    }
  }

  /**
   * @template T
   * @param {string} name
   * @param {() => T} work
   * @param {Attributes | undefined} attributes
   * @returns {Promise<Awaited<T>>}
   */
  async #span(name, work, attributes) {
    const outer = context.getStore() ?? { attempt: this, scope: this.scope };
    const spanId = randomBytes(8).toString("hex");
    const parent = outer.spanId ?? outer.step?.traceparent?.split("-")[2];
    const began = performance.now();
    let error = null;
    try {
      return await context.run({ ...outer, spanId }, work);
    } catch (thrown) {
      error = thrown instanceof Error ? thrown.name : "Error";
      throw thrown;
    } finally {
      const duration = performance.now() - began;
      this.send("span", { name, span_id: spanId, parent_id: parent, duration_ms: duration, attributes, error });
    }
  }
}

/**
 * Gives the fields of a `step_error` line.
 * @param {unknown} error
 * @param {StepOptions<any>} options
 */
function describe(error, options) {
  // An irreversible step that fails half-way is in doubt, as after any other error.
  if (error instanceof StepFailed && options.effect === "irreversible") return { message: error.message };
  if (error instanceof StepFailed) return { code: error.code, name: error.name, message: error.message };
  if (error instanceof Failure) return { code: error.code, message: error.message };
  const expected = options.throws?.find((kind) => error instanceof kind);
  if (expected && error instanceof Error) return { name: expected.name, message: error.message };
  console.error(error);
  return { message: String(error) };
}
