/** @import { SessionEvent } from "./wire.js" */
import { explain } from "./api.js";
import { backOff, readStream, whileShown } from "./stream.js";

/** Hands over a session's stored events once each and in order, however often its stream ends or breaks. */
export class EventFeed {
  /** Why it cannot read at present, if it cannot. */
  problem = "";
  cursor = 0;
  #expected = 0;
  #wake = () => {};

  /** @param {string} id @param {"own" | "brief"} view @param {(event: SessionEvent) => void} onEvent */
  constructor(id, view, onEvent) {
    this.path = `sessions/${id}/events?${view}=true`;
    this.onEvent = onEvent;
    this.stop = whileShown((signal) => this.#follow(signal));
  }

  /** The board has seen this event, so a session that had settled may be at work again. @param {number} seq */
  expect(seq) {
    if (seq <= this.#expected) return;
    this.#expected = seq;
    this.#wake();
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let failures = 0;
    while (!signal.aborted) {
      // Counts as read once the stream settles, even if that event has since been deleted.
      const expected = this.#expected;
      let hasSettled = false;
      try {
        await readStream(`${this.path}&after=${this.cursor}`, signal, (name, data) => {
          this.problem = "";
          if (name === "settled") hasSettled = true;
          if (name !== "message") return;
          failures = 0;
          this.#accept(JSON.parse(data));
        });
      } catch (error) {
        if (!signal.aborted) this.problem = explain(error);
      }
      if (!hasSettled) await backOff(failures++);
      while (hasSettled && !signal.aborted && this.#expected <= Math.max(expected, this.cursor)) {
        await new Promise((resolve) => {
          this.#wake = () => resolve(null);
        });
      }
    }
  }

  /** @param {SessionEvent} event */
  #accept(event) {
    if (event.seq !== null && event.seq <= this.cursor) return;
    this.cursor = event.seq ?? this.cursor;
    this.onEvent(event);
  }
}
