// A list that keeps only its visible rows in the DOM.

import { el, setAttribute } from "./dom.js";

const OVERSCAN = 6;

/**
 * Scrolls through rows that all have the height of the CSS property `--row`.
 * @template {{id: string}} Item
 */
export class VirtualList {
  /** @type {Item[]} */
  items = [];
  /** @type {Map<string, {element: HTMLElement, update: (item: Item) => void}>} */
  #rows = new Map();
  #sheet = el("div", { class: "sheet", role: "presentation" });
  #active = -1;

  /**
   * @param {HTMLElement} scroller
   * @param {() => {element: HTMLElement, update: (item: Item) => void}} createRow
   */
  constructor(scroller, createRow) {
    this.scroller = scroller;
    this.createRow = createRow;
    scroller.append(this.#sheet);
    scroller.addEventListener("scroll", () => this.draw(), { passive: true });
  }

  get #height() {
    return Number.parseFloat(getComputedStyle(this.scroller).getPropertyValue("--row"));
  }

  /** @param {Item[]} items @param {string | null} activeId The row that the keyboard is on. */
  show(items, activeId) {
    const height = this.#height;
    const { scrollTop } = this.scroller;
    // Rows that arrive above the view must not push away what the user is reading.
    const top = Math.floor(scrollTop / height);
    const anchor = scrollTop > 0 ? this.items[top]?.id : undefined;
    const movedTo = anchor ? items.findIndex((item) => item.id === anchor) : -1;
    this.items = items;
    this.#active = activeId ? items.findIndex((item) => item.id === activeId) : -1;
    this.#sheet.style.height = `${items.length * height}px`;
    if (movedTo >= 0 && movedTo !== top) this.scroller.scrollTop = scrollTop + (movedTo - top) * height;
    this.draw();
  }

  /** @returns {Item | undefined} */
  get active() {
    return this.items[this.#active];
  }

  revealActive() {
    if (this.#active < 0) return;
    const top = this.#active * this.#height;
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#height - clientHeight));
    this.draw();
  }

  /**
   * Returns the item to which a navigation key moves, or undefined for any other key.
   * @param {string} key
   * @returns {Item | undefined}
   */
  itemAfter(key) {
    const page = Math.floor(this.scroller.clientHeight / this.#height);
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page, End: 1e9, Home: -1e9 };
    if (!(key in steps)) return undefined;
    return this.items[Math.max(0, Math.min(this.#active + steps[key], this.items.length - 1))];
  }

  draw() {
    const height = this.#height;
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / height) - OVERSCAN);
    const end = Math.min(this.items.length, Math.ceil((scrollTop + clientHeight) / height) + OVERSCAN);
    const indices = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
    // A screen reader needs the active row even when it is out of view.
    if (this.#active >= end) indices.push(this.#active);
    else if (this.#active >= 0 && this.#active < first) indices.unshift(this.#active);

    const wanted = new Set(indices.map((index) => this.items[index].id));
    for (const [id, row] of this.#rows) {
      if (wanted.has(id)) continue;
      row.element.remove();
      this.#rows.delete(id);
    }
    let next = this.#sheet.firstElementChild;
    for (const index of indices) {
      const element = this.#drawRow(this.items[index]);
      element.style.top = `${index * height}px`;
      element.classList.toggle("active", index === this.#active);
      if (element === next) next = next.nextElementSibling;
      else this.#sheet.insertBefore(element, next);
    }
    setAttribute(this.scroller, "aria-activedescendant", this.active ? `${this.scroller.id}-${this.active.id}` : null);
  }

  /** @param {Item} item */
  #drawRow(item) {
    let row = this.#rows.get(item.id);
    if (!row) {
      row = this.createRow();
      row.element.id = `${this.scroller.id}-${item.id}`;
      this.#rows.set(item.id, row);
    }
    row.update(item);
    return row.element;
  }
}
