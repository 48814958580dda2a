import { Refusal } from "./api.js";
import { byId } from "./dom.js";
import { onSubmit, showProblem } from "./forms.js";
import { keepToken, wasRefused } from "./token.js";

const REFUSED = "The server did not accept that token.";

/** Shows the form until the server accepts a token. @returns {Promise<void>} */
export function signIn() {
  const form = byId("sign-in-form", HTMLFormElement);
  const input = byId("token", HTMLInputElement);
  byId("sign-in").hidden = false;
  if (wasRefused()) showProblem(form, REFUSED);
  input.focus();
  return new Promise((resolve) => {
    onSubmit(form, async () => {
      const token = input.value.trim();
      const { ok, status } = await fetch("api/status", { headers: { authorization: `Bearer ${token}` } });
      if (!ok) throw new Refusal(status, status === 401 ? REFUSED : `The server answered ${status}.`);
      keepToken(token);
      byId("sign-in").remove();
      resolve();
    });
  });
}
