// The types that an agent's code sees.

/**
 * What a model call cost.
 * @typedef {{model: string, input_tokens?: number, output_tokens?: number, cost?: number}} Usage
 */

/**
 * The tokens and the cost that are left. Null stands for no limit.
 * @typedef {{tokens: number | null, cost: number | null}} Budget
 */

/**
 * One attempt at a call of an agent.
 * @template [State=unknown]
 * @typedef {object} Call
 * @property {string} key The idempotency key: the same on every attempt of this call, and on no other.
 * @property {string} runId
 * @property {number} attempt
 * @property {State | null} checkpoint What an earlier attempt last saved.
 * @property {{code: number, name: string, message: string} | null} previousError
 * @property {string} traceparent
 * @property {Budget | undefined} budget
 * @property {Usage} [usage] Set it to what a model call outside any step cost.
 * @property {AbortSignal} signal It is aborted once Belay wants nothing more of this attempt.
 * @property {(state: State) => void} save Stores progress, which a later attempt gets as `checkpoint`.
 * @property {(text: string) => void} sendDelta Sends the next piece of a text to readers of the run's stream.
 * @property {<Output = unknown>(contract: string, input: unknown) => Promise<Output>} invoke
 *   Calls another agent as an inner step. The contract must list it under `invokes`.
 * @property {(text: string) => void} log Adds to this call's log, as printing does.
 * @property {(name: string, value?: number) => void} count Adds a whole number to a counter.
 * @property {(name: string, seconds: number) => void} observe Records a time in a histogram.
 * @property {<T>(name: string, work: () => T, attributes?: Attributes) => Promise<Awaited<T>>} span
 *   Does the work inside a span of the run's trace.
 */

/** @typedef {Record<string, string | number | boolean>} Attributes */

/**
 * One attempt at an inner step.
 * @typedef {object} Step
 * @property {string} key The idempotency key: the same on every attempt of this step, and on no other.
 * @property {number} attempt
 * @property {string | undefined} traceparent
 * @property {Budget | undefined} budget
 * @property {Usage} [usage] Set it to what a model call cost, and that counts towards the budgets.
 */

/**
 * How Belay treats a step.
 * @template {unknown[]} [Arguments=unknown[]]
 * @typedef {object} StepOptions
 * @property {"repeatable" | "irreversible"} [effect]
 *   An irreversible step that is cut off, or throws, waits for a person and is never repeated unasked.
 * @property {boolean} [approval] A person allows each call first.
 * @property {boolean} [usesModel] The step is held to the budgets.
 * @property {number} [maxRetries] How often an exception is retried. It is 2 by default.
 * @property {(new (message: string) => Error)[]} [throws]
 *   An error of one of these classes is the step's outcome, and reaches the caller.
 * @property {(...args: Arguments) => unknown} [input]
 *   Chooses what is recorded as the step's input. By default that is its only argument, or the list of them.
 */

/**
 * A value as it comes back from JSON. A Date, for one, has become a string.
 * @template T
 * @typedef {T extends {toJSON(): infer J} ? J : T extends object ? {[K in keyof T]: Recorded<T[K]>} : T} Recorded
 */

/**
 * A schema of a library that implements Standard Schema and Standard JSON Schema, such as Zod 4.2.
 * @template [Input=unknown]
 * @template [Output=Input]
 * @typedef {{
 *   readonly "~standard": {
 *     readonly types?: {readonly input: Input, readonly output: Output} | undefined,
 *     readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>,
 *     readonly jsonSchema: Readonly<Record<"input" | "output", (options: {target: "draft-2020-12"}) => object>>,
 *   },
 * }} StandardSchema
 */

/**
 * @template T
 * @typedef {{readonly value: T, readonly issues?: undefined} | {readonly issues: readonly {message: string}[]}} Validation
 */

/** @typedef {{"~standard"?: undefined, [keyword: string]: unknown}} JsonSchema */

export {};
