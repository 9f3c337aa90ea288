// Makes a function an inner step of whichever call uses it.

import process from "node:process";
import { context, SERVING } from "./attempt.js";
import { parse, stringify } from "./json.js";

/** @import { Call, Recorded, Step, StepOptions } from "./types.js" */

const OPTIONS = ["effect", "approval", "usesModel", "maxRetries", "throws", "input"];

/**
 * Records each call of a function, so that a later attempt gets its result without running it.
 * The result passes through JSON. In a program that never calls `serve`, the function just runs.
 * @template {unknown[]} Arguments
 * @template Output
 * @param {string} name
 * @param {(...args: Arguments) => Output} body
 * @param {StepOptions<NoInfer<Arguments>>} [options]
 * @returns {(...args: Arguments) => Promise<Recorded<Awaited<Output>>>}
 */
export function step(name, body, options = {}) {
  if (typeof name !== "string" || typeof body !== "function") {
    throw new TypeError('write a step as step("refund", async (order) => …, options)');
  }
  // A mistyped option must not leave a payment unprotected.
  const unknown = Object.keys(options).find((option) => !OPTIONS.includes(option));
  if (unknown) throw new TypeError(`the step \`${name}\` has no option \`${unknown}\`; use ${OPTIONS.join(", ")}`);
  if (![undefined, "repeatable", "irreversible"].includes(options.effect)) {
    throw new TypeError(`the effect of \`${name}\` is "repeatable" or "irreversible", not "${options.effect}"`);
  }
  return (...args) => {
    const attempt = context.getStore()?.attempt;
    if (!attempt) return runAlone(name, () => body(...args));
    const input = options.input ? options.input(...args) : args.length === 1 ? args[0] : args;
    return attempt.step(name, input, options, () => body(...args), body);
  };
}

/**
 * @param {string} name
 * @param {() => unknown} body
 */
async function runAlone(name, body) {
  // A step that just ran here would have no record and no approval.
  if (process.env[SERVING]) {
    throw new Error(
      `the step \`${name}\` has lost track of its call; use it in the agent's own thread, ` +
        "and bind a callback with AsyncResource.bind",
    );
  }
  return parse(stringify(await body()));
}

/**
 * Returns the call that this code works for.
 * @returns {Call}
 */
export function currentCall() {
  const attempt = context.getStore()?.attempt;
  if (!attempt) throw new Error("there is no call in flight; run this inside an agent that Belay calls");
  return attempt.call;
}

/**
 * Returns the attempt of the step that this code runs in, with its idempotency key.
 * @returns {Step}
 */
export function currentStep() {
  const running = context.getStore()?.step;
  if (!running) throw new Error("no step is running; call this inside a step of a call in flight");
  return running;
}
