// Runs beside a page's own scripts and out of their reach. A string as the result is a refusal.
/**
 * @param {"read" | "reveal" | "locate" | "focus"} name
 * @param {[number, number] | [number] | [number, string]} parameters
 */
// biome-ignore lint/correctness/noUnusedVariables: window.rs has Chromium call it.
function run(name, parameters) {
  /** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

  // This world lasts as long as the document, and so do the refs.
  /** @type {typeof globalThis & { elementsByRef?: Map<number, HTMLElement>, refsByElement?: WeakMap<Node, number> }} */
  const world = globalThis;
  world.elementsByRef ??= new Map();
  world.refsByElement ??= new WeakMap();
  const [elements, refs] = [world.elementsByRef, world.refsByElement];

  const CONTROLS = `a[href], button, input, select, textarea, summary, [onclick], [role=button], [role=link],
    [role=checkbox], [role=radio], [role=switch], [role=tab], [role=option], [role^=menuitem]`;
  const GAPS = ["", " ", " | ", "\n"];
  const NOT_TYPED = ["button", "checkbox", "color", "file", "image", "radio", "range", "reset", "submit"];

  /** @type {(text: string | null, most?: number) => string} */
  const clip = (text, most) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, most).toWellFormed();
  /** @param {string} text */
  const quote = (text) => JSON.stringify(clip(text, 200));
  // These stand in for `instanceof`, which fails on the nodes of a frame.
  /** @type {(element: Element) => element is Field} */
  const isField = (element) => element.matches("input, select, textarea");
  /** @type {(element: Element) => element is HTMLIFrameElement | HTMLFrameElement} */
  const isFrame = (element) => element.matches("iframe, frame");
  /** @type {(node: Node | null) => node is Text} */
  const isText = (node) => node?.nodeType === Node.TEXT_NODE;
  /** @type {(node: Node | null) => node is HTMLElement} */
  const isElement = (node) => node?.nodeType === Node.ELEMENT_NODE;
  /** @type {<K extends keyof HTMLElementTagNameMap>(element: Element, tag: K) => element is HTMLElementTagNameMap[K]} */
  const is = (element, tag) => element.localName === tag;
  /** @type {(node: Node & Partial<Slottable & Pick<ShadowRoot, "host">>) => Node | undefined} */
  const parentOf = (node) => node.assignedSlot ?? node.parentNode ?? node.host;
  /** @param {Element} element */
  const rootOf = (element) => /** @type {Document | ShadowRoot} */ (element.getRootNode());
  /** @param {Element} element */
  const frameOf = (element) => /** @type {Window} */ (element.ownerDocument.defaultView).frameElement;

  /** @param {HTMLElement & { assignedNodes?: () => Node[] }} element */
  function childrenOf(element) {
    if (element.matches("details:not([open])")) return element.querySelectorAll(":scope > summary");
    if (isFrame(element)) return element.contentDocument?.childNodes ?? [];
    if (element.matches("select, textarea, noscript")) return [];
    const assigned = element.assignedNodes?.() ?? [];
    return assigned.length > 0 ? assigned : (element.shadowRoot ?? element).childNodes;
  }

  /** @param {HTMLElement & { checked?: boolean }} element */
  function describe(element) {
    /** @param {string} attribute */
    const has = (attribute) => element.getAttribute(attribute);
    const kind = is(element, "input") ? element.type : element.localName;
    const known = { a: "link", submit: "button", text: "input" }[kind] ?? kind;
    const isPlain = !isField(element) && !element.matches("a, button");
    const words = [clip(has("role"), 20) || (element.isContentEditable ? "editor" : isPlain ? "button" : known)];
    const label = has("aria-label") || has("placeholder") || has("title");
    if (label && (isField(element) || !element.textContent.trim())) words.push(quote(label));
    if (is(element, "select")) {
      const options = Array.from(element.options, (option) => quote(option.label) + (option.selected ? "*" : ""));
      words.push(options.slice(0, 50).join(" ") + (options.length > 50 ? " ..." : ""));
    } else if (isField(element) && element.value && !["checkbox", "radio"].includes(kind)) {
      words.push(kind === "password" ? "filled" : `value=${quote(element.value)}`);
    }
    if (element.checked || has("aria-checked") === "true") words.push("checked");
    if (element.matches(":disabled")) words.push("disabled");
    return words.join(" ");
  }

  // The walk keeps its own stack, since a script can nest elements deeper than calls can go.
  /** @param {number} lastRef @param {number} most */
  function read(lastRef, most) {
    let [text, gap] = ["", ""];
    /** @param {string} wanted */
    const part = (wanted) => (gap = GAPS[Math.max(GAPS.indexOf(gap), GAPS.indexOf(wanted))]);
    /** @param {string} words */
    const write = (words) => ([text, gap] = [text + (text && gap) + words, ""]);
    /** @param {string} words */
    const writeProse = (words) => {
      if (/^\s/.test(words)) part(" ");
      if (/\S/.test(words)) write(clip(words));
      if (/\s$/.test(words)) part(" ");
    };
    /** @typedef {[Node | (() => void), Partial<CSSStyleDeclaration>?]} Step */
    // Chromium's own error page gets no refs: one of its links would accept a bad certificate.
    /** @type {Step[]} */
    const stack = location.protocol === "chrome-error:" ? [] : [[document.documentElement, {}]];
    while (stack.length > 0 && text.length <= most) {
      const [node, outer = {}] = /** @type {Step} */ (stack.pop());
      if (typeof node === "function") {
        node();
      } else if (isText(node) && outer.visibility === "visible") {
        if (outer.whiteSpace?.startsWith("pre")) write(node.data);
        else writeProse(node.data);
      } else if (isElement(node)) {
        const style = getComputedStyle(node);
        if (style.display === "none") continue;
        const isInline = /^(inline|contents|ruby|math)/.test(style.display) && !node.matches("br, iframe");
        const edge = style.display === "table-cell" ? " | " : isInline ? "" : "\n";
        part(edge);
        stack.push([() => part(edge)]);
        if (style.visibility === "visible") {
          const isControl =
            node.matches(CONTROLS) ||
            (node.isContentEditable && !node.parentElement?.isContentEditable) ||
            (style.cursor === "pointer" && outer.cursor !== "pointer");
          if (/^h[1-6]$/.test(node.localName)) write(`${"#".repeat(Number(node.localName[1]))} `);
          if (isControl) {
            if (!refs.has(node)) refs.set(node, ++lastRef);
            elements.set(/** @type {number} */ (refs.get(node)), node);
            part(" ");
            write(`[e${refs.get(node)} ${describe(node)}`);
            part(" ");
            stack.push([() => (text += "]")]);
          }
          if (is(node, "img") && node.alt) write(`(image: ${clip(node.alt, 200)})`);
          if (isFrame(node) && !node.contentDocument) write(`(frame: ${clip(node.src, 500)})`);
        }
        for (const child of Array.from(childrenOf(node)).reverse()) stack.push([child, style]);
      }
    }
    const [url, title] = [clip(location.href, 2000), clip(document.title, 200)];
    return { url, title, text: text.slice(0, most).toWellFormed(), isCut: text.length > most, lastRef };
  }

  /** @param {Element} element */
  function reveal(element) {
    element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    return {};
  }

  // Where a click would land on the element, or on its label.
  /** @param {HTMLElement & { labels?: NodeListOf<HTMLLabelElement> | null }} element @param {number} ref */
  function locate(element, ref) {
    if (element.matches(":disabled")) return `e${ref} is disabled.`;
    for (const target of [element, ...(element.labels ?? [])]) {
      reveal(target);
      for (const box of target.getClientRects()) {
        let [x, y] = [box.left + box.width / 2, box.top + box.height / 2];
        /** @type {Node | null | undefined} */
        let hit = rootOf(target).elementFromPoint(x, y);
        while (hit && hit !== target) hit = parentOf(hit);
        for (let frame = hit && frameOf(target); frame; frame = hit && frameOf(frame)) {
          const [box, style] = [frame.getBoundingClientRect(), getComputedStyle(frame)];
          x += box.left + frame.clientLeft + parseFloat(style.paddingLeft);
          y += box.top + frame.clientTop + parseFloat(style.paddingTop);
          if (rootOf(frame).elementFromPoint(x, y) !== frame) hit = null;
        }
        if (hit) return { x, y };
      }
    }
    return `e${ref} is hidden, or something covers it.`;
  }

  // Selects what the field holds, for the keys to replace.
  /** @param {HTMLElement & { readOnly?: boolean }} element @param {number} ref @param {string} text */
  function focus(element, ref, text) {
    const isTyped = isField(element) ? !NOT_TYPED.includes(element.type) : element.isContentEditable;
    if (!isTyped) return `e${ref} takes no text.`;
    if (element.matches(":disabled") || element.readOnly) return `e${ref} is disabled or read-only.`;
    element.focus();
    if (rootOf(element).activeElement !== element) return `e${ref} cannot take the focus.`;
    if (element.matches("select, [type=date], [type=time], [type=datetime-local], [type=month], [type=week]")) {
      return pick(/** @type {Field} */ (element), ref, text);
    }
    if (isField(element)) /** @type {HTMLInputElement | HTMLTextAreaElement} */ (element).select();
    else /** @type {Selection} */ (element.ownerDocument.getSelection()).selectAllChildren(element);
    return { takesKeys: true };
  }

  // What keys do in a list or a date depends on the platform and the locale, so its value is set.
  /** @param {Field} element @param {number} ref @param {string} text */
  function pick(element, ref, text) {
    if (is(element, "select")) {
      /** @param {HTMLOptionElement} option */
      const isNamed = (option) => clip(option.label).toLowerCase() === clip(text).toLowerCase();
      const option = Array.from(element.options).find((option) => isNamed(option) && !option.disabled);
      if (!option) return `e${ref} has no such option.`;
      option.selected = true;
    } else {
      const before = element.value;
      element.value = text;
      if (text && !element.value) {
        element.value = before;
        return `e${ref} takes the ISO form, such as 2030-12-31 or 23:59.`;
      }
    }
    for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true }));
    return { takesKeys: false };
  }

  if (name === "read") return read(.../** @type {[number, number]} */ (parameters));
  const element = elements.get(parameters[0]);
  if (!element?.isConnected || !element.ownerDocument.defaultView) {
    return `e${parameters[0]} is not on this page. Read the page for its refs.`;
  }
  return { reveal, locate, focus }[name](element, .../** @type {[number, string]} */ (parameters));
}
