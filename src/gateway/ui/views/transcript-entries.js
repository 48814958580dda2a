// Turns the events that are neither replies nor tool calls into transcript entries.

/** @import { Child } from "../lib/dom.js" */
/** @import { EventOf, Image, SessionEvent } from "../lib/types.js" */
import { isNoReply, withoutDirectives } from "../lib/directives.js";
import { el, fold } from "../lib/dom.js";
import { excerpt, formatCompact, formatDateTime, formatTime, humanize, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { hrefOf } from "../lib/route.js";
import { END_LABELS } from "../lib/session-state.js";
import { renderReply } from "./reply.js";
import { imageGallery } from "./tool-call.js";

/** @type {Record<string, string>} */
const CONSENTS = { once: "Allowed once", always: "Always allowed", deny: "Denied" };

/** @param {string} label @param {SessionEvent & {images?: Image[]}} event @param {string} text */
function message(label, { type, at, images }, text) {
  const time = el("time", { title: formatDateTime(at) }, formatTime(at));
  return el("div", `message ${type}`, el("header", {}, label, time), el("p", {}, text), imageGallery(images));
}

/** @param {"plain" | "warning"} tone @param {Child[]} parts */
const statusLine = (tone, ...parts) => el("p", `note ${tone}`, ...parts);

/** @param {string} label @param {string} text */
function foldedEntry(label, text) {
  return fold("aside", [el("b", {}, label), el("span", "gist", excerpt(text))], () => el("div", "thought", text));
}

/** @param {string} reason */
const stateAfter = (reason) => (reason === "complete" ? "done" : reason === "error" ? "failed" : "killed");

/** @param {EventOf<"announced">} event @param {Node} child */
function announcement({ outcome: { end_reason, error, result } }, child) {
  const state = stateAfter(end_reason);
  const gist = error?.message ?? (isNoReply(result ?? "") ? "No reply" : withoutDirectives(result ?? ""));
  const summary = [el("span", "mark", icon(state)), el("b", {}, child.textContent), el("span", "gist", excerpt(gist))];
  const report = fold("report", summary, () => {
    const failure = error && el("p", "problem", `${humanize(error.kind)}: ${error.message}`);
    const answer = el("div", "prose", renderReply(result ?? ""));
    return el("div", "body", failure, answer, statusLine("plain", "Reported by ", child));
  });
  report.dataset.state = state;
  return report;
}

/** @param {EventOf<"idle" | "ended">} event */
function ending({ end_reason, error, at }) {
  const state = stateAfter(end_reason);
  const name = (END_LABELS[end_reason] ?? "Ended") + (error ? `: ${humanize(error.kind)}` : "");
  const time = el("time", { title: formatDateTime(at) }, formatTime(at));
  const heading = el("header", {}, el("span", "mark", icon(state)), name, time);
  return el("div", { class: "ending", "data-state": state }, heading, error && el("p", {}, error.message));
}

/**
 * Returns null for an event that means nothing to a reader, or whose type the dashboard does not know.
 * @param {SessionEvent} event
 * @param {(id: string) => string} titleOf
 */
export function entryFor(event, titleOf) {
  /** @param {{child: string, label?: string | null}} event */
  const childLink = ({ child, label }) => el("a", { href: hrefOf(child) }, label ?? titleOf(child));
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
      return foldedEntry(event.too_late ? "Steer came too late" : "Steer superseded", event.text);
    case "cleared":
      if (event.refusal) return foldedEntry("Message refused", `${event.refusal}\n\n${event.text}`);
      return foldedEntry(event.too_late ? "Message came too late" : "Message cleared", event.text);
    case "nudged":
      return foldedEntry("Nudged", event.text);
    case "informed":
      return foldedEntry("From a hook", event.text);
    case "vetted":
      return event.arguments ? foldedEntry("Arguments changed by a hook", event.arguments) : null;
    case "logged":
      return foldedEntry("Log", event.text);
    case "checkpointed":
      return foldedEntry("Checkpoint", event.value);
    case "continued":
      return foldedEntry("Continued as new", event.value);
    case "incompatible":
      return statusLine("warning", `Waits for a deploy: ${event.cause}`);
    case "unclaimed":
      return statusLine("warning", "Has not come back to ", childLink(event));
    case "operation_ended":
      if (event.kind !== "step") return null;
      return foldedEntry(`Step ${event.name}${event.error === null ? "" : " failed"}`, event.error ?? event.value ?? "");
    case "signal_received":
      return foldedEntry(`Signal on ${event.topic}`, event.value);
    case "signal_rejected":
      return statusLine("warning", `A signal on ${event.topic} is of the wrong type: ${event.reason}`);
    case "signal_dropped":
      return foldedEntry(`Signal on ${event.topic} dropped`, event.value);
    case "withdrawn":
      return statusLine("plain", "No longer waits for that answer");
    case "returned":
      return foldedEntry("Returned", event.output);
    case "forked":
      return statusLine("plain", `Forked, with ${plural(event.messages, "message")} of its parent`);
    case "reconfigured":
      return statusLine("plain", `Now on ${event.model}`);
    case "model_failed":
      return statusLine("warning", `${event.model} failed (${humanize(event.class)}): ${event.message}`);
    case "compaction_end": {
      const sizes = `${formatCompact(event.tokens_before)} to ${formatCompact(event.tokens_after)} tokens`;
      return foldedEntry(`History ${event.result}, ${sizes}`, event.failure ?? event.note ?? "");
    }
    case "approval_asked":
      return foldedEntry(`Asked to ${event.action}`, event.detail);
    case "approval_answered":
      return statusLine("plain", CONSENTS[event.consent], event.too_late && ", too late");
    case "spawned":
      return statusLine("plain", "Started ", childLink(event));
    case "announced":
      return announcement(event, childLink(event));
    case "recalled":
      return statusLine("plain", childLink(event), " is at work again");
    case "dismissed":
      return statusLine("plain", "Killed the subagents that it no longer needed");
    case "question_heard":
      return statusLine("plain", childLink(event), ` asks: ${event.question}`);
    case "answer_sent":
      return statusLine("plain", "Answered ", childLink(event), `: ${event.text}`);
    case "check_end":
      return event.failure ? foldedEntry("Check failed", event.failure) : statusLine("plain", "Check passed");
    case "worktree_closed":
      return event.kept && statusLine("plain", "Its changes are on the branch ", el("code", {}, event.kept.branch));
    case "restarting":
      return statusLine("warning", `Starting over: ${event.cause}`);
    case "restarted_all":
      return statusLine("warning", "Its subagents start over, as ", childLink(event), " failed");
    case "recovered":
      return statusLine("warning", event.panic ? `Recovered from a panic: ${event.panic}` : "Recovered after a crash");
    case "suspended":
      return statusLine("plain", "Suspended by a shutdown");
    case "idle":
      return event.end_reason === "complete" ? null : ending(event);
    case "ended":
      return ending(event);
    default:
      return null;
  }
}
