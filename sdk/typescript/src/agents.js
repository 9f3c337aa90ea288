// Makes functions the agents behind contracts.

import { answerCalls } from "./serving.js";

/** @import { Call, JsonSchema, StandardSchema } from "./types.js" */
/** @import { Agent } from "./serving.js" */

/** @type {Map<string, Agent>} */
const registered = new Map();

/**
 * Has `serve` answer the calls of the contract `name` with `handle`, and returns `handle`.
 * The schemas are compared with the contract's. A library's schema also parses the value, and gives its type.
 * @template Input, Output
 * @template [State=unknown]
 * @param {string} name
 * @param {(input: Input, call: Call<State>) => NoInfer<Output> | Promise<NoInfer<Output>>} handle
 * @param {{input?: StandardSchema<any, Input> | JsonSchema, output?: StandardSchema<Output, any> | JsonSchema}} [schemas]
 */
export function agent(name, handle, schemas = {}) {
  if (typeof name !== "string" || typeof handle !== "function") {
    throw new TypeError('write an agent as agent("support", async (input, call) => …)');
  }
  const { input, output } = schemas;
  registered.set(name, {
    answer: async (value, call) => parsed("output", output, await handle(await parsed("input", input, value), call)),
    describe: () => ({ input_schema: jsonSchema("input", input), output_schema: jsonSchema("output", output) }),
  });
  return handle;
}

/**
 * Answers calls until Belay stops, as many at once as `run.concurrency` allows. Without `handle`, it serves
 * each function that `agent` was given.
 * @template Input
 * @template [State=unknown]
 * @param {(input: Input, call: Call<State>) => unknown} [handle]
 * @returns {void}
 */
export function serve(handle) {
  if (!handle && registered.size === 0) throw new Error("there is nothing to serve; call `agent` first");
  answerCalls(handle ? new Map([["", { answer: handle }]]) : registered);
}

/**
 * @param {"input" | "output"} side
 * @param {StandardSchema<any> | JsonSchema | undefined} schema
 */
function jsonSchema(side, schema) {
  const standard = schema?.["~standard"];
  if (!standard) return schema;
  if (!standard.jsonSchema) throw new TypeError(`the ${side}'s library gives no JSON Schema; update it, or pass one`);
  return standard.jsonSchema[side]({ target: "draft-2020-12" });
}

/**
 * @param {"input" | "output"} side
 * @param {StandardSchema<any> | JsonSchema | undefined} schema
 * @param {unknown} value
 */
async function parsed(side, schema, value) {
  const result = (await schema?.["~standard"]?.validate(value)) ?? { value };
  if (!result.issues) return result.value;
  throw new TypeError(`the ${side} does not fit its schema: ${result.issues.map((it) => it.message).join("; ")}`);
}
