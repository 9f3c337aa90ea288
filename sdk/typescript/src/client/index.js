// Starts, follows and steers runs through the HTTP API of `belay serve`. It needs only `fetch`.

export { Client } from "./client.js";
export { ApiError, RunFailed } from "./errors.js";
export { Run } from "./run.js";

/**
 * @template [Output=unknown]
 * @typedef {import("./types.js").RunLine<Output>} RunLine
 */
/** @typedef {import("./types.js").RunRequest} RunRequest */
/** @typedef {import("./types.js").RunFilters} RunFilters */
/** @typedef {import("./types.js").StreamMessage} StreamMessage */
