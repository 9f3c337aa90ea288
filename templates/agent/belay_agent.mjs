// Makes one function an agent of Belay's. It needs only Node.js 18 or later.
//
// Whatever the function prints is the agent's log. An exception other than a Failure ends the
// process, which Belay reports as CRASHED with the stack, and retries.

import { randomUUID } from "node:crypto";
import process from "node:process";
import { inspect } from "node:util";

/** An error that the contract declares. Make a subclass for each. */
export class Failure extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    if (!Number.isInteger(code)) {
      throw new TypeError("a Failure needs its code: throw new Failure(101, message)");
    }
    super(message);
    this.code = code;
  }
}

/**
 * One attempt at a step.
 * @template State
 * @typedef {object} Call
 * @property {string} key The idempotency key: the same on every attempt of this step only.
 * @property {string} runId
 * @property {number} attempt
 * @property {State | null} checkpoint What an earlier attempt last saved.
 * @property {{code: number, name: string, message: string} | null} previousError
 * @property {string} traceparent
 * @property {{tokens: number | null, cost: number | null} | undefined} budget
 * @property {object} [usage] Set it to what a model call cost, and that counts towards budgets.
 * @property {(state: State) => void} save Stores progress for a later attempt.
 * @property {(text: string) => void} sendDelta Sends a piece of text to readers of the run's stream.
 */

const write = process.stdout.write.bind(process.stdout);

// JSON.parse and JSON.stringify know no BigInt, so one passes through them as text with this mark.
const BIGINT = randomUUID();
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * As JSON.parse, but an integer that a number would round is a BigInt.
 * @param {string} line
 */
function parse(line) {
  if (!/[:,[]-?\d{16}/.test(line)) return JSON.parse(line);
  const marked = line.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${BIGINT}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(BIGINT) ? BigInt(value.slice(BIGINT.length)) : value,
  );
}

/**
 * @param {string} field
 * @param {unknown} value
 */
function writeNumber(field, value) {
  // JSON.stringify would write these as null, and nobody would know.
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new RangeError(`"${field}" is ${value}, which JSON cannot hold`);
  }
  return typeof value === "bigint" ? `${BIGINT}${value}` : value;
}

/** @param {object} message */
function send(message) {
  const marked = JSON.stringify(message, writeNumber);
  write(`${marked.replace(new RegExp(`"${BIGINT}(-?\\d+)"`, "g"), "$1")}\n`);
}

/**
 * Calls `handle` for each call until Belay stops: as many at once as `run.concurrency` allows.
 * @template Input, State
 * @param {(input: Input, call: Call<State>) => unknown} handle
 */
export function serve(handle) {
  /** @param {string} line */
  async function answer(line) {
    const message = parse(line);
    if (message.type !== "call") return;
    const { id, key, attempt, checkpoint, traceparent, budget } = message;
    /** @type {Call<State>} */
    const call = {
      key,
      runId: message.run_id,
      attempt,
      checkpoint,
      previousError: message.previous_error,
      traceparent,
      budget,
      save: (state) => send({ type: "checkpoint", id, state }),
      sendDelta: (text) => send({ type: "delta", id, text }),
    };
    try {
      const output = await handle(message.input, call);
      send({ type: "result", id, output, usage: call.usage });
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      send({ type: "error", id, code: error.code, message: error.message, usage: call.usage });
    }
  }

  /** @param {unknown} error */
  function crash(error) {
    // Belay quotes the last few lines, which must include the message.
    const text = error instanceof Error ? String(error.stack) : inspect(error);
    console.error(text.split("\n").slice(0, 6).join("\n"));
    if (error instanceof Error && error.cause !== undefined) {
      console.error(`caused by ${inspect(error.cause, { breakLength: Infinity }).split("\n")[0]}`);
    }
    process.exit(1);
  }

  // Half a line of the agent's own must not run into an answer.
  process.stdout.write = process.stderr.write.bind(process.stderr);
  // Not readline, which also ends a line at characters that a JSON string may hold.
  let unfinished = "";
  process.stdin.setEncoding("utf8");
  process.stdin.on("data", (chunk) => {
    const lines = String(chunk).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) answer(line).catch(crash);
  });
  process.stdin.on("end", () => process.exit(0));
  send({ type: "ready", protocol: 1 });
}
