// The shapes that the console reads. /openapi.json describes them in full.

/** @import { Child } from "./dom.js" */

/** @typedef {any} Json A value of a user's, or a JSON Schema. */
/** @typedef {{code: number, name: string, message: string}} Failure */
/** @typedef {{steps: number, input_tokens: number, output_tokens: number, cost: number}} Usage */

/**
 * @typedef {object} Request
 * @property {string} request_id
 * @property {"escalation" | "approval" | "signal"} kind
 * @property {string} state
 * @property {string?} branch
 * @property {Json} original_input
 * @property {string?} failed_subagent
 * @property {number?} error_code
 * @property {string?} error_name
 * @property {string?} message
 * @property {string?} suggested_action
 * @property {string?} signal
 * @property {string?} prompt
 * @property {number} opened_at_ms
 * @property {string?} [group]
 * @property {number?} [due_at_ms]
 * @property {string?} [effect]
 * @property {string?} [undoes]
 * @property {boolean} [is_being_stopped]
 * @property {Json} raw_output
 * @property {{answers: string[], schema: Json, may_change: boolean}?} choices
 * @property {string[]} [too_large]
 */

/**
 * @typedef {object} Run
 * @property {string} run_id
 * @property {string} status
 * @property {string} workflow
 * @property {string} state
 * @property {number} started_at_ms
 * @property {number} updated_at_ms
 * @property {Json} output
 * @property {Failure?} error
 * @property {Request[]} waiting
 * @property {Usage?} [usage]
 * @property {Record<string, string>} [labels]
 * @property {string?} [queued_for]
 * @property {string} [supersedes]
 * @property {string} [superseded_by]
 * @property {string} [tier]
 * @property {string} [excerpt]
 */

/** @typedef {{agent: string, state: string, uncertain: boolean}} RemainingEffect */
/** @typedef {{run_id: string, status: string, warnings?: string[]}} CommandResult */

/**
 * @typedef {object} Forecast
 * @property {string?} ends_as
 * @property {RemainingEffect[]} undone
 * @property {RemainingEffect[]} to_undo
 * @property {RemainingEffect[]} may_undo
 * @property {RemainingEffect[]} not_undone
 */

/** @typedef {{turn: number, kind: string, call: number?, by: string?, text: string}} Remark */

/**
 * @typedef {object} Attempt
 * @property {string} agent
 * @property {number} attempt
 * @property {string?} outcome
 * @property {number} started_at_ms
 * @property {number?} ended_at_ms
 * @property {string?} worker
 * @property {Failure?} error
 * @property {string?} lost_because
 * @property {Json} raw_output
 * @property {Json} checkpoint
 * @property {string[]?} log
 * @property {string[]} [too_large]
 */

/**
 * @typedef {object} Step
 * @property {string} run_id
 * @property {number} seq
 * @property {string} workflow
 * @property {string} state
 * @property {number} visit
 * @property {string?} branch
 * @property {string} kind
 * @property {string} status
 * @property {string?} agent
 * @property {string?} contract_version
 * @property {string?} next
 * @property {Json} input
 * @property {Json} output
 * @property {Failure?} error
 * @property {boolean} stale
 * @property {boolean} reused
 * @property {boolean} superseded
 * @property {number} started_at_ms
 * @property {number?} ended_at_ms
 * @property {Usage?} usage
 * @property {Usage?} total_usage
 * @property {Remark[]} [remarks]
 * @property {Attempt[]} attempts
 * @property {{kind: string, answer: string?, by: string?, reason: string?, group?: string, changed_input?: boolean}[]} requests
 * @property {Step[]} inside
 * @property {number} left_out
 * @property {string[]} [too_large]
 */

/** @typedef {{seq: number, at_ms: number, type: string} & Record<string, Json>} RunEvent */

/**
 * @typedef {Run & {input: Json, source: string, forked_from: string?, ending_as: string?, event: RunEvent,
 *   last_seq: number, inside: Step[], left_out: number, too_large?: string[], trace_id?: string}} Story
 */

/**
 * @typedef {object} Drawing
 * @property {{name: string, does: string[], end: string?, points: number[][]}[]} nodes
 * @property {{from: number, to: number, label: string, on_error: boolean, points: number[][]}[]} edges
 */

/** @typedef {{name: string, version: string, description: string?, agents: string[], input_schema: Json}} Workflow */
/** @typedef {{workflow: string, state: string, kinds: string[], errors: string[], runs: number, oldest_started_at_ms: number}} Queue */

/**
 * @typedef {object} Page What a view is given.
 * @property {HTMLElement} root
 * @property {string[]} path What follows the view's name in the address.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Fires when the user leaves.
 * @property {(refresh: () => Promise<void>, runId?: string) => Promise<() => Promise<void>>} follow
 *   Calls `refresh` now and after each change, and gives a way to call it at other times.
 */

/**
 * @typedef {object} PageEntry
 * @property {string} name The page is at `#/NAME`.
 * @property {string} [title] A page with a title is in the navigation.
 * @property {string} [section] The page whose link is lit while this one is shown.
 * @property {(page: Page) => Promise<unknown>} view
 */

/**
 * @typedef {object} OpenRequest What an application's view of a request is given.
 * @property {Request} request
 * @property {Story} story
 * @property {(answer: Json, reason?: string?) => Promise<void>} send Sends an answer, such as `{output: VALUE}` or
 *   `"retry"`. Call it from a `commandForm`, which shows a refusal.
 * @property {() => HTMLElement} standardForm Builds the console's own form, which has every answer.
 */

/**
 * @typedef {object} Application What the `index.js` of an application exports.
 * @property {string} [stylesheet]
 * @property {string} [mainWorkflow] The Submit page opens on it.
 * @property {PageEntry[]} [pages]
 * @property {{fits: (request: Request, story: Story) => boolean, view: (open: OpenRequest) => Child}[]} [requestViews]
 *   A request that fits one of these is shown by it, in the Inbox and on its run's page.
 * @property {{name: string, fits: (output: Json) => boolean, view: (story: Story) => HTMLElement}[]} [runTabs]
 *   A run whose output fits one of these opens on it. Its `name` is translated as a term.
 */

export {};
