import { Api, target } from "./api.js";
import { Run } from "./run.js";
import { DEFAULT_ADDRESS, Server } from "./server.js";

/** @import { CommandOptions, RunFilters, RunLine } from "./types.js" */

/** A client of `belay serve`. */
export class Client {
  #api;

  /**
   * @param {string} [server]
   * @param {object} [options]
   * @param {string} [options.token] It is BELAY_TOKEN by default.
   * @param {number} [options.retryForMs]
   *   While the server is away, a request is sent again for this long, and still takes effect once.
   */
  constructor(server = DEFAULT_ADDRESS, { token, retryForMs = 30_000 } = {}) {
    this.#api = new Api(new Server(server, token), retryForMs);
  }

  /**
   * Starts a run, and returns once it is durable. The same id and input give the same run.
   * @template [Output=unknown]
   * @param {string} workflow
   * @param {object} input
   * @param {CommandOptions & {id?: string}} [options]
   * @returns {Promise<Run<Output>>}
   */
  async start(workflow, input, options = {}) {
    const line = await this.#api.command(["workflows", workflow, "runs"], input, options);
    return new Run(this.#api, line.run_id, true);
  }

  /**
   * Returns the handle of a run that exists.
   * @template [Output=unknown]
   * @param {string} runId
   * @returns {Run<Output>}
   */
  run(runId) {
    return new Run(this.#api, runId, false);
  }

  /**
   * Gives the runs that match, and fetches their pages as they are needed.
   * @param {RunFilters} [filters]
   * @returns {AsyncGenerator<RunLine, void>}
   */
  async *list({ limit, ...filters } = {}) {
    for (let after; limit === undefined || limit > 0; ) {
      const page = await this.#api.json(target(["runs"], { ...filters, limit, after }), {});
      yield* page.lines;
      limit &&= limit - page.lines.length;
      if (page.next === null) return;
      after = page.next;
    }
  }
}
