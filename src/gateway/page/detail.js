/** @import { Board, Session } from "./board.js" */
/** @import { Tab } from "./route.js" */
import { now } from "./api.js";
import { Composer } from "./composer.js";
import { byId, el, patch, setAttribute, setText } from "./dom.js";
import { Facts } from "./facts.js";
import { compact, cost, duration } from "./format.js";
import { setIcon } from "./icons.js";
import { askToKill, askToRetry, askToStop } from "./orders.js";
import { Requests } from "./requests.js";
import { addressOf, navigate, route, TABS } from "./route.js";
import { canRetry, elapsed, isConversation, isSettled, STATE_NAMES } from "./state.js";
import { Timeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

/** The pane of the open session. It has one view at a time, and so one stream. */
export class Detail {
  #composer = new Composer();
  #requests = new Requests(byId("own-requests"));
  /** @type {Session | undefined} */
  #session;
  /** @type {Transcript | Timeline | Facts | null} */
  #view = null;
  #viewKey = "";

  /** @param {Board} board @param {() => void} onChange */
  constructor(board, onChange) {
    this.board = board;
    this.onChange = onChange;
    byId("back").addEventListener("click", () => navigate(null));
    byId("kill").addEventListener("click", () => this.#session && askToKill(this.#session));
    byId("stop").addEventListener("click", () => this.#session && askToStop(this.#session));
    byId("retry").addEventListener("click", () => this.#session && askToRetry(this.#session));
    TABS.forEach((tab, index) => {
      const element = byId(`tab-${tab}`);
      element.addEventListener("click", () => navigate(route().id, { tab, replace: true }));
      element.addEventListener("keydown", ({ key }) => {
        const step = key === "ArrowRight" ? 1 : key === "ArrowLeft" ? TABS.length - 1 : 0;
        if (step === 0) return;
        const next = byId(`tab-${TABS[(index + step) % TABS.length]}`);
        next.focus();
        next.click();
      });
    });
  }

  render() {
    const { id, tab } = route();
    const session = this.board.sessions.get(id ?? "");
    this.#session = session;
    byId("session").hidden = !session;
    byId("unselected").hidden = id !== null;
    byId("unknown").hidden = id === null || session !== undefined;
    this.#switchView(session, tab);
    if (!session) return;
    this.#renderHeading(session);
    for (const name of TABS) {
      setAttribute(byId(`tab-${name}`), "aria-selected", name === tab);
      setAttribute(byId(`tab-${name}`), "tabindex", name === tab ? 0 : -1);
    }
    this.#requests.render(session.tile.approval ? [session] : []);
    this.#composer.render(session.tile);
    this.#view?.render(session);
  }

  /** @param {Session | undefined} session @param {Tab} tab */
  #switchView(session, tab) {
    // The sessions of a tree share its timeline.
    const key = session ? `${tab} ${tab === "timeline" ? session.root.id : session.id}` : "";
    if (key === this.#viewKey) return;
    this.#viewKey = key;
    this.#view?.close();
    if (!session) this.#view = null;
    else if (tab === "transcript") this.#view = new Transcript(session, this.board);
    else if (tab === "timeline") this.#view = new Timeline(session.root, this.onChange);
    else this.#view = new Facts(this.onChange);
    const panel = byId("view");
    const hadFocus = panel.contains(document.activeElement);
    panel.replaceChildren(this.#view?.element ?? "");
    panel.setAttribute("aria-labelledby", `tab-${tab}`);
    if (hadFocus) byId(`tab-${tab}`).focus();
  }

  /** @param {Session} session */
  #renderHeading({ tile, state, total, ancestors }) {
    const crumbs = ancestors.map(({ id, tile }) => el("a", { href: addressOf(id, route().tab) }, tile.title));
    patch(byId("crumbs"), crumbs);
    setText(byId("title"), tile.title);
    setAttribute(byId("state"), "data-state", state);
    setIcon(byId("state-mark"), state);
    setText(byId("state-name"), STATE_NAMES[state]);
    const spent = total.tokens > 0 ? [`${compact(total.tokens)} tokens`, `cost ${cost(total)}`] : [];
    const figures = [tile.agent, tile.model, duration(elapsed(tile, now())), ...spent].filter(Boolean);
    patch(
      byId("figures"),
      figures.map((figure) => el("span", {}, figure)),
    );
    byId("kill").hidden = isConversation(tile) || tile.status === "ended" || tile.ending;
    byId("stop").hidden = !isConversation(tile) || isSettled(tile) || tile.ending;
    byId("retry").hidden = !canRetry(tile);
  }
}
