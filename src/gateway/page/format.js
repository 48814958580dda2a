const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

export const whole = WHOLE.format;
export const compact = COMPACT.format;
export const moment = MOMENT.format;
export const timeOfDay = TIME.format;

/** @param {number} count @param {string} noun */
export function plural(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const pad = (/** @type {number} */ part) => String(Math.floor(part)).padStart(2, "0");
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${pad(seconds % 60)}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${pad((seconds % 3600) / 60)}m`;
  return `${Math.floor(seconds / 86400)}d ${pad((seconds % 86400) / 3600)}h`;
}

/** @param {number} milliseconds */
export function preciseDuration(milliseconds) {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))}ms`;
  return milliseconds < 60_000 ? `${Number((milliseconds / 1000).toFixed(2))}s` : duration(milliseconds);
}

/** With no symbol, as the config does not name its currency. @param {number} amount */
export function money(amount) {
  if (amount > 0 && amount < 0.0001) return "<0.0001";
  return amount.toFixed(amount >= 1 || amount === 0 ? 2 : 4);
}

/** An unknown price never reads as free. @param {{cost: number, isUnpriced: boolean}} total */
export function cost({ cost, isUnpriced }) {
  if (!isUnpriced) return money(cost);
  return cost > 0 ? `${money(cost)}+` : "unknown";
}

/** Turns a stored name such as `rate_limit` into words. @param {string} name */
export function words(name) {
  return name.replaceAll(/[_-]/g, " ");
}

/** The start of a text, for a line that has no room for more. @param {string} text */
export function excerpt(text) {
  return text.slice(0, 200).replaceAll(/\s+/g, " ").trim();
}
