// Follows the server's stream of changes, and makes the views read their data again.

/** @import { Json } from "./types.js" */

import { get, Refusal, send } from "./api.js";

const RETRY_MS = 2000;
const POLL_MS = 5000;
const LEAST_PAUSE_MS = 400;
/** Pages are also read again on a timer, since a node can die without closing the stream. */
const REFRESH_MS = 30_000;

/** @type {Set<(runId: string?) => void>} */
const listeners = new Set();

let connection = new AbortController();

/** @param {number} ms */
export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** @param {string?} runId Null if any may have changed. */
export function notifyChange(runId) {
  for (const listener of listeners) listener(runId);
}

/**
 * Runs `work` one call at a time, and once more if it was asked for meanwhile.
 * @param {() => Promise<void>} work
 */
export function oneAtATime(work) {
  let running = Promise.resolve();
  /** @type {Promise<void>?} */
  let queued = null;
  return () => {
    queued ??= running.then(() => {
      queued = null;
      return work();
    });
    running = queued.catch(() => {});
    return queued;
  };
}

/**
 * @param {() => Promise<void>} refresh
 * @param {AbortSignal} signal
 * @param {string} [runId] The only run that matters.
 */
export function onChange(refresh, signal, runId) {
  const paced = oneAtATime(async () => {
    const began = performance.now();
    if (!signal.aborted) await refresh();
    // A slow answer is asked for less often.
    await sleep(Math.max(LEAST_PAUSE_MS, 2 * (performance.now() - began)));
  });
  const listener = (/** @type {string?} */ changed) => (!changed || !runId || changed === runId) && paced();
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/**
 * Also reads again on a timer, for data that no run's change announces.
 * @param {() => Promise<void>} refresh
 * @param {AbortSignal} signal
 */
export async function poll(refresh, signal) {
  for (await sleep(POLL_MS); !signal.aborted; await sleep(POLL_MS)) if (!document.hidden) await refresh();
}

/** @param {unknown} error */
export const isOutage = (error) => error instanceof Refusal && [0, 502, 503, 504].includes(error.status);

/**
 * Waits out an outage. The stream is opened again, since it may have died without closing.
 * @param {AbortSignal} signal
 */
export async function untilAnswering(signal) {
  connection.abort();
  const isDown = () => get(["caller"]).then(() => false, isOutage);
  do await sleep(RETRY_MS);
  while (!signal.aborted && (await isDown()));
}

/**
 * A hidden tab lets go of its stream, since a browser allows few connections to one server.
 * @param {(isLive: boolean) => void} report
 */
export async function watch(report) {
  document.addEventListener("visibilitychange", () => document.hidden && connection.abort());
  setInterval(() => document.hidden || notifyChange(null), REFRESH_MS);
  for (;;) {
    while (document.hidden) await sleep(LEAST_PAUSE_MS);
    connection = new AbortController();
    await readStream(["stream"], {}, connection.signal, (name, change) => {
      if (name === "open") report(true);
      notifyChange(change?.run_id ?? null);
    }).catch(() => {});
    if (document.hidden) continue;
    report(false);
    await sleep(RETRY_MS);
  }
}

/**
 * Reads server-sent events until the stream closes. EventSource will not do, since it cannot send a token.
 * @param {string[]} path
 * @param {Record<string, unknown>} options
 * @param {AbortSignal} signal
 * @param {(name: string, data: Json) => void} take It is first told of an `open` with no data.
 */
export async function readStream(path, options, signal, take) {
  const { body } = await send(path, options, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  take("open", null);
  let rest = "";
  let name = "message";
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("data:")) take(name, JSON.parse(line.slice(5)));
      else if (!line) name = "message";
    }
  }
}
