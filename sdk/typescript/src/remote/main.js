#!/usr/bin/env node
// `belay-worker`

import process from "node:process";
import { parseArgs } from "node:util";
import { Worker, WorkerError } from "./index.js";

const USAGE = `usage: belay-worker --server URL --agent NAME [--pool 2] -- PROGRAM [ARGUMENTS]

Runs an agent for a Belay server. BELAY_TOKEN holds a worker's token.`;

try {
  const text = /** @type {const} */ ({ type: "string" });
  const options = /** @type {const} */ ({ server: text, agent: text, pool: text, help: { type: "boolean" } });
  const { values, positionals: command } = parseArgs({ options, allowPositionals: true });
  if (values.help) {
    console.log(USAGE);
    process.exit(0);
  }
  if (!values.server || !values.agent || command.length === 0) throw new TypeError(USAGE);
  const worker = new Worker(values.server, values.agent, command, { pool: Number(values.pool ?? 2) });
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => worker.stop());
  await worker.run();
  process.exit(0);
} catch (error) {
  if (!(error instanceof WorkerError || error instanceof TypeError)) throw error;
  console.error(`belay-worker: ${error.message}`);
  process.exit(2);
}
