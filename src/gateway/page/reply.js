/** @import { SessionEvent } from "./wire.js" */
import { certainPart, isSilence, withoutEdges } from "./directives.js";
import { el, patch, setText } from "./dom.js";
import { excerpt } from "./format.js";
import { markdown } from "./markdown.js";

/** What a model said, as nodes. @param {string} text */
export function said(text) {
  const nodes = new DocumentFragment();
  nodes.append(isSilence(text) ? el("p", "silence", "No reply") : markdown(withoutEdges(text)));
  return nodes;
}

/** A text that arrives in pieces, of which some may be missed or come twice. */
class Pieces {
  text = "";
  #bytes = 0;

  /** @param {SessionEvent} delta */
  add({ text, offset }) {
    const bytes = new TextEncoder().encode(text);
    if (offset + bytes.length <= this.#bytes) return;
    if (offset > this.#bytes) this.text += ` … ${text}`;
    else this.text += new TextDecoder().decode(bytes.subarray(this.#bytes - offset));
    this.#bytes = offset + bytes.length;
  }
}

/** One reply of the model, from its first delta to its whole text. */
export class Reply {
  #text = new Pieces();
  #thinking = new Pieces();
  #gist = el("span", "gist");
  #thought = el("div", "thought");
  #fold = el("details", "fold thinking", el("summary", {}, el("b", {}, "Thinking"), this.#gist), this.#thought);
  #prose = el("div", "prose");
  #timer = 0;
  element = el("div", { class: "answer", "aria-busy": "true" }, this.#prose);

  /** @param {SessionEvent} delta */
  add(delta) {
    (delta.type === "thinking_delta" ? this.#thinking : this.#text).add(delta);
    // Each drawing reads the whole text, so a long one is drawn less often.
    this.#timer ||= setTimeout(
      () => this.#draw(certainPart(this.#text.text), this.#thinking.text),
      40 + this.#text.text.length / 100,
    );
  }

  /** @param {SessionEvent} end */
  finish({ text, thinking }) {
    this.#draw(text, thinking);
    this.element.removeAttribute("aria-busy");
    if (!text.trim() && !thinking.trim()) this.element.remove();
  }

  discard() {
    clearTimeout(this.#timer);
    this.element.remove();
  }

  /** @param {string} text @param {string} thinking */
  #draw(text, thinking) {
    clearTimeout(this.#timer);
    this.#timer = 0;
    if (thinking.trim() && !this.#fold.parentNode) this.element.prepend(this.#fold);
    setText(this.#gist, excerpt(thinking));
    setText(this.#thought, thinking.trim());
    patch(this.#prose, [...said(text).childNodes]);
  }
}
