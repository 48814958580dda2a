// Loaded before the first paint, so that a chosen theme never flashes the other.

const KEY = "broodline.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

/** A choice that is the system's own is not kept, so that the page follows the system again. */
export function toggleTheme() {
  const systemTheme = system.matches ? "dark" : "light";
  const next = (localStorage.getItem(KEY) ?? systemTheme) === "dark" ? "light" : "dark";
  if (next === systemTheme) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  apply();
}

apply();
