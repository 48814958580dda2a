// Code, emphasis and links, in one pass with a bounded stack of what is open.

import { DIRECTIVE } from "./directives.js";
import { el } from "./dom.js";

const MAX_OPEN = 16;
const TOKEN = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~|!?\[|\]|https?:\/\/[^\s<>`[\]*]+/g;
/** Gives up at the second opening bracket, so a text full of them is still read in linear time. */
const TARGET = /\(([^\s()]*(?:\([^\s()]*\)[^\s()]*)?)(?: "[^"()]*")?\)/y;
const SCHEMES = new Set(["http:", "https:", "mailto:"]);

/** @param {string} text */
export function inline(text) {
  return new InlineReader(text).read();
}

/** @param {(Node | string)[]} parts */
function joined(parts) {
  const fragment = new DocumentFragment();
  for (const part of parts) fragment.append(part);
  return fragment;
}

/**
 * A link, or only its label if the address is of a kind that could run or open something.
 * @param {string} address
 * @param {Node | string} label
 */
function link(address, label) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (!url || !SCHEMES.has(url.protocol)) return label;
  return el("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, label);
}

class InlineReader {
  #at = 0;
  /** @type {{marker: string, parts: (Node | string)[]}[]} */
  #open = [{ marker: "", parts: [] }];
  /** Where the runs of backticks of each length start, last first. @type {Map<number, number[]>} */
  #backticks = new Map();

  /** @param {string} text */
  constructor(text) {
    this.text = text;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      const starts = this.#backticks.get(run[0].length) ?? [];
      starts.push(run.index);
      this.#backticks.set(run[0].length, starts);
    }
  }

  read() {
    for (;;) {
      const from = this.#at;
      const token = this.#take(TOKEN);
      this.#add(this.text.slice(from, token?.index));
      if (!token) break;
      this.#readToken(token[0], token.index);
    }
    this.#abandonAbove(0);
    return joined(this.#open[0].parts);
  }

  /** @param {string} token @param {number} start */
  #readToken(token, start) {
    if (token[0] === "\\") this.#add(token[1]);
    else if (token[0] === "`") this.#readCode(token);
    else if (token[0] === "h") this.#readAddress(token, start);
    else if (token === "]") this.#closeLink();
    else if (token.endsWith("[")) this.#openLink(token);
    else this.#readEmphasis(token, start);
  }

  /** Moves past the pattern's next match, if there is one. @param {RegExp} pattern */
  #take(pattern, from = this.#at) {
    pattern.lastIndex = from;
    const match = pattern.exec(this.text);
    if (match) this.#at = pattern.lastIndex;
    return match;
  }

  /** Joins neighbouring texts, as a node for each stray marker would be slow. @param {Node | string} part */
  #add(part) {
    const { parts } = this.#open[this.#open.length - 1];
    const last = parts.at(-1);
    if (typeof part === "string" && typeof last === "string") parts[parts.length - 1] = last + part;
    else if (part) parts.push(part);
  }

  /** @param {string} marker */
  #push(marker) {
    if (this.#open.length > MAX_OPEN) this.#add(marker);
    else this.#open.push({ marker, parts: [] });
  }

  /** Markers that were never closed are plain text. @param {number} level */
  #abandonAbove(level) {
    for (const { marker, parts } of this.#open.splice(level + 1)) {
      for (const part of [marker, ...parts]) this.#add(part);
    }
  }

  /** @param {number} level */
  #close(level) {
    this.#abandonAbove(level);
    const [{ marker, parts }] = this.#open.splice(level);
    return { marker, content: joined(parts) };
  }

  /** @param {string} run */
  #readCode(run) {
    const starts = this.#backticks.get(run.length) ?? [];
    let end = starts.pop();
    while (end !== undefined && end < this.#at) end = starts.pop();
    if (end === undefined) return this.#add(run);
    const code = this.text.slice(this.#at, end);
    this.#add(el("code", {}, code.trim() || code));
    this.#at = end + run.length;
  }

  /** @param {string} token @param {number} start */
  #readAddress(token, start) {
    const punctuation = token.includes("(") ? ".,;:!?'\"" : ".,;:!?'\")";
    let length = token.length;
    while (punctuation.includes(token[length - 1])) length--;
    this.#at = start + length;
    this.#add(link(token.slice(0, length), token.slice(0, length)));
  }

  /** @param {string} marker */
  #openLink(marker) {
    if (this.#take(DIRECTIVE, this.#at - 1)) this.#add(marker.slice(0, -1));
    else this.#push(marker);
  }

  /** A picture becomes a link too: to load it would tell its host what the address holds. */
  #closeLink() {
    const level = this.#open.findLastIndex(({ marker }) => marker.endsWith("["));
    if (level < 0) return this.#add("]");
    const target = this.#take(TARGET);
    if (!target) {
      this.#abandonAbove(level - 1);
      return this.#add("]");
    }
    const { content } = this.#close(level);
    // A link within the label would lead somewhere else than this one.
    for (const inner of content.querySelectorAll("a")) inner.replaceWith(inner.textContent ?? "");
    this.#add(link(target[1], content.hasChildNodes() ? content : target[1]));
  }

  /** @param {string} run @param {number} start */
  #readEmphasis(run, start) {
    const [before, after] = [this.text[start - 1] ?? " ", this.text[this.#at] ?? " "];
    // An underscore within a word is part of a name.
    const joins = (/** @type {string} */ neighbour) => run[0] === "_" && /[\p{L}\p{N}]/u.test(neighbour);
    let left = run;
    while (left && run.length <= 3 && /\S/.test(before) && !joins(after)) {
      const fits = (/** @type {string} */ marker) => (left.length === 3 ? marker[0] === left[0] : marker === left);
      const level = this.#open.findLastIndex(({ marker }) => fits(marker));
      if (level < 0) break;
      const { marker, content } = this.#close(level);
      this.#add(el(marker === "~~" ? "del" : marker.length === 2 ? "strong" : "em", {}, content));
      left = left.slice(marker.length);
    }
    if (run.length > 3 || /\s/.test(after) || joins(before)) return this.#add(left);
    for (const marker of [left.slice(0, 2), left.slice(2)]) if (marker) this.#push(marker);
  }
}
