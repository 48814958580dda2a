// The light or dark theme. It loads before the first paint, so that the other theme never flashes.

const KEY = "broodline.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

/** A choice that equals the system's theme is not stored, so that the dashboard follows the system again. */
export function toggleTheme() {
  const systemTheme = system.matches ? "dark" : "light";
  const next = (localStorage.getItem(KEY) ?? systemTheme) === "dark" ? "light" : "dark";
  if (next === systemTheme) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  apply();
}

apply();
