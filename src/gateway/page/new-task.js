import { explain, getStatus, post } from "./api.js";
import { byId, el } from "./dom.js";
import { filledIn, onSubmit, showProblem } from "./forms.js";
import { navigate } from "./route.js";

const dialog = byId("new-task", HTMLDialogElement);
const form = byId("new-task-form", HTMLFormElement);
const task = byId("task", HTMLTextAreaElement);
const agents = byId("agent", HTMLSelectElement);

/** The last submission that got no answer. Sent again with the same key, it cannot start a second run. */
let unanswered = { fields: "", key: "" };

/** `crypto.randomUUID` is missing on plain http. */
function randomKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

onSubmit(form, async () => {
  const { max_tokens, max_cost, ...texts } = filledIn(form);
  const run = { ...texts, max_tokens: max_tokens && Number(max_tokens), max_cost: max_cost && Number(max_cost) };
  const fields = JSON.stringify(run);
  if (fields !== unanswered.fields) unanswered = { fields, key: randomKey() };
  const { id } = await post("runs", { ...run, key: unanswered.key });
  unanswered = { fields: "", key: "" };
  form.reset();
  dialog.close();
  navigate(id, { tab: "transcript" });
});

/** @param {{agent?: string, session?: string}} [preset] */
export async function openNewTask({ agent, session } = {}) {
  if (session !== undefined) byId("session-name", HTMLInputElement).value = session;
  if (agent) agents.replaceChildren(el("option", {}, agent));
  showProblem(form, "");
  dialog.showModal();
  try {
    // Read each time, as a reload may have changed the agents.
    const status = await getStatus();
    const chosen = agents.value || "main";
    agents.replaceChildren(
      ...status.agents.map(({ name, model }) => el("option", { value: name }, name, model && ` (${model})`)),
    );
    if (status.agents.some(({ name }) => name === chosen)) agents.value = chosen;
    if (status.hint && !task.value) {
      task.value = status.hint;
      task.select();
    }
  } catch (error) {
    showProblem(form, explain(error));
  }
}
