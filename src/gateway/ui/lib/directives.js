// Hides delivery directives such as `NO_REPLY`, which a model writes for its channel and not for the reader.

const PATTERN = String.raw`\[\[\s*(?:reply_to_current|audio_as_voice|reply_to\s*:[^[\]\n]{0,200})\s*\]\]`;
const OPENINGS = ["reply_to_current]", "audio_as_voice]", "reply_to:"];
const NO_REPLY = "NO_REPLY";
/** Matches the bold marks, quotes and full stops that models put around it. */
const WRAPPING = String.raw`[^\p{L}\p{N}\s\x60]{0,8}`;

/** Matches a directive and the space after it, at `lastIndex`. */
export const DIRECTIVE = new RegExp(`${PATTERN} ?`, "iy");
const LEADING = new RegExp(String.raw`^(?:\s*${PATTERN}){0,8}\s*`, "i");
const CODE_OR_DIRECTIVE = new RegExp(String.raw`((?<!\x60)(\x60+)[^\x60].*?(?<!\x60)\2(?!\x60))|${PATTERN}`, "gi");
const ONLY_NO_REPLY = new RegExp(String.raw`^[^\p{L}\p{N}\n]*${NO_REPLY}[^\p{L}\p{N}\n]*$`, "iu");
// Beside other text only the exact spelling counts, since `no_reply` may be what the reply is about.
const LEADING_NO_REPLY = new RegExp(String.raw`^${WRAPPING}${NO_REPLY}${WRAPPING}\s+`, "u");
const TRAILING_NO_REPLY = new RegExp(
  String.raw`(?:(?<=\s)${WRAPPING}|(?<=[.!?…。！？])(?:\*{1,3}(?=${NO_REPLY}\*))?|(?<=[.!?…。！？]\*{1,3}))${NO_REPLY}${WRAPPING}\s*$`,
  "u",
);

/** Removes all directives from a line that is not rendered as Markdown. @param {string} text */
export const withoutDirectives = (text) => trimDirectives(text.replaceAll(CODE_OR_DIRECTIVE, "$1")).trim();

/**
 * Removes the directives at the start, which would keep a heading or a list from being one, and a `NO_REPLY` at
 * either end.
 * @param {string} text
 */
export const trimDirectives = (text) =>
  text.replace(LEADING, "").replace(LEADING_NO_REPLY, "").replace(TRAILING_NO_REPLY, "");

/** @param {string} text */
export const isNoReply = (text) => text.length < 1000 && ONLY_NO_REPLY.test(text.replaceAll(CODE_OR_DIRECTIVE, "$1").trim());

/** Holds back the end of a partial reply if it may become a directive or `NO_REPLY`. @param {string} text */
export function stablePrefix(text) {
  const tail = /\[(?:\[\s*([^[\]\n]*\]?))?$/.exec(text.slice(-250));
  const begun = tail?.[1]?.replaceAll(" ", "").toLowerCase() ?? "";
  const isOpen = tail && (OPENINGS.some((opening) => opening.startsWith(begun)) || begun.startsWith("reply_to:"));
  const certain = isOpen ? text.slice(0, -tail[0].length) : text;
  if (NO_REPLY.startsWith(withoutDirectives(certain))) return "";
  return certain.replace(/\bNO_(?:R|RE|REP|REPL)?$/, "");
}
