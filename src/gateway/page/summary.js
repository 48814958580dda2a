/** @import { Board } from "./board.js" */
/** @import { State } from "./state.js" */
import { button, byId, el, setAttribute, setText } from "./dom.js";
import { compact, cost, whole } from "./format.js";
import { icon } from "./icons.js";
import { STATE_NAMES } from "./state.js";

/** @type {State[]} */
const FILTERS = ["running", "queued", "waiting", "needed", "stalled", "failed"];

/** The strip of counts and totals. Each count is also a filter of the tree. */
export class Summary {
  /** @type {State | null} */
  filter = null;

  /** @param {Board} board @param {() => void} onFilter */
  constructor(board, onFilter) {
    this.board = board;
    this.counters = FILTERS.map((state) => {
      const count = el("b");
      const choose = () => {
        this.filter = this.filter === state ? null : state;
        onFilter();
      };
      const label = el("span", "label", el("span", "mark", icon(state)), STATE_NAMES[state]);
      return { state, count, element: button({ class: "stat", "data-state": state }, choose, label, count) };
    });
    byId("filters").append(...this.counters.map(({ element }) => element));
  }

  render() {
    const { counts, total } = this.board;
    for (const { state, count, element } of this.counters) {
      setText(count, whole(counts[state] ?? 0));
      element.classList.toggle("none", !counts[state]);
      setAttribute(element, "aria-pressed", this.filter === state);
    }
    setText(byId("total-agents"), whole(total.sessions));
    setText(byId("total-tokens"), compact(total.tokens));
    setText(byId("total-cost"), cost(total));
  }
}
