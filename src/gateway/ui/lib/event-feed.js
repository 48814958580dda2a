// Reads one session's event stream, and resumes it when it breaks.

/** @import { SessionEvent } from "./types.js" */
import { errorMessage } from "./api.js";
import { backOff, readStream, whileVisible } from "./sse.js";

/** Delivers a session's stored events in order and exactly once, however often its stream ends or breaks. */
export class EventFeed {
  /** Says why the stream cannot be read, and is empty while it can. */
  problem = "";
  cursor = 0;
  #expected = 0;
  #wake = () => {};

  /** @param {string} id @param {"own" | "brief"} view @param {(event: SessionEvent) => void} onEvent */
  constructor(id, view, onEvent) {
    this.path = `sessions/${id}/events?${view}=true`;
    this.onEvent = onEvent;
    this.stop = whileVisible((signal) => this.#follow(signal));
  }

  /** Reopens the stream of a settled session when the board shows a later event. @param {number} seq */
  expect(seq) {
    if (seq <= this.#expected) return;
    this.#expected = seq;
    this.#wake();
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let failures = 0;
    while (!signal.aborted) {
      // The expected event counts as read once the stream settles, even if it has since been deleted.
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
        if (!signal.aborted) this.problem = errorMessage(error);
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
    if (event.seq != null && event.seq <= this.cursor) return;
    this.cursor = event.seq ?? this.cursor;
    this.onEvent(event);
  }
}
