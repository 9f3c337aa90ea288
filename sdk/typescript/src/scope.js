// Gives each inner step the id by which a later attempt finds its record.

import { createHash } from "node:crypto";
import { Abandoned } from "./errors.js";
import { canonical } from "./json.js";

/** The steps of a call, or those inside one attempt of another step. */
export class Scope {
  #prefix;
  /** @type {Map<string, {count: number, source: unknown}>} */
  #latest = new Map();
  #openCount = 0;
  /** @type {(() => void) | undefined} It is set once the scope is closed. */
  #onQuiet;

  constructor(prefix = "") {
    this.#prefix = prefix;
  }

  /**
   * Opens a step, and returns its id. That follows from what is asked, so steps side by side may come in any order.
   * @param {string} name
   * @param {unknown} input
   * @param {unknown} source The step's function, which may work with values besides its input.
   */
  open(name, input, source) {
    if (this.#onQuiet) throw new Abandoned();
    const digest = createHash("sha256")
      .update(canonical([name, input]))
      .digest("hex")
      .slice(0, 16);
    const latest = this.#latest.get(digest);
    // JavaScript does not show which steps had to come in turn, so any such pair is refused.
    if (latest && latest.source !== source) {
      throw new Error(
        `two steps named \`${name}\` have the same input and different functions, so a later attempt could swap ` +
          "their results; call `step` once for both, or give them arguments or names that tell them apart",
      );
    }
    const count = (latest?.count ?? 0) + 1;
    this.#latest.set(digest, { count, source });
    this.#openCount += 1;
    return `${this.#prefix}${digest}-${count}`;
  }

  /** Notes that one of its steps has its outcome. */
  noteEnd() {
    this.#openCount -= 1;
    if (this.#openCount === 0) this.#onQuiet?.();
  }

  /**
   * Runs the code that asks for the steps. Those that it leaves open may finish, and later ones are refused.
   * @template T
   * @param {() => T} work
   * @returns {Promise<Awaited<T>>}
   */
  async run(work) {
    try {
      return await work();
    } finally {
      await new Promise((resolve) => {
        this.#onQuiet = () => resolve(undefined);
        if (this.#openCount === 0) this.#onQuiet();
      });
    }
  }
}
