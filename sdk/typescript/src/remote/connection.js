// Carries one process's pipes to the server and back, for as long as its lease lasts.

import { ApiError } from "../client/errors.js";
import { isTransient, pause } from "../client/server.js";

/** @import { Server } from "../client/server.js" */
/** @import { AgentProcess } from "./process.js" */

const PIECE_BYTES = 256 << 10;
// The worker gives a lease up this much sooner than the server does.
const LEASE_MARGIN_MS = 1000;
// The server answers within a second, so a request that takes this long is sent again.
const INPUT_TIMEOUT_MS = 2500;
const REQUEST_TIMEOUT_MS = 10_000;
const TICK_MS = 50;
// After this many requests have reached another node, the load balancer is taken to be at fault.
const MISDIRECTED_REQUESTS = 20;

/** @param {string} text */
export const log = (text) => console.error(`belay-worker: ${text}`);

/** The steady clock stands still while a laptop sleeps, and the other can be set back. */
const clocks = () => ({ steady: performance.now(), wall: Date.now() });

/** The connection of a process that is ready. */
export class Connection {
  #server;
  #agent;
  #process;
  #path = "";
  #leaseMs = 0;
  #misdirected = 0;
  /** When the last request that renewed the lease was sent. */
  #renewedAt = clocks();
  #over = new AbortController();

  /**
   * @param {Server} server
   * @param {string} agent
   * @param {AgentProcess} process
   */
  constructor(server, agent, process) {
    this.#server = server;
    this.#agent = agent;
    this.#process = process;
  }

  /** @param {ConstructorParameters<typeof Connection>} parts */
  static async open(...parts) {
    const connection = new Connection(...parts);
    const body = JSON.stringify({ agent: connection.#agent });
    const response = await connection.#server.send("/v1/workers", body, AbortSignal.timeout(REQUEST_TIMEOUT_MS));
    const opened = /** @type {{id: string, lease_ms: number}} */ (await response.json());
    connection.#path = `/v1/workers/${encodeURIComponent(opened.id)}`;
    connection.#leaseMs = opened.lease_ms - LEASE_MARGIN_MS;
    return connection;
  }

  /**
   * Returns once the process is gone, and the server has been told if it can be.
   * @param {AbortSignal} draining
   * @param {AbortSignal} aborting
   */
  async serve(draining, aborting) {
    let hasCrashed = false;
    this.#fetchInput(draining);
    this.#sendOutput().then(() => {
      hasCrashed = this.#isLive();
      this.#over.abort();
    });
    while (this.#isLive() && !aborting.aborted) await pause(TICK_MS, this.#over.signal);
    if (!this.#holdsLease()) log(`the lease of a process of \`${this.#agent}\` has run out`);
    this.#over.abort();
    const how = await this.#process.end();
    if (hasCrashed) log(`a process of \`${this.#agent}\` ${how}`);
    // If this does not arrive, the server waits for the lease to expire.
    const body = JSON.stringify({ crash: hasCrashed ? how : null });
    while ((await this.#post("/exit", body, INPUT_TIMEOUT_MS)) === "failed" && this.#holdsLease());
  }

  /** Whether the server surely has not given this process's calls to another. */
  #holdsLease() {
    const { steady, wall } = clocks();
    return Math.max(steady - this.#renewedAt.steady, wall - this.#renewedAt.wall) < this.#leaseMs;
  }

  #isLive() {
    return !this.#over.signal.aborted && this.#holdsLease();
  }

  /**
   * A failure that will not pass ends the connection.
   * @param {string} target
   * @param {string | Uint8Array<ArrayBuffer>} body
   * @param {number} timeoutMs
   * @returns {Promise<Uint8Array | "failed" | "ended">}
   */
  async #post(target, body, timeoutMs) {
    try {
      const response = await this.#server.send(this.#path + target, body, AbortSignal.timeout(timeoutMs));
      return new Uint8Array(await response.arrayBuffer());
    } catch (error) {
      const isMisdirected = error instanceof ApiError && error.status === 421;
      if (isMisdirected && ++this.#misdirected === MISDIRECTED_REQUESTS) log(error.message);
      if (isTransient(error)) return pause(TICK_MS).then(() => "failed");
      this.#over.abort();
      return "ended";
    }
  }

  /** @param {AbortSignal} draining */
  async #fetchInput(draining) {
    for (let offset = 0; this.#isLive(); ) {
      const sentAt = clocks();
      const piece = await this.#post(`/input?offset=${offset}&draining=${draining.aborted}`, "", INPUT_TIMEOUT_MS);
      if (typeof piece === "string" || !this.#isLive()) continue;
      this.#renewedAt = sentAt;
      this.#process.write(piece);
      offset += piece.length;
    }
  }

  async #sendOutput() {
    for (let offset = 0; this.#isLive(); ) {
      const piece = await this.#process.nextOutput(PIECE_BYTES);
      if (piece.length === 0) return;
      while (this.#isLive() && (await this.#post(`/output?offset=${offset}`, piece, REQUEST_TIMEOUT_MS)) === "failed");
      offset += piece.length;
    }
  }
}
