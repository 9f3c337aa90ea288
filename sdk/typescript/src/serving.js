// Answers Belay's calls on the standard streams.

import { createRequire } from "node:module";
import { sep } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";
import { Attempt, context, SERVING } from "./attempt.js";
import { Failure, StepFailed } from "./errors.js";
import { parse, stringify } from "./json.js";
import { LineSplitter } from "./lines.js";

/** @typedef {Record<string, any>} Message */
/**
 * @typedef {object} Agent
 * @property {(input: any, call: import("./types.js").Call<any>) => unknown} answer
 * @property {() => Message} [describe] Gives its schemas.
 */

const CRASHED = 904;
const MAX_MESSAGE_CHARS = 3000;

/**
 * The calls in flight, by their ids.
 * @type {Map<number, Attempt>}
 */
const attempts = new Map();

/** @param {Map<string, Agent>} agents */
export function answerCalls(agents) {
  const write = process.stdout.write.bind(process.stdout);
  /** @param {Message} message */
  const send = (message) => void write(`${stringify(message)}\n`);
  redirectPrints();
  process.env[SERVING] = "1";
  const lines = new LineSplitter();
  process.stdin.setEncoding("utf8");
  process.stdin.on("data", (piece) => {
    for (const message of lines.push(String(piece)).map(parse)) {
      if (message.type === "call") answer(agents, message, new Attempt(message, send));
      if (message.type === "abandon") attempts.get(message.id)?.end();
      if (message.type === "step_start" || message.type === "step_done") attempts.get(message.id)?.receive(message);
    }
  });
  process.stdin.on("end", () => process.exit(0));
  send({ type: "ready", protocol: 1, contracts: describeAll(agents), files: ownFiles() });
}

/** Keeps what the agent prints out of its answers, and gives it to the call that prints it. */
function redirectPrints() {
  const writeLog = process.stderr.write.bind(process.stderr);
  /** @type {(piece: string | Uint8Array, ...rest: any[]) => boolean} */
  const write = (piece, ...rest) => {
    const attempt = context.getStore()?.attempt;
    if (!attempt?.sharesProcess || typeof piece !== "string") return writeLog(piece, ...rest);
    attempt.call.log(piece.trimEnd());
    return writeLog("", ...rest);
  };
  process.stdout.write = write;
  process.stderr.write = write;
}

/**
 * @param {Map<string, Agent>} agents
 * @param {Message} message
 * @param {Attempt} attempt
 */
async function answer(agents, message, attempt) {
  const { call, scope } = attempt;
  attempts.set(message.id, attempt);
  try {
    const agent = agents.get(message.agent) ?? (agents.size === 1 ? [...agents.values()][0] : undefined);
    if (!agent) throw new Error(`no agent is named \`${message.agent}\`; this program has ${[...agents.keys()]}`);
    const output = await scope.run(() => context.run({ attempt, scope }, () => agent.answer(message.input, call)));
    attempt.send(attempt.hasEnded ? "abandoned" : "result", { output: output ?? null, usage: call.usage });
  } catch (error) {
    const { type, ...fields } = attempt.hasEnded ? { type: "abandoned" } : reportOf(error);
    attempt.send(type, { ...fields, usage: call.usage });
  } finally {
    attempts.delete(message.id);
    attempt.end();
  }
}

/** @param {unknown} error */
function reportOf(error) {
  const failure = failureIn(error, new Set());
  if (failure instanceof StepFailed) return { type: "error", step: failure.stepId, message: failure.message };
  if (failure) return { type: "error", code: failure.code, message: failure.message };
  return { type: "belay.fault", code: CRASHED, message: inspect(error).slice(0, MAX_MESSAGE_CHARS).toWellFormed() };
}

/**
 * Frameworks wrap what a tool throws, in an error of their own or in a group.
 * @param {unknown} error
 * @param {Set<unknown>} seen
 * @returns {Failure | undefined}
 */
function failureIn(error, seen) {
  if (error instanceof Failure) return error;
  if (!(error instanceof Error) || seen.has(error)) return undefined;
  seen.add(error);
  const inner = [error.cause, ...(error instanceof AggregateError ? error.errors : [])];
  return inner.map((it) => failureIn(it, seen)).find(Boolean);
}

/** @param {Map<string, Agent>} agents */
function describeAll(agents) {
  /** @type {[string, Message | undefined][]} */
  const described = [...agents].map(([name, agent]) => {
    try {
      return [name, agent.describe?.()];
    } catch (error) {
      // This matters only if the contract relies on the schemas.
      return [name, { error: String(error) }];
    }
  });
  return Object.fromEntries(described.filter(([, it]) => it?.input_schema || it?.output_schema || it?.error));
}

/** Lists the project's modules that are loaded, so that Belay notices when one changes. */
function ownFiles() {
  const files = new Set([process.argv[1] ?? ""]);
  // Only the debugger knows which ES modules are loaded.
  if (process.features.inspector) {
    const { Session } = /** @type {typeof import("node:inspector")} */ (
      createRequire(import.meta.url)("node:inspector")
    );
    const session = new Session();
    session.connect();
    session.on("Debugger.scriptParsed", ({ params: { url } }) =>
      files.add(url.startsWith("file:") ? fileURLToPath(url) : url),
    );
    session.post("Debugger.enable");
    session.disconnect();
  }
  const own = fileURLToPath(new URL(".", import.meta.url));
  const isInProject = (/** @type {string} */ path) => path.startsWith(process.cwd() + sep) && !path.startsWith(own);
  return [...files].filter((path) => isInProject(path) && !path.includes(`${sep}node_modules${sep}`));
}
