// What a model writes for the channel that carries its reply, and not for the reader.

const PATTERN = String.raw`\[\[\s*(?:reply_to_current|audio_as_voice|reply_to\s*:[^[\]\n]{0,200})\s*\]\]`;
const OPENINGS = ["reply_to_current]", "audio_as_voice]", "reply_to:"];
const SILENCE = "NO_REPLY";
/** Bold, quotes and full stops, which models put around it. */
const WRAPPING = String.raw`[^\p{L}\p{N}\s\x60]{0,8}`;

/** A directive and the space after it, at `lastIndex`. */
export const DIRECTIVE = new RegExp(`${PATTERN} ?`, "iy");
const LEADING = new RegExp(String.raw`^(?:\s*${PATTERN}){0,8}\s*`, "i");
const CODE_OR_DIRECTIVE = new RegExp(String.raw`((?<!\x60)(\x60+)[^\x60].*?(?<!\x60)\2(?!\x60))|${PATTERN}`, "gi");
const ONLY_SILENCE = new RegExp(String.raw`^[^\p{L}\p{N}\n]*${SILENCE}[^\p{L}\p{N}\n]*$`, "iu");
// Beside other text only the exact spelling counts, since `no_reply` may be what the reply is about.
const SILENCE_FIRST = new RegExp(String.raw`^${WRAPPING}${SILENCE}${WRAPPING}\s+`, "u");
const SILENCE_LAST = new RegExp(
  String.raw`(?:(?<=\s)${WRAPPING}|(?<=[.!?…。！？])(?:\*{1,3}(?=${SILENCE}\*))?|(?<=[.!?…。！？]\*{1,3}))${SILENCE}${WRAPPING}\s*$`,
  "u",
);

/** For a line that is not shown as Markdown. @param {string} text */
export const withoutDirectives = (text) => withoutEdges(text.replaceAll(CODE_OR_DIRECTIVE, "$1")).trim();

/**
 * Takes off the directives at the start, which would keep a heading or a list from being one, and a `NO_REPLY` at
 * either end.
 * @param {string} text
 */
export const withoutEdges = (text) => text.replace(LEADING, "").replace(SILENCE_FIRST, "").replace(SILENCE_LAST, "");

/** @param {string} text */
export const isSilence = (text) => text.length < 1000 && ONLY_SILENCE.test(text.replaceAll(CODE_OR_DIRECTIVE, "$1").trim());

/** Holds back what may yet turn out to be a directive, or silence. @param {string} text A reply so far. */
export function certainPart(text) {
  const tail = /\[(?:\[\s*([^[\]\n]*\]?))?$/.exec(text.slice(-250));
  const begun = tail?.[1]?.replaceAll(" ", "").toLowerCase() ?? "";
  const isOpen = tail && (OPENINGS.some((opening) => opening.startsWith(begun)) || begun.startsWith("reply_to:"));
  const certain = isOpen ? text.slice(0, -tail[0].length) : text;
  if (SILENCE.startsWith(withoutDirectives(certain))) return "";
  return certain.replace(/\bNO_(?:R|RE|REP|REPL)?$/, "");
}
