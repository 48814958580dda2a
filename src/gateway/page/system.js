// The dialog that shows the lanes, the keys' health and the server itself.

/** @import { Key, Lane, Status } from "./wire.js" */
import { explain, get, getStatus, now, post } from "./api.js";
import { byId, el, patch, setText } from "./dom.js";
import { duration, plural, whole, words } from "./format.js";
import { onSubmit, showProblem } from "./forms.js";
import { icon } from "./icons.js";
import { whileShown } from "./stream.js";
import { signOut } from "./token.js";

const POLL = 2000;
const dialog = byId("system", HTMLDialogElement);
const reloadForm = byId("reload-form", HTMLFormElement);

byId("sign-out").addEventListener("click", () => signOut({ refused: false }));
onSubmit(reloadForm, async () => {
  setText(byId("reloaded"), "");
  const { warning } = await post("reload");
  setText(byId("reloaded"), warning ? `The config was reloaded, but ${warning}.` : "The config was reloaded.");
});

export function openSystem() {
  setText(byId("reloaded"), "");
  showProblem(reloadForm, "");
  dialog.showModal();
  dialog.addEventListener("close", whileShown(poll), { once: true });
}

/** @param {AbortSignal} signal */
async function poll(signal) {
  while (!signal.aborted) {
    try {
      const [lanes, keys, status] = await Promise.all([get("lanes"), get("keys"), getStatus()]);
      patch(byId("lanes"), lanes.map(laneRow));
      patch(byId("keys"), keys.length > 0 ? keys.map(keyRow) : [el("li", "faint", "No provider has a key.")]);
      setText(byId("server"), describe(status));
      setText(byId("system-problem"), "");
    } catch (error) {
      setText(byId("system-problem"), explain(error));
    }
    await new Promise((resolve) => setTimeout(resolve, POLL));
  }
}

/** @param {Lane} lane */
function laneRow({ name, width, running, queued }) {
  const fill = el("i");
  fill.style.width = `${Math.min(100, (100 * running) / width)}%`;
  const load = `${whole(running)} of ${whole(width)}${queued > 0 ? `, ${whole(queued)} queued` : ""}`;
  return el("li", "lane", el("b", {}, name), el("span", "meter", fill), el("span", "figure", load));
}

/** @param {Key} key */
function keyRow({ provider, name, rests }) {
  const state = rests.length > 0 ? "stalled" : "done";
  const reasons = rests.map(({ model, until, message, class: cause }) => {
    const rest = `${model ?? "Every model"}: ${words(cause)}, ${duration(until - now())} left.`;
    return el("p", {}, `${rest} ${message}`);
  });
  return el(
    "li",
    { class: "key", "data-state": state },
    el("span", "mark", icon(state)),
    el("span", {}, el("b", {}, provider), ` ${name}`),
    el("span", "figure", rests.length > 0 ? "Resting" : "Healthy"),
    ...reasons,
  );
}

/** @param {Status} status */
function describe({ version, started_at, config, outbox }) {
  const unsent = outbox > 0 ? ` Its outbox holds ${plural(outbox, "message")}.` : "";
  return `Broodline ${version}, up for ${duration(now() - started_at)}, with ${config ?? "no config file"}.${unsent}`;
}
