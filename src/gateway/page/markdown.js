// The blocks of Markdown, as DOM nodes. A line is read once for each level that holds it, and the levels are bounded.

import { el } from "./dom.js";
import { inline } from "./markdown-inline.js";

const MAX_DEPTH = 8;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) /;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^([ \t]*)([-+*]|\d{1,9}[.)]) /;

/** What a reader made, and the first line that it left. @typedef {{node: HTMLElement, next: number}} Block */
/** @typedef {(lines: string[], start: number, depth: number) => Block | null} Reader */

/** @param {string} text */
export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

/** @param {string[]} lines @param {number} depth */
function blocks(lines, depth) {
  const fragment = new DocumentFragment();
  for (let at = skip(lines, 0, isBlank); at < lines.length; ) {
    const { node, next } = block(lines, at, depth);
    fragment.append(node);
    at = skip(lines, next, isBlank);
  }
  return fragment;
}

/** @param {string[]} lines @param {number} start @param {number} depth @returns {Block} */
function block(lines, start, depth) {
  for (const read of [fenced, heading, rule, quote, list, table]) {
    const found = read(lines, start, depth);
    if (found) return found;
  }
  return paragraph(lines, start);
}

const isBlank = (/** @type {string} */ line) => line.trim() === "";
const indentOf = (/** @type {string} */ line) => line.length - line.trimStart().length;
const isRule = (/** @type {string} */ line) => /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));

/**
 * The first line from `start` that fails the test.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, at: number) => boolean} test
 */
function skip(lines, start, test) {
  let at = start;
  while (at < lines.length && test(lines[at], at)) at++;
  return at;
}

/** @type {Reader} */
function fenced(lines, start) {
  const [, indent, fence] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closes = (/** @type {string} */ line) => line.startsWith(fence) && line.replaceAll(fence[0], "") === "";
  const end = skip(lines, start + 1, (line) => !closes(line.trim()));
  const code = lines.slice(start + 1, end).map((line) => line.slice(Math.min(indent.length, indentOf(line))));
  return { node: el("pre", {}, el("code", {}, code.join("\n"))), next: end + 1 };
}

/** The page's own headings take the first two levels. @type {Reader} */
function heading(lines, start) {
  const [opening, hashes] = HEADING.exec(lines[start]) ?? [];
  if (!opening) return null;
  const tag = /** @type {const} */ (["h3", "h4", "h5"])[hashes.length - 1] ?? "h6";
  return { node: el(tag, {}, inline(lines[start].slice(opening.length))), next: start + 1 };
}

/** @type {Reader} */
function rule(lines, start) {
  return isRule(lines[start]) ? { node: el("hr"), next: start + 1 } : null;
}

/** @type {Reader} */
function quote(lines, start, depth) {
  if (depth >= MAX_DEPTH || !QUOTE.test(lines[start])) return null;
  const next = skip(lines, start, (line) => QUOTE.test(line));
  const quoted = lines.slice(start, next).map((line) => line.replace(QUOTE, ""));
  return { node: el("blockquote", {}, blocks(quoted, depth + 1)), next };
}

/**
 * Models indent what an item holds by two spaces or a tab, whatever the width of its marker.
 * @param {string} line
 * @param {number} margin
 */
function isIndented(line, margin) {
  return indentOf(line) >= margin + (line[margin] === "\t" ? 1 : 2);
}

/** @type {Reader} */
function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (depth >= MAX_DEPTH || !first) return null;
  const isNumbered = (/** @type {RegExpExecArray} */ item) => item[2].length > 1;
  const node = isNumbered(first) ? el("ol", { start: String(Number.parseInt(first[2], 10)) }) : el("ul");
  let next = start;
  for (;;) {
    const item = ITEM.exec(lines[next] ?? "");
    if (!item || isNumbered(item) !== isNumbered(first) || isRule(lines[next])) return { node, next };
    const end = skip(lines, next + 1, (line) => isBlank(line) || isIndented(line, item[1].length));
    const held = lines.slice(next + 1, end).map((line) => line.slice(Math.min(item[0].length, indentOf(line))));
    node.append(el("li", {}, blocks([lines[next].slice(item[0].length), ...held], depth + 1)));
    next = end;
  }
}

/** @param {string} line */
function cellsOf(line) {
  const inner = line.trim().replace(/^\|/, "").replace(/(?<!\\)\|$/, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @param {string[]} lines @param {number} start */
function startsTable(lines, start) {
  const divider = lines[start + 1] ?? "";
  return lines[start].includes("|") && divider.includes("|") && cellsOf(divider).every((cell) => /^:?-+:?$/.test(cell));
}

/** @type {Reader} */
function table(lines, start) {
  if (!startsTable(lines, start)) return null;
  const alignments = cellsOf(lines[start + 1]).map((cell) => {
    if (!cell.endsWith(":")) return "left";
    return cell.startsWith(":") ? "center" : "right";
  });
  /** @param {string} line @param {"th" | "td"} tag */
  const row = (line, tag) => {
    const cells = el("tr");
    for (const [column, cell] of cellsOf(line).entries()) cells.append(el(tag, alignments[column], inline(cell)));
    return cells;
  };
  const next = skip(lines, start + 2, (line) => line.includes("|"));
  const body = el("tbody");
  for (const line of lines.slice(start + 2, next)) body.append(row(line, "td"));
  return { node: el("div", "table", el("table", {}, el("thead", {}, row(lines[start], "th")), body)), next };
}

/** @param {string[]} lines @param {number} start @returns {Block} */
function paragraph(lines, start) {
  const next = skip(lines, start + 1, (line, at) => {
    const opensBlock = [FENCE, HEADING, QUOTE, ITEM].some((opening) => opening.test(line));
    return !(isBlank(line) || opensBlock || isRule(line) || startsTable(lines, at));
  });
  const text = lines.slice(start, next).map((line) => line.trim());
  return { node: el("p", {}, inline(text.join("\n"))), next };
}
