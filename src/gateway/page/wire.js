// The JSON that the server sends. Times are milliseconds since the epoch, and a null cost is unknown.

/** @typedef {{input_tokens: number, output_tokens: number}} Usage */
/** @typedef {{kind: string, message: string}} Failure */
/** @typedef {{media_type: string, base64: string}} Picture */
/** @typedef {{id: string, name: string, arguments: string}} Call */
/** @typedef {{session: string, number: number, action: string, detail: string}} Approval */
/** @typedef {{end_reason: string, error: Failure | null, result: string | null}} Outcome */

/**
 * A session, as the board shows it. Its usage and cost leave out its descendants'.
 * @typedef {object} Tile
 * @property {string} id
 * @property {string} tree
 * @property {string | null} parent
 * @property {number} depth
 * @property {number} ordinal
 * @property {string} key
 * @property {string} title
 * @property {string} agent
 * @property {string} model
 * @property {string | null} channel
 * @property {string | null} recipient
 * @property {boolean} stays_open
 * @property {"queued" | "running" | "waiting" | "idle" | "ended"} status
 * @property {boolean} ending
 * @property {{reason: string, until: number | null} | null} waiting
 * @property {string | null} tool
 * @property {string | null} end_reason
 * @property {Failure | null} error
 * @property {string | null} question
 * @property {Approval | null} approval
 * @property {Usage} usage
 * @property {number | null} cost
 * @property {number} restarts
 * @property {number} seq
 * @property {number} created_at
 * @property {number | null} started_at
 * @property {number | null} changed_at
 * @property {number} [heard_at] Set by the page: when its reply was last known to be streaming.
 * @property {number | null} ended_at
 * @property {number | null} deadline
 */

/**
 * What the page reads of a session's full row.
 * @typedef {object} Row
 * @property {string} id
 * @property {string} task
 * @property {string | null} result
 * @property {string} lane
 * @property {number} queued_ms
 * @property {{max_tokens?: number | null, max_cost?: number | null, max_agents?: number | null}} budget
 * @property {{folder: string, branch: string} | null} worktree
 */

/**
 * An event has the first four fields, and of the rest those that docs/concepts.md lists for its type.
 * @typedef {{
 *   type: string, session: string, seq: number | null, at: number,
 *   text: string, offset: number, thinking: string, model: string, calls: Call[], trigger?: string,
 *   call: string, name: string, status: string, output: string, images?: Picture[], presented?: string,
 *   class: string, message: string, reason: string, cause: string, panic: string | null, failure: string | null,
 *   child: string, title: string, label: string | null, outcome: Outcome, question: string, messages: number,
 *   action: string, detail: string, consent: string, too_late: boolean, value: string, arguments: string | null,
 *   tokens_before: number, tokens_after: number, note: string | null, kept: {branch: string} | null,
 *   refusal?: string,
 * } & Outcome} SessionEvent
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} now
 * @property {number} started_at
 * @property {string | null} config
 * @property {{name: string, model: string | null}[]} agents
 * @property {number} outbox
 * @property {string | null} hint
 */

/** @typedef {{name: string, width: number, running: number, queued: number}} Lane */
/** @typedef {{model: string | null, class: string, message: string, until: number}} Rest */
/** @typedef {{provider: string, name: string, rests: Rest[]}} Key */

export {};
