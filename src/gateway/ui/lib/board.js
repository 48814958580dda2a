// The dashboard's model: every session that it knows of, as trees with their totals.

/** @import { State } from "./session-state.js" */
/** @import { Tile } from "./types.js" */
import { stateOf } from "./session-state.js";

/** Sums what some sessions have used, and counts those that need attention. */
export class Total {
  sessions = 0;
  attention = 0;
  tokens = 0;
  cost = 0;
  isUnpriced = false;
  seq = 0;

  /** @param {Total} other */
  add(other) {
    this.sessions += other.sessions;
    this.attention += other.attention;
    this.tokens += other.tokens;
    this.cost += other.cost;
    this.isUnpriced ||= other.isUnpriced;
    this.seq = Math.max(this.seq, other.seq);
  }
}

/** @type {Set<State>} */
export const ATTENTION_STATES = new Set(["needed", "stalled", "failed"]);

export class Session {
  /** @type {Session[]} */
  children = [];
  /** @type {State} */
  state = "queued";
  /** This covers the session and its descendants. */
  total = new Total();

  /** @param {Tile} tile @param {Session | null} parent */
  constructor(tile, parent) {
    this.id = tile.id;
    this.tile = tile;
    this.parent = parent;
  }

  /** Lists the sessions from its root down to its parent. @returns {Session[]} */
  get ancestors() {
    return this.parent ? [...this.parent.ancestors, this.parent] : [];
  }

  get root() {
    return this.ancestors[0] ?? this;
  }

  get ownTotal() {
    const { usage, cost, seq } = this.tile;
    const total = new Total();
    total.sessions = 1;
    total.attention = Number(ATTENTION_STATES.has(this.state));
    total.tokens = usage.input_tokens + usage.output_tokens;
    total.cost = cost ?? 0;
    total.isUnpriced = cost === null && total.tokens > 0;
    total.seq = seq;
    return total;
  }
}

/** Holds every session that the dashboard knows of, as trees. */
export class Board {
  /** @type {Map<string, Session>} */
  sessions = new Map();
  /** The newest root comes first. @type {Session[]} */
  roots = [];
  total = new Total();
  /** @type {Partial<Record<State, number>>} */
  counts = {};
  /** These sessions wait for the user. @type {Session[]} */
  needed = [];
  /** These parents' children need sorting. Null stands for the roots. @type {Set<Session | null>} */
  #unsorted = new Set();

  /** @param {Tile[]} tiles */
  replace(tiles) {
    this.sessions = new Map();
    this.roots = [];
    this.update(tiles);
  }

  /** @param {Tile[]} tiles Parents come before their children. */
  update(tiles) {
    for (const tile of tiles) {
      const known = this.sessions.get(tile.id);
      const parent = tile.parent ? this.sessions.get(tile.parent) : null;
      if (known && tile.seq >= known.tile.seq) known.tile = tile;
      if (known || parent === undefined) continue;
      const session = new Session(tile, parent);
      this.sessions.set(tile.id, session);
      (parent?.children ?? this.roots).push(session);
      this.#unsorted.add(parent);
    }
  }

  /** @param {string[]} ids These sessions' replies are streaming. @param {number} now */
  markStreaming(ids, now) {
    for (const { tile } of ids.flatMap((id) => this.sessions.get(id) ?? [])) tile.streamed_at = now;
  }

  /** @param {string[]} ids */
  remove(ids) {
    const forget = (/** @type {Session} */ session) => {
      this.sessions.delete(session.id);
      session.children.forEach(forget);
    };
    const gone = ids.flatMap((id) => this.sessions.get(id) ?? []);
    gone.forEach(forget);
    const remains = (/** @type {Session} */ session) => this.sessions.has(session.id);
    for (const parent of new Set(gone.map((session) => session.parent))) {
      if (parent) parent.children = parent.children.filter(remains);
      else this.roots = this.roots.filter(remains);
    }
  }

  /** Sorts, counts and sums again. A session can stall with no change to its tile. @param {number} now */
  recompute(now) {
    for (const parent of this.#unsorted) {
      if (parent) parent.children.sort((a, b) => a.tile.ordinal - b.tile.ordinal);
      else this.roots.sort((a, b) => b.tile.created_at - a.tile.created_at || (a.id < b.id ? -1 : 1));
    }
    this.#unsorted.clear();
    this.total = new Total();
    this.counts = {};
    this.needed = [];
    for (const root of this.roots) this.total.add(this.#rollUp(root, now));
  }

  /** @param {Session} session @param {number} now */
  #rollUp(session, now) {
    session.state = stateOf(session.tile, now);
    session.total = session.ownTotal;
    this.counts[session.state] = (this.counts[session.state] ?? 0) + 1;
    if (session.state === "needed") this.needed.push(session);
    for (const child of session.children) session.total.add(this.#rollUp(child, now));
    return session.total;
  }
}
