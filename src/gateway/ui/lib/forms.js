// Behaviour that the forms and dialogs share: submitting, showing errors and closing.

import { errorMessage } from "./api.js";

/**
 * Runs a form's request unless one is under way, and shows a failure in the form's `.problem`.
 * @param {HTMLElement} form
 * @param {() => Promise<unknown>} send
 */
export async function submitOnce(form, send) {
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  showError(form, "");
  try {
    await send();
  } catch (error) {
    showError(form, errorMessage(error));
  } finally {
    form.removeAttribute("aria-busy");
  }
}

/** @param {HTMLElement} form @param {string} problem */
export function showError(form, problem) {
  form.querySelector(".problem")?.replaceChildren(...(problem ? [problem] : []));
}

/**
 * Ctrl+Enter submits too, from within a text area.
 * @param {HTMLFormElement} form
 * @param {() => Promise<unknown>} send
 */
export function onSubmit(form, send) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submitOnce(form, send);
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
}

/** Returns the fields that are not empty. @param {HTMLFormElement} form @returns {Record<string, string>} */
export function filledFields(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return Object.fromEntries(fields.filter(([, value]) => value !== ""));
}

/** Makes every dialog close on a press of its `data-close` buttons, or of its backdrop. */
export function makeDialogsClosable() {
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.addEventListener("mousedown", (event) => {
      if (event.target === dialog) dialog.close();
    });
    for (const closer of dialog.querySelectorAll("[data-close]")) {
      closer.addEventListener("click", () => dialog.close());
    }
  }
}
