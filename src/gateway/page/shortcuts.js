import { byId, narrow } from "./dom.js";
import { navigate, route } from "./route.js";

/** Each key stands for a control, and does nothing while that is not shown. @type {Record<string, string>} */
const PRESSES = {
  n: "open-new-task",
  l: "open-system",
  d: "toggle-theme",
  "?": "open-help",
  x: "kill",
  r: "retry",
  1: "tab-transcript",
  2: "tab-timeline",
  3: "tab-details",
};

/** @type {Record<string, string>} */
const FOCUSES = { "/": "search", m: "message", a: "requests", j: "tree", k: "tree" };

/** @param {KeyboardEvent} event */
export function onShortcut(event) {
  const { key, target } = event;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  if (key === "Escape") {
    if (narrow.matches && route().id) navigate(null);
    else byId("tree").focus();
    return;
  }
  // A field of a dialog that has just closed may still have the focus.
  if (target instanceof Element && target.matches("input, textarea, select") && target.checkVisibility()) return;
  const id = PRESSES[key] ?? FOCUSES[key];
  if (!id || !byId(id).checkVisibility()) return;
  event.preventDefault();
  if (key in PRESSES) byId(id).click();
  else byId(id).focus();
}
