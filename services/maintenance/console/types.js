// The shapes that the workbench reads. /openapi.json describes them in full.

/** @typedef {{code: string, name: string}} Code */
/** @typedef {{from: string, to: string, timezone?: string?}} Period In the plant's own time. */
/** @typedef {{is_failure: boolean?, iso14224: Record<string, Code?>, site_code: string?}} Coding */
/** @typedef {Code & {chinese_name: string, modes: string[]}} ListedCode */
/** @typedef {{iso14224: Record<string, ListedCode[]>, site_codes: string[]}} CodeLists */
/** @typedef {Record<string, string | boolean | null>} Changes */
/** @typedef {{by: string?, at_ms: number?, run_id: string?, changes: Changes, action: string?}} Review */

/**
 * @typedef {object} Ticket
 * @property {string} run_id
 * @property {string} id
 * @property {"safety" | "waiting" | "open" | "accepted" | "corrected" | "closed" | "merged"} state
 * @property {string?} device_id
 * @property {string?} reported_at
 * @property {string} text
 * @property {(Coding & {needs_review: boolean, duplicate_of: string?, recommendation: {urgency: string}})?} report
 * @property {string?} action
 * @property {Review[]} reviews
 * @property {Ticket[]} duplicates
 */

/**
 * @typedef {object} Signal One on an asset's page has no verdict.
 * @property {string} name
 * @property {string?} [unit]
 * @property {number?} min
 * @property {number?} max
 * @property {[number, number][]} [series]
 * @property {[number, number][]} [spread]
 * @property {{min: number?, max: number?}} [limits]
 * @property {string} [quality]
 * @property {boolean?} [abnormal]
 * @property {number?} [last]
 * @property {number?} [usual]
 * @property {{kind: string, limit?: number, with?: string}[]} [findings]
 */

/**
 * @typedef {object} Figures
 * @property {number} orders
 * @property {number} failures
 * @property {number?} cost
 * @property {number?} downtime_hours
 * @property {number?} mtbf_hours
 * @property {number?} mttr_hours
 * @property {{direction: string, statistic: number, p_value: number}?} trend
 */

/** @typedef {{value: number, lower: number, upper: number}} Estimate */

/**
 * @typedef {object} Weibull
 * @property {number} failures
 * @property {number} suspensions
 * @property {Estimate} shape
 * @property {Estimate} scale_hours
 * @property {Estimate} b10_hours
 * @property {"early" | "random" | "wear_out"} pattern
 * @property {[number, number][]} points
 * @property {[number, Estimate][]} line
 */

/** @typedef {{kind: string, count?: number, assets?: string[]}} Note */

/**
 * @typedef {object} Summary
 * @property {string?} asset
 * @property {string?} item
 * @property {string?} from
 * @property {string?} to
 * @property {string} rank
 * @property {Figures} total
 * @property {Weibull?} weibull
 * @property {(Figures & {name: string})[]} assets
 * @property {number} asset_count
 * @property {(Figures & {name: string})[]} items
 * @property {number} item_count
 * @property {Note[]} notes
 */

/**
 * @typedef {object} Failure
 * @property {string} id
 * @property {string?} at
 * @property {number?} at_ms
 * @property {string} text
 * @property {string?} action
 * @property {Code?} failure_mode
 * @property {number?} cost
 * @property {number?} repair_hours
 */

export {};
