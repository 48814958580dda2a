// Flattens and filters session trees into the rows of a list.

/** @import { Session } from "./board.js" */
/** @import { State } from "./session-state.js" */

/**
 * Describes a row of the tree. A row that does not match the filter is shown only as the ancestor of one that does.
 * @typedef {{id: string, session: Session, isOpen: boolean, isMatch: boolean, place: number, siblings: number}} Line
 */

/**
 * Flattens trees into the rows that are visible.
 * @param {Session[]} roots
 * @param {(session: Session) => boolean} isOpen
 * @param {((session: Session) => boolean) | null} matches
 */
export function outline(roots, isOpen, matches) {
  /** @type {Set<Session>} */
  const kept = new Set();
  /** @param {Session} session */
  const markMatches = (session) => {
    session.children.forEach(markMatches);
    if (matches?.(session)) kept.add(session);
    if (session.parent && kept.has(session)) kept.add(session.parent);
  };
  if (matches) roots.forEach(markMatches);

  /** @type {Line[]} */
  const lines = [];
  /** @param {Session[]} sessions */
  const list = (sessions) => {
    const shown = matches ? sessions.filter((session) => kept.has(session)) : sessions;
    shown.forEach((session, index) => {
      const opened = session.children.length > 0 && isOpen(session);
      const isMatch = matches?.(session) ?? true;
      lines.push({ id: session.id, session, isOpen: opened, isMatch, place: index + 1, siblings: shown.length });
      if (opened) list(session.children);
    });
  };
  list(roots);
  return lines;
}

/**
 * Returns the predicate for a search and a state, or null if there is neither.
 * @param {string} search
 * @param {State | null} state
 */
export function matcher(search, state) {
  const terms = search.toLowerCase().split(/\s+/).filter(Boolean);
  if (terms.length === 0 && !state) return null;
  return (/** @type {Session} */ session) => {
    if (state && session.state !== state) return false;
    if (terms.length === 0) return true;
    const { id, title, agent, model, tool, error, stays_open, key } = session.tile;
    const text = `${title} ${agent} ${model} ${tool ?? ""} ${error?.message ?? ""} ${stays_open ? key : ""}`.toLowerCase();
    // Short terms would match many ids by chance.
    return terms.every((term) => text.includes(term) || (term.length >= 6 && id.startsWith(term)));
  };
}
