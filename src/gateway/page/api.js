/** @import { Status } from "./wire.js" */
import { signOut, token } from "./token.js";

const PATIENCE = 30_000;

/** The server answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** What to tell the user of a failed request. @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The server cannot be reached.";
}

/** @param {string} path @param {RequestInit} options */
export async function request(path, options) {
  const headers = { authorization: `Bearer ${token()}`, ...options.headers };
  const response = await fetch(`api/${path}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  if (response.status === 401) signOut({ refused: true });
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The server answered ${response.status}.`);
}

/** @param {string} path */
export async function get(path) {
  return (await request(path, { signal: AbortSignal.timeout(PATIENCE) })).json();
}

/** Has no time limit, as a command such as `/compact` may take minutes. @param {string} path @param {object} [body] */
export async function post(path, body) {
  const content = body && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  const text = await (await request(path, { method: "POST", ...content })).text();
  return text ? JSON.parse(text) : {};
}

let skew = 0;

/** The time on the server's clock, which stamps every event. */
export const now = () => Date.now() + skew;

/** Also sets the clock. @returns {Promise<Status>} */
export async function getStatus() {
  const status = await get("status");
  skew = status.now - Date.now();
  return status;
}
