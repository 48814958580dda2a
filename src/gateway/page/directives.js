// What a model writes for the channel that carries its reply, and not for the reader.

const PATTERN = String.raw`\[\[\s*(?:reply_to_current|audio_as_voice|reply_to\s*:[^[\]\n]{0,200})\s*\]\]`;
const OPENINGS = ["reply_to_current]", "audio_as_voice]", "reply_to:"];
const SILENCE = "NO_REPLY";

/** A directive and the space after it, at `lastIndex`. */
export const DIRECTIVE = new RegExp(`${PATTERN} ?`, "y");
const LEADING = new RegExp(String.raw`^(?:\s*${PATTERN}){0,8}\s*`);

/** For a line that is not shown as Markdown. @param {string} text */
export const withoutDirectives = (text) => text.replaceAll(new RegExp(PATTERN, "g"), "").trim();

/** Directives at the start would keep a heading or a list from being one. @param {string} text */
export const withoutLeadingDirectives = (text) => text.replace(LEADING, "");

/** @param {string} text */
export const isSilence = (text) => withoutDirectives(text) === SILENCE;

/** Holds back what may yet turn out to be a directive, or silence. @param {string} text A reply so far. */
export function certainPart(text) {
  const tail = /\[(?:\[\s*([^[\]\n]*\]?))?$/.exec(text.slice(-250));
  const begun = tail?.[1]?.replaceAll(" ", "") ?? "";
  const isOpen = tail && (OPENINGS.some((opening) => opening.startsWith(begun)) || begun.startsWith("reply_to:"));
  const certain = isOpen ? text.slice(0, -tail[0].length) : text;
  return SILENCE.startsWith(withoutDirectives(certain)) ? "" : certain;
}
