/** @import { Call, Picture, SessionEvent } from "./wire.js" */
import { canvas } from "./canvas.js";
import { el, fold, setText } from "./dom.js";
import { excerpt, preciseDuration, words } from "./format.js";
import { setIcon } from "./icons.js";
import { addressOf } from "./route.js";

/** The arguments that say most about a call, best first. */
const TELLING = ["label", "command", "title", "pattern", "path", "url", "query", "question", "task", "action"];
const MOST_PROGRESS = 20_000;
/** The model is told as an error that a steer or a stop has ended its wait, but nothing failed. */
const WAIT_ENDED = "The wait was ended by ";

/** @param {Picture[]} [images] */
export function pictures(images = []) {
  const source = (/** @type {Picture} */ image) => `data:${image.media_type};base64,${image.base64}`;
  const shown = images.map((image) => el("img", { src: source(image), alt: "An attached picture" }));
  return shown.length > 0 && el("div", "pictures", ...shown);
}

/** A model's arguments need not be JSON, nor an object. @param {string} json @returns {Record<string, unknown>} */
function parse(json) {
  try {
    const value = JSON.parse(json);
    return value?.constructor === Object ? value : { arguments: value };
  } catch {
    return json.trim() ? { arguments: json } : {};
  }
}

/** One call of a tool, folded to a line. */
export class ToolCall {
  #mark = el("span", { class: "mark", role: "img" });
  #result = el("span", "result");
  #output = el("pre", "output");
  #startedAt = 0;

  /** @param {Pick<Call, "name" | "arguments">} call */
  constructor(call) {
    this.name = call.name;
    this.arguments = parse(call.arguments);
    const telling = TELLING.map((name) => this.arguments[name]).find((value) => typeof value === "string");
    this.gist = el("span", "gist", excerpt(telling ?? ""));
    const summary = [this.#mark, el("b", {}, call.name), this.gist, this.#result];
    this.element = el(
      "div",
      "call",
      fold("tool", summary, () => el("div", "body", this.#listArguments(), this.#output)),
    );
    this.postpone();
  }

  /** @param {SessionEvent} event */
  start({ at }) {
    this.#startedAt = at;
    this.#show("running", "Running");
  }

  /** @param {SessionEvent} event */
  update({ text }) {
    setText(this.#output, (this.#output.textContent + text).slice(-MOST_PROGRESS));
  }

  /** @param {SessionEvent} spawned */
  linkTo({ child, title }) {
    this.gist.replaceChildren(el("a", { href: addressOf(child) }, title));
  }

  postpone() {
    this.#show("queued", "Not started");
  }

  /** @param {SessionEvent} event */
  end({ at, status, output, images, presented }) {
    const isCut = status === "unknown" || (status === "error" && output.startsWith(WAIT_ENDED));
    const ending = isCut ? "cut short" : words(status);
    this.#show(status === "ok" ? "done" : status === "error" && !isCut ? "failed" : "killed", ending);
    const took = this.#startedAt && at > this.#startedAt ? preciseDuration(at - this.#startedAt) : "";
    setText(this.#result, status === "ok" ? took : ending);
    setText(this.#output, output);
    const { title } = this.arguments;
    if (presented) this.element.append(canvas(typeof title === "string" && title ? title : "Canvas", presented));
    this.element.append(pictures(images) || "");
  }

  /** @param {import("./state.js").State} state @param {string} label */
  #show(state, label) {
    this.element.dataset.state = state;
    this.#mark.setAttribute("aria-label", label);
    setIcon(this.#mark, state);
  }

  #listArguments() {
    const list = el("dl", "arguments");
    for (const [name, value] of Object.entries(this.arguments)) {
      list.append(el("dt", {}, name), el("dd", {}, typeof value === "string" ? value : JSON.stringify(value, null, 2)));
    }
    return list;
  }
}
