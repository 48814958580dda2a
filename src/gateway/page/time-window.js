const NARROWEST = 20;
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400];
const STEPS = [5, 10, 20, 50, 100, 200, 500, ...SECONDS.map((seconds) => seconds * 1000)];

/** The part of a timeline that is in view, in milliseconds. Until it is zoomed it grows to show all. */
export class TimeWindow {
  whole = NARROWEST;
  from = 0;
  /** @type {number | null} */
  #zoomed = null;

  get length() {
    return this.#zoomed ?? this.whole;
  }

  /** Leaves room after the end, for a mark that stands there. @param {number} end */
  extendTo(end) {
    this.whole = Math.max(NARROWEST, end * 1.03);
  }

  /** From 0 at the left edge to 1 at the right. @param {number} time */
  place(time) {
    return (time - this.from) / this.length;
  }

  /** @param {number} factor Above 1 is closer. @param {number} [pivot] The place that stays where it is. */
  zoom(factor, pivot = 0.5) {
    const fixed = this.from + pivot * this.length;
    const length = Math.max(NARROWEST, this.length / factor);
    this.#zoomed = length < this.whole ? length : null;
    this.from = fixed - pivot * this.length;
    this.pan(0);
  }

  /** @param {number} share Of the view's width. */
  pan(share) {
    this.from = Math.max(0, Math.min(this.from + share * this.length, this.whole - this.length));
  }

  fit() {
    this.#zoomed = null;
    this.from = 0;
  }

  /** Round times to label. @param {number} most */
  ticks(most) {
    const least = this.length / most;
    const step = STEPS.find((step) => step >= least) ?? Math.ceil(least / 86_400_000) * 86_400_000;
    const ticks = [];
    for (let at = Math.ceil(this.from / step) * step; this.place(at) < 0.92; at += step) ticks.push(at);
    return ticks;
  }
}
