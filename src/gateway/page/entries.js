// How each event that stands alone reads in a transcript.

/** @import { Child } from "./dom.js" */
/** @import { SessionEvent } from "./wire.js" */
import { isSilence, withoutDirectives } from "./directives.js";
import { el, fold } from "./dom.js";
import { compact, excerpt, moment, plural, timeOfDay, words } from "./format.js";
import { icon } from "./icons.js";
import { said } from "./reply.js";
import { addressOf } from "./route.js";
import { ENDINGS } from "./state.js";
import { pictures } from "./tool-call.js";

/** @type {Record<string, string>} */
const CONSENTS = { once: "Allowed once", always: "Always allowed", deny: "Denied" };

/** @param {string} label @param {SessionEvent} event @param {string} text */
function message(label, { type, at, images }, text) {
  const time = el("time", { title: moment(at) }, timeOfDay(at));
  return el("div", `message ${type}`, el("header", {}, label, time), el("p", {}, text), pictures(images));
}

/** @param {"plain" | "warning"} tone @param {Child[]} parts */
const note = (tone, ...parts) => el("p", `note ${tone}`, ...parts);

/** @param {string} label @param {string} text */
function aside(label, text) {
  return fold("aside", [el("b", {}, label), el("span", "gist", excerpt(text))], () => el("div", "thought", text));
}

/** @param {string} reason */
const stateAfter = (reason) => (reason === "complete" ? "done" : reason === "error" ? "failed" : "killed");

/** @param {SessionEvent} event @param {Node} child */
function announcement({ outcome: { end_reason, error, result } }, child) {
  const state = stateAfter(end_reason);
  const gist = error?.message ?? (isSilence(result ?? "") ? "No reply" : withoutDirectives(result ?? ""));
  const summary = [el("span", "mark", icon(state)), el("b", {}, child.textContent), el("span", "gist", excerpt(gist))];
  const report = fold("report", summary, () => {
    const failure = error && el("p", "problem", `${words(error.kind)}: ${error.message}`);
    return el("div", "body", failure, el("div", "prose", said(result ?? "")), note("plain", "Reported by ", child));
  });
  report.dataset.state = state;
  return report;
}

/** @param {SessionEvent} event */
function ending({ end_reason, error, at }) {
  const state = stateAfter(end_reason);
  const name = (ENDINGS[end_reason] ?? "Ended") + (error ? `: ${words(error.kind)}` : "");
  const time = el("time", { title: moment(at) }, timeOfDay(at));
  const heading = el("header", {}, el("span", "mark", icon(state)), name, time);
  return el("div", { class: "ending", "data-state": state }, heading, error && el("p", {}, error.message));
}

/**
 * Null for an event that says nothing to a reader, or that is newer than this page.
 * @param {SessionEvent} event
 * @param {(id: string) => string} titleOf
 */
export function entryFor(event, titleOf) {
  const child = () => el("a", { href: addressOf(event.child) }, event.label ?? titleOf(event.child));
  switch (event.type) {
    case "received":
      return message(event.trigger ? `Message (${event.trigger})` : "Message", event, event.text);
    case "steered":
      return message("Steer", event, event.text);
    case "asked":
      return message("Question", event, event.question);
    case "answered":
      return message("Answer", event, event.text);
    case "superseded":
      return aside(event.too_late ? "Steer came too late" : "Steer superseded", event.text);
    case "cleared":
      if (event.refusal) return aside("Message refused", `${event.refusal}\n\n${event.text}`);
      return aside(event.too_late ? "Message came too late" : "Message cleared", event.text);
    case "nudged":
      return aside("Nudged", event.text);
    case "informed":
      return aside("From a hook", event.text);
    case "vetted":
      return event.arguments ? aside("Arguments changed by a hook", event.arguments) : null;
    case "checkpointed":
      return aside("Checkpoint", event.value);
    case "returned":
      return aside("Returned", event.output);
    case "forked":
      return note("plain", `Forked, with ${plural(event.messages, "message")} of its parent`);
    case "reconfigured":
      return note("plain", `Now on ${event.model}`);
    case "model_failed":
      return note("warning", `${event.model} failed (${words(event.class)}): ${event.message}`);
    case "compaction_end": {
      const sizes = `${compact(event.tokens_before)} to ${compact(event.tokens_after)} tokens`;
      return aside(`History ${event.result}, ${sizes}`, event.failure ?? event.note ?? "");
    }
    case "approval_asked":
      return aside(`Asked to ${event.action}`, event.detail);
    case "approval_answered":
      return note("plain", CONSENTS[event.consent], event.too_late && ", too late");
    case "spawned":
      return note("plain", "Started ", child());
    case "announced":
      return announcement(event, child());
    case "recalled":
      return note("plain", child(), " is at work again");
    case "dismissed":
      return note("plain", "Killed the subagents that it no longer needed");
    case "question_heard":
      return note("plain", child(), ` asks: ${event.question}`);
    case "answer_sent":
      return note("plain", "Answered ", child(), `: ${event.text}`);
    case "check_end":
      return event.failure ? aside("Check failed", event.failure) : note("plain", "Check passed");
    case "worktree_closed":
      return event.kept && note("plain", "Its changes are on the branch ", el("code", {}, event.kept.branch));
    case "restarting":
      return note("warning", `Starting over: ${event.cause}`);
    case "restarted_all":
      return note("warning", "Its subagents start over, as ", child(), " failed");
    case "recovered":
      return note("warning", event.panic ? `Recovered from a panic: ${event.panic}` : "Recovered after a crash");
    case "suspended":
      return note("plain", "Suspended by a shutdown");
    case "idle":
      return event.end_reason === "complete" ? null : ending(event);
    case "ended":
      return ending(event);
    default:
      return null;
  }
}
