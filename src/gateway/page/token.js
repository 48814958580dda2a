// The token lives in this tab's storage. It is never a cookie, so no other site's page can make use of it.

const TOKEN = "broodline.token";
const REFUSED = "broodline.refused";

export const token = () => sessionStorage.getItem(TOKEN);

/** @param {string} value */
export function keepToken(value) {
  sessionStorage.setItem(TOKEN, value);
  sessionStorage.removeItem(REFUSED);
}

/** Moves a token out of the address, before it is bookmarked or shared. Says whether there was one. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  // A plus sign in a token is no space.
  keepToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "");
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

export const wasRefused = () => sessionStorage.getItem(REFUSED) !== null;

/** Reloads, so that nothing that the token showed stays on the page. @param {{refused: boolean}} why */
export function signOut({ refused }) {
  sessionStorage.removeItem(TOKEN);
  if (refused) sessionStorage.setItem(REFUSED, "");
  location.reload();
}
