// A client for server-sent events. It uses `fetch`, because `EventSource` cannot send a token.

import { request } from "./api.js";

/** A stream counts as broken after three missed keep-alives. */
const IDLE_TIMEOUT = 30_000;

/**
 * Reads a stream to its end, and throws if it breaks or falls silent. An answer of 204 reads as `settled`.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(name: string, data: string) => void} onMessage It is also called with `open` when the server has answered.
 */
export async function readStream(path, signal, onMessage) {
  const reading = new AbortController();
  const stop = () => reading.abort();
  let watchdog = setTimeout(stop, IDLE_TIMEOUT);
  signal.addEventListener("abort", stop);
  try {
    const response = await request(path, { signal: reading.signal });
    onMessage("open", "");
    if (response.status === 204 || !response.body) return onMessage("settled", "");
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    const parse = parser(onMessage);
    for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(stop, IDLE_TIMEOUT);
      parse(chunk.value);
    }
  } finally {
    clearTimeout(watchdog);
    signal.removeEventListener("abort", stop);
    stop();
  }
}

/** @param {(name: string, data: string) => void} onMessage */
function parser(onMessage) {
  let unfinished = "";
  let name = "";
  /** @type {string[]} */
  let data = [];
  return (/** @type {string} */ chunk) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("data:")) data.push(line.slice(5));
      else if (line === "" || line === "\r") {
        if (name || data.length > 0) onMessage(name || "message", data.join("\n"));
        name = "";
        data = [];
      }
    }
  };
}

/**
 * Runs `work` whenever the tab is shown, and aborts it when it is hidden: a browser allows six connections to a
 * host among all its tabs. Returns the function that stops it for good.
 * @param {(signal: AbortSignal) => Promise<void>} work
 */
export function whileVisible(work) {
  let shown = new AbortController();
  const restart = () => {
    shown.abort();
    shown = new AbortController();
    if (!document.hidden) work(shown.signal);
  };
  document.addEventListener("visibilitychange", restart);
  restart();
  return () => {
    document.removeEventListener("visibilitychange", restart);
    shown.abort();
  };
}

/**
 * Waits with exponential backoff, and with jitter so that tabs do not all reconnect together.
 * @param {number} failures
 */
export function backOff(failures) {
  const delay = Math.min(250 * 2 ** failures, 5000) * (0.75 + Math.random() / 2);
  return new Promise((resolve) => setTimeout(resolve, delay));
}
