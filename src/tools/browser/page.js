// Runs beside a page's own scripts and out of their reach. A string as the result is a refusal.
function run(name, parameters) {
  // This world lasts as long as the document, and so do the refs.
  const elements = (globalThis.elementsByRef ??= new Map());
  const refs = (globalThis.refsByElement ??= new WeakMap());

  const CONTROLS = `a[href], button, input, select, textarea, summary, [onclick], [role=button], [role=link],
    [role=checkbox], [role=radio], [role=switch], [role=tab], [role=option], [role^=menuitem]`;
  const GAPS = ["", " ", " | ", "\n"];
  const NOT_TYPED = ["button", "checkbox", "color", "file", "image", "radio", "range", "reset", "submit"];

  const clip = (text, most) => String(text ?? "").replace(/\s+/g, " ").trim().slice(0, most).toWellFormed();
  const quote = (text) => JSON.stringify(clip(text, 200));
  const isField = (element) => element.matches("input, select, textarea");
  const parentOf = (node) => node.assignedSlot ?? node.parentNode ?? node.host;

  function childrenOf(element) {
    if (element.matches("details:not([open])")) return element.querySelectorAll(":scope > summary");
    if (element.matches("iframe, frame")) return element.contentDocument?.childNodes ?? [];
    if (element.matches("select, textarea, noscript")) return [];
    const assigned = element.assignedNodes?.() ?? [];
    return assigned.length > 0 ? assigned : (element.shadowRoot ?? element).childNodes;
  }

  function describe(element) {
    const has = (attribute) => element.getAttribute(attribute);
    const kind = element.localName === "input" ? element.type : element.localName;
    const known = { a: "link", submit: "button", text: "input" }[kind] ?? kind;
    const isPlain = !isField(element) && !element.matches("a, button");
    const words = [clip(has("role"), 20) || (element.isContentEditable ? "editor" : isPlain ? "button" : known)];
    const label = has("aria-label") || has("placeholder") || has("title");
    if (label && (isField(element) || !element.textContent.trim())) words.push(quote(label));
    if (element.localName === "select") {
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
  function read(lastRef, most) {
    let [text, gap] = ["", ""];
    const part = (wanted) => (gap = GAPS[Math.max(GAPS.indexOf(gap), GAPS.indexOf(wanted))]);
    const write = (words) => ([text, gap] = [text + (text && gap) + words, ""]);
    const writeProse = (words) => {
      if (/^\s/.test(words)) part(" ");
      if (/\S/.test(words)) write(clip(words));
      if (/\s$/.test(words)) part(" ");
    };
    // Chromium's own error page gets no refs: one of its links would accept a bad certificate.
    const stack = location.protocol === "chrome-error:" ? [] : [[document.documentElement, {}]];
    while (stack.length > 0 && text.length <= most) {
      const [node, outer] = stack.pop();
      if (typeof node === "function") {
        node();
      } else if (node?.nodeType === Node.TEXT_NODE && outer.visibility === "visible") {
        if (outer.whiteSpace.startsWith("pre")) write(node.data);
        else writeProse(node.data);
      } else if (node?.nodeType === Node.ELEMENT_NODE) {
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
          if (/^h[1-6]$/.test(node.localName)) write("#".repeat(node.localName[1]) + " ");
          if (isControl) {
            if (!refs.has(node)) refs.set(node, ++lastRef);
            elements.set(refs.get(node), node);
            part(" ");
            write(`[e${refs.get(node)} ${describe(node)}`);
            part(" ");
            stack.push([() => (text += "]")]);
          }
          if (node.localName === "img" && node.alt) write(`(image: ${clip(node.alt, 200)})`);
          if (node.matches("iframe, frame") && !node.contentDocument) write(`(frame: ${clip(node.src, 500)})`);
        }
        for (const child of Array.from(childrenOf(node)).reverse()) stack.push([child, style]);
      }
    }
    const [url, title] = [clip(location.href, 2000), clip(document.title, 200)];
    return { url, title, text: text.slice(0, most).toWellFormed(), isCut: text.length > most, lastRef };
  }

  function reveal(element) {
    element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    return {};
  }

  // Where a click would land on the element, or on its label.
  function locate(element, ref) {
    if (element.matches(":disabled")) return `e${ref} is disabled.`;
    for (const target of [element, ...(element.labels ?? [])]) {
      reveal(target);
      for (const box of target.getClientRects()) {
        let [x, y] = [box.left + box.width / 2, box.top + box.height / 2];
        let hit = target.getRootNode().elementFromPoint(x, y);
        while (hit && hit !== target) hit = parentOf(hit);
        for (let frame = target; hit && (frame = frame.ownerDocument.defaultView.frameElement); ) {
          const [box, style] = [frame.getBoundingClientRect(), getComputedStyle(frame)];
          x += box.left + frame.clientLeft + parseFloat(style.paddingLeft);
          y += box.top + frame.clientTop + parseFloat(style.paddingTop);
          if (frame.getRootNode().elementFromPoint(x, y) !== frame) hit = null;
        }
        if (hit) return { x, y };
      }
    }
    return `e${ref} is hidden, or something covers it.`;
  }

  // Selects what the field holds, for the keys to replace.
  function focus(element, ref, text) {
    const isTyped = isField(element) ? !NOT_TYPED.includes(element.type) : element.isContentEditable;
    if (!isTyped) return `e${ref} takes no text.`;
    if (element.matches(":disabled") || element.readOnly) return `e${ref} is disabled or read-only.`;
    element.focus();
    if (element.getRootNode().activeElement !== element) return `e${ref} cannot take the focus.`;
    if (element.matches("select, [type=date], [type=time], [type=datetime-local], [type=month], [type=week]")) {
      return pick(element, ref, text);
    }
    if (isField(element)) element.select();
    else element.ownerDocument.getSelection().selectAllChildren(element);
    return { takesKeys: true };
  }

  // What keys do in a list or a date depends on the platform and the locale, so its value is set.
  function pick(element, ref, text) {
    if (element.localName === "select") {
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

  if (name === "read") return read(...parameters);
  const element = elements.get(parameters[0]);
  if (!element?.isConnected || !element.ownerDocument.defaultView) {
    return `e${parameters[0]} is not on this page. Read the page for its refs.`;
  }
  return { reveal, locate, focus }[name](element, ...parameters);
}
