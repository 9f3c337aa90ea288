// The shapes that the server sends and takes. Fields keep the names that they have in its API.

/** @typedef {{code: number, name: string, message: string}} RunError */
/** @typedef {"queued" | "running" | "waiting" | "succeeded" | "failed" | "cancelled"} Status */

/**
 * Something that a run waits for.
 * @typedef {object} RunRequest
 * @property {string} request_id
 * @property {"escalation" | "approval" | "signal"} kind
 * @property {string} state
 * @property {unknown} original_input
 * @property {string | null} failed_subagent
 * @property {number | null} error_code
 * @property {string | null} error_name
 * @property {string | null} message
 * @property {string | null} signal
 */

/**
 * Where a run stands.
 * @template [Output=unknown]
 * @typedef {object} RunLine
 * @property {string} run_id
 * @property {Status} status
 * @property {Output | null} output
 * @property {RunError | null} error
 * @property {RunRequest[]} waiting
 * @property {string} [supersedes] The id of the run that this one is a redo of.
 * @property {string} [superseded_by] The id of this run's redo.
 * @property {{steps: number, tokens: number, input_tokens: number, output_tokens: number, cost: number}} [usage]
 * @property {{agent: string, state: string, uncertain: boolean}[]} [not_undone]
 */

/**
 * The options of `GET /v1/runs`.
 * @typedef {object} RunFilters
 * @property {string} [workflow]
 * @property {Status} [status]
 * @property {string} [state]
 * @property {string | number} [error]
 * @property {"person" | "signal"} [waits_for]
 * @property {string} [label] As `site=oslo,urgency=high`.
 * @property {number} [since_ms]
 * @property {number} [until_ms]
 * @property {string} [search]
 * @property {"oldest" | "newest"} [order]
 * @property {number} [limit] The most runs to give in all.
 */

/** @typedef {"retry" | "fail" | "approve" | "reject" | {output: unknown} | {approve_with: unknown}} Answer */

/**
 * @typedef {object} CommandOptions
 * @property {string} [key] A command with this key counts once, however often it is sent.
 * @property {AbortSignal} [signal] Gives up waiting for the answer.
 */

/** @typedef {{kind: "event", seq: number, type: string, fields: Record<string, any>}} RunEvent */
/** @typedef {{kind: "delta", step: number, agent: string, attempt: number, offset: number, text: string}} Delta */
/** @typedef {{kind: "missed", step: number, agent: string, attempt: number}} Missed */
/** @typedef {RunEvent | Delta | Missed} StreamMessage */

export {};
