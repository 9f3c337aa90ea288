// Makes functions durable agents of Belay's, and talks to its server. It needs only Node.js.

export { agent, serve } from "./agents.js";
export * from "./client/index.js";
export { Abandoned, Failure, StepFailed } from "./errors.js";
export { currentCall, currentStep, step } from "./steps.js";

/**
 * @template [State=unknown]
 * @typedef {import("./types.js").Call<State>} Call
 */
/** @typedef {import("./types.js").Step} Step */
/** @typedef {import("./types.js").Usage} Usage */
