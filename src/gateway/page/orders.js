// The dialogs that kill, stop and retry a session.

/** @import { Session } from "./board.js" */
import { post } from "./api.js";
import { byId, setText } from "./dom.js";
import { filledIn, onSubmit, showProblem } from "./forms.js";

/**
 * Returns the function that opens the dialog for a session.
 * @param {"kill" | "stop" | "retry"} order
 */
function orderDialog(order) {
  const dialog = byId(`${order}-dialog`, HTMLDialogElement);
  const form = byId(`${order}-form`, HTMLFormElement);
  let id = "";
  onSubmit(form, async () => {
    if (order === "stop") await post(`sessions/${id}/command`, { message: "/stop" });
    else await post(`sessions/${id}/${order}`, order === "retry" ? filledIn(form) : undefined);
    dialog.close();
  });
  return (/** @type {Session} */ session) => {
    id = session.id;
    form.reset();
    showProblem(form, "");
    setText(byId(`${order}-target`), session.tile.title);
    dialog.showModal();
  };
}

export const askToKill = orderDialog("kill");
export const askToStop = orderDialog("stop");
export const askToRetry = orderDialog("retry");
