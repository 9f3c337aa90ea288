// A remote worker: runs an agent's program here, for a `belay serve` elsewhere.
//
// The agent runs in child processes, as it would under Belay. So a call can be cancelled or time out,
// a crash fails only its own calls, and a busy agent cannot delay its lease.

import { setMaxListeners } from "node:events";
import { causeOf, isTransient, pause, Server } from "../client/server.js";
import { Connection, log } from "./connection.js";
import { AgentProcess } from "./process.js";

const RECONNECT_MS = 500;
// A process is started no more often than this, however quickly it ends.
const RESTART_MS = 250;
const START_MS = 120_000;
const MAX_FAILED_STARTS = 3;

/** The worker cannot go on: the server refuses it, or the agent does not start. */
export class WorkerError extends Error {}

/** Keeps an agent's processes running and connected. */
export class Worker {
  #server;
  #agent;
  #command;
  #pool;
  #draining = new AbortController();
  #aborting = new AbortController();

  /**
   * @param {string} server
   * @param {string} agent A contract with `run: {remote: true}`.
   * @param {string[]} command The agent's program and its arguments.
   * @param {{token?: string, pool?: number}} [options] The token is BELAY_TOKEN by default, and the pool 2.
   */
  constructor(server, agent, command, { token, pool = 2 } = {}) {
    if (!Number.isInteger(pool) || pool < 1) throw new TypeError("the pool needs at least one process");
    this.#server = new Server(server, token);
    this.#agent = agent;
    this.#command = command;
    this.#pool = pool;
    setMaxListeners(0, this.#draining.signal);
  }

  /** Serves until `stop` is called. It waits for a server that is away, however long. */
  async run() {
    const keepers = Array.from({ length: this.#pool }, () => this.#keepOne().finally(() => this.#draining.abort()));
    await Promise.allSettled(keepers);
    await Promise.all(keepers);
  }

  /** Takes no more calls, and finishes those in flight. A second call ends them at once. */
  stop() {
    (this.#draining.signal.aborted ? this.#aborting : this.#draining).abort();
  }

  async #keepOne() {
    const draining = this.#draining.signal;
    while (!draining.aborted) {
      const began = performance.now();
      const process = await this.#start();
      try {
        await (process && (await this.#connect(process)))?.serve(draining, this.#aborting.signal);
      } finally {
        await process?.end();
      }
      await pause(began + RESTART_MS - performance.now(), draining);
    }
  }

  /** Returns a process that is ready, or nothing if the worker is stopping. */
  async #start() {
    const draining = this.#draining.signal;
    for (let failures = 1; !draining.aborted; failures += 1) {
      const process = new AgentProcess(this.#command);
      const deadline = performance.now() + START_MS;
      while (!process.isReady && !process.hasClosed && !draining.aborted && performance.now() < deadline)
        await pause(10);
      if (process.isReady) return process;
      const cause = `the agent ${await process.end()} before it printed {"type":"ready"}`;
      if (failures === MAX_FAILED_STARTS) throw new WorkerError([cause, ...process.startLog].join("\n"));
      await pause(RESTART_MS, draining);
    }
    return undefined;
  }

  /** @param {AgentProcess} process */
  async #connect(process) {
    const { address } = this.#server;
    for (let hasWarned = false; !this.#draining.signal.aborted && !process.hasClosed; hasWarned = true) {
      try {
        const connection = await Connection.open(this.#server, this.#agent, process);
        log(`a process of \`${this.#agent}\` is connected to ${address}`);
        return connection;
      } catch (error) {
        if (!isTransient(error)) throw new WorkerError(`${address}: ${causeOf(error)}`);
        if (!hasWarned) log(`waiting for ${address}: ${causeOf(error)}`);
        await pause(RECONNECT_MS, this.#draining.signal);
      }
    }
    return undefined;
  }
}
