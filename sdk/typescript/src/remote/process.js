// One process of the agent, with all that it starts.

import { spawn } from "node:child_process";
import process from "node:process";
import { pause, TOKEN_VARIABLE } from "../client/server.js";
import { LineSplitter } from "../lines.js";

const LOG_PREFIX = "2>";
const MAX_LOG_LINE_BYTES = 4096;
const MAX_START_LOG_LINES = 50;
// The agent is held up once this much of its output waits to be sent.
const MAX_WAITING_BYTES = 16 << 20;
// A process that left the group may hold the pipes open.
const PIPE_GRACE_MS = 500;
// It ends the agent once its own input closes, which happens even if the worker is killed.
const GUARD = 'read _; kill -s KILL -- "-$0"';

/** Its standard output and standard error come as one stream of whole lines. */
export class AgentProcess {
  isReady = false;
  /** It has exited, and all that it printed has been read. */
  hasClosed = false;
  /**
   * The last lines that it printed before it was ready, and so before it had any call.
   * @type {string[]}
   */
  startLog = [];
  #child;
  #guard;
  /** @type {Promise<string>} */
  #exit;
  /** Each character stands for one byte, so that a piece may end anywhere. */
  #output = "";
  #wake = () => {};

  /** @param {string[]} command */
  constructor([program = "", ...args]) {
    const { [TOKEN_VARIABLE]: _, ...env } = process.env;
    const child = spawn(program, args, { env, detached: true });
    this.#child = child;
    this.#guard = child.pid ? spawn("/bin/sh", ["-c", GUARD, String(child.pid)], { detached: true }) : undefined;
    for (const pipe of [child.stdin, this.#guard?.stdin]) pipe?.on("error", () => {});
    this.#exit = new Promise((resolve) => {
      child.on("error", (error) => resolve(`could not be started (${error.message})`));
      child.on("exit", (status, signal) =>
        resolve(signal ? `was killed by ${signal}` : `exited with status ${status}`),
      );
    });
    const closed = new Promise((resolve) => child.on("close", resolve));
    this.#read(child.stdout, false);
    this.#read(child.stderr, true);
    this.#exit.then(async () => {
      this.#guard?.stdin.end();
      for (const pipe of [child.stdout, child.stderr]) pipe.resume();
      await Promise.race([closed, pause(PIPE_GRACE_MS)]);
      setImmediate(() => {
        this.hasClosed = true;
        this.#wake();
      });
    });
  }

  /** @param {Uint8Array} bytes */
  write(bytes) {
    this.#child.stdin.write(bytes);
  }

  /**
   * Waits for output, and returns up to `limit` bytes. None means that it has all been returned.
   * @param {number} limit
   */
  async nextOutput(limit) {
    while (!this.#output && !this.hasClosed)
      await new Promise((resolve) => {
        this.#wake = () => resolve(undefined);
      });
    const piece = Buffer.from(this.#output.slice(0, limit), "latin1");
    this.#output = this.#output.slice(limit);
    if (this.#output.length < MAX_WAITING_BYTES)
      for (const pipe of [this.#child.stdout, this.#child.stderr]) pipe.resume();
    return piece;
  }

  /** Kills what is left of it, and returns how it ended. */
  end() {
    const { pid, exitCode, signalCode } = this.#child;
    try {
      if (pid && exitCode === null && signalCode === null) process.kill(-pid, "SIGKILL");
    } catch {
      // It has just exited.
    }
    return this.#exit;
  }

  /**
   * @param {import("node:stream").Readable} pipe
   * @param {boolean} isLog
   */
  #read(pipe, isLog) {
    const splitter = new LineSplitter();
    /** @param {string} piece */
    const take = (piece) => {
      const lines = splitter.push(piece).filter(Boolean);
      if (isLog) splitter.limit(MAX_LOG_LINE_BYTES);
      if (this.#output.length >= MAX_WAITING_BYTES && this.#child.exitCode === null) pipe.pause();
      // The log goes first, since what was printed before an answer belongs to that call.
      if (isLog) this.#passOn(lines, isLog);
      else setImmediate(() => this.#passOn(lines, isLog));
    };
    pipe
      .setEncoding("latin1")
      .on("data", take)
      .on("end", () => take("\n"));
  }

  /**
   * @param {string[]} lines
   * @param {boolean} isLog
   */
  #passOn(lines, isLog) {
    for (const line of lines) {
      this.isReady ||= !isLog && isReadyLine(line);
      if (this.isReady) this.#output += `${isLog ? LOG_PREFIX : ""}${line}\n`;
      else this.startLog = [...this.startLog, Buffer.from(line, "latin1").toString()].slice(-MAX_START_LOG_LINES);
    }
    this.#wake();
  }
}

/** @param {string} line */
function isReadyLine(line) {
  try {
    return JSON.parse(line).type === "ready";
  } catch {
    return false;
  }
}
