/** @import { Session } from "./board.js" */
/** @import { Row } from "./wire.js" */
import { explain, get, now } from "./api.js";
import { el, patch, setText } from "./dom.js";
import { cost, duration, moment, money, plural, preciseDuration, whole } from "./format.js";
import { said } from "./reply.js";
import { isSettled } from "./state.js";

/** All that is known of one session, with its whole task and result. */
export class Facts {
  #list = el("dl", "facts");
  #texts = el("div");
  #problem = el("p", "problem");
  element = el("div", { class: "scroller", tabindex: "0" }, el("div", "column", this.#problem, this.#list, this.#texts));
  /** @type {Row | null} */
  #row = null;
  #readAtStatus = "";

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** @param {Session} session */
  render(session) {
    // What only the row has changes with the status.
    if (this.#readAtStatus !== session.tile.status) this.#read(session);
    const known = factsOf(session, this.#row).filter(([, value]) => value);
    patch(
      this.#list,
      known.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
    );
  }

  close() {}

  /** @param {Session} session */
  async #read({ id, tile }) {
    this.#readAtStatus = tile.status;
    try {
      const row = /** @type {Row} */ (await get(`sessions/${id}`));
      this.#row = row;
      const result = row.result ? [el("h3", "caption", "Result"), el("div", "prose", said(row.result))] : [];
      patch(this.#texts, [el("h3", "caption", "Task"), el("p", "verbatim", row.task), ...result]);
      setText(this.#problem, "");
      this.onChange();
    } catch (error) {
      this.#readAtStatus = "";
      setText(this.#problem, explain(error));
    }
  }
}

/** @param {Session} session @param {Row | null} row @returns {[string, string | false | null | undefined][]} */
function factsOf({ tile, total, ownTotal }, row) {
  const { max_tokens, max_cost, max_agents } = row?.budget ?? {};
  const budget = [
    max_tokens != null && `${whole(total.tokens)} of ${plural(max_tokens, "token")}`,
    max_cost != null && `cost ${cost(total)} of ${money(max_cost)}`,
    max_agents != null && `${whole(total.sessions - 1)} of ${plural(max_agents, "subagent")}`,
  ];
  const subagents = plural(total.sessions - 1, "subagent");
  return [
    ["Agent", tile.agent],
    ["Model", tile.model],
    ["Lane", row?.lane],
    ["Channel", tile.channel],
    ["Own tokens", `${whole(tile.usage.input_tokens)} in, ${whole(tile.usage.output_tokens)} out`],
    ["Own cost", cost(ownTotal)],
    [`With ${subagents}`, total.sessions > 1 && `${plural(total.tokens, "token")}, cost ${cost(total)}`],
    ["Budget", budget.filter(Boolean).join(", ")],
    ["Time left", tile.deadline !== null && !isSettled(tile) && duration(tile.deadline - now())],
    ["Restarts", tile.restarts > 0 && whole(tile.restarts)],
    ["Created", moment(tile.created_at)],
    ["Time queued", row && preciseDuration(row.queued_ms)],
    ["Ended", tile.ended_at !== null && moment(tile.ended_at)],
    ["Error", tile.error?.message],
    ["Worktree", row?.worktree && `${row.worktree.branch} in ${row.worktree.folder}`],
    ["Id", tile.id],
    ["Key", tile.key],
  ];
}
