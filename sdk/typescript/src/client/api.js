// Sends requests, and sends them again while the server is away.

import { parse, stringify } from "../json.js";
import { ApiError } from "./errors.js";
import { causeOf, isTransient, isUntrusted, pause } from "./server.js";

export const LONGEST_PAUSE_MS = 1000;

/**
 * Writes a path under `/v1`, in which each value stays one segment or one option.
 * @param {string[]} segments
 * @param {Record<string, unknown>} [options]
 */
export function target(segments, options = {}) {
  // A URL cannot hold these as segments, even if they are escaped.
  const unsafe = segments.find((segment) => /^\.{0,2}$/.test(segment));
  if (unsafe !== undefined) throw new TypeError(`"${unsafe}" is not a name or an id`);
  const given = Object.entries(options).filter(([, value]) => value !== undefined && value !== null);
  const query = new URLSearchParams(Object.fromEntries(given.map(([name, value]) => [name, String(value)])));
  return `/v1/${segments.map(encodeURIComponent).join("/")}?${query}`;
}

/** Every command has an idempotency key, so any request may be sent again. */
export class Api {
  #server;
  #retryForMs;
  #hasReachedServer = false;

  /**
   * @param {import("./server.js").Server} server
   * @param {number} retryForMs
   */
  constructor(server, retryForMs) {
    this.#server = server;
    this.#retryForMs = retryForMs;
  }

  /**
   * @param {string[]} segments
   * @param {unknown} body
   * @param {import("./types.js").CommandOptions & {id?: string}} options
   */
  command(segments, body, { key, id, signal }) {
    const random = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
    return this.json(target(segments, { id, key: key || random() }), { body: stringify(body), signal });
  }

  /**
   * @param {string} path
   * @param {{body?: string, signal?: AbortSignal, isNewRun?: boolean}} options
   */
  async json(path, { body, signal, isNewRun }) {
    for (let failingSince = 0; ; ) {
      try {
        return parse(await (await this.open(path, body, signal)).text());
      } catch (error) {
        failingSince ||= performance.now();
        await this.recover(error, failingSince, isNewRun, signal);
      }
    }
  }

  /**
   * @param {string} path
   * @param {string | undefined} body
   * @param {AbortSignal | undefined} signal
   */
  async open(path, body, signal) {
    const response = await this.#server.send(path, body, signal);
    this.#hasReachedServer = true;
    return response;
  }

  /**
   * Waits before the next try, or throws.
   * @param {unknown} error
   * @param {number} failingSince
   * @param {boolean | undefined} isNewRun On Kafka, another node may not know of a new run yet.
   * @param {AbortSignal | undefined} signal
   */
  async recover(error, failingSince, isNewRun, signal) {
    signal?.throwIfAborted();
    const waited = performance.now() - failingSince;
    const isRefusal = error instanceof ApiError;
    const isLag = isNewRun && isRefusal && error.status === 404;
    // A wrong address fails at once, but a server that restarts is waited for.
    const isWrongAddress = !this.#hasReachedServer && !isRefusal && !/SOCKET|RESET/.test(causeOf(error));
    if (waited < this.#retryForMs && !isWrongAddress && (isLag || isTransient(error))) {
      return pause(Math.min(50 + waited / 2, LONGEST_PAUSE_MS), signal);
    }
    if (isRefusal) throw error;
    const advice = isUntrusted(error)
      ? "for a private CA, set NODE_EXTRA_CA_CERTS"
      : "start `belay serve`, or correct the address";
    throw new Error(`${this.#server.address} does not answer (${causeOf(error)}); ${advice}`, { cause: error });
  }
}
