// Building the page. Every string becomes a text node or an attribute's value, never markup.

const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

/** h("a.button.primary", { href }, "text", child, [more]). Null and false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function fill(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const name of classes) if (name) element.classList.add(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    // A handler's result is dropped, because false would cancel the key or the click.
    if (name.startsWith("on")) element[name] = (event) => void value(event);
    else if (name === "value") element.value = value;
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
  element.append(...nodes(rest));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

/** Lets a long name break between its words, as in "Gateway|Timeout" or "System.|Exception". */
export function breakable(...children) {
  const words = (text) => text.split(/(?<=[a-z])(?=[A-Z])|(?<=[./:_])(?=[A-Za-z])/);
  return nodes(children).flatMap((node) => {
    if (node.nodeType === Node.TEXT_NODE) {
      return words(node.data).flatMap((word, index) => (index ? [h("wbr"), word] : [word]));
    }
    if (!node.matches("code, svg, button")) put(node, breakable([...node.childNodes]));
    return [node];
  });
}

export function put(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/**
 * Like `put`, but changes only what differs, so that a refresh keeps focus and selection.
 * An element with a key stays with that key wherever it moves, and is never reused for another.
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  const olds = Map.groupBy(parent.childNodes, keyOf);
  const wanted = nodes(children).map((next) => {
    const old = olds.get(keyOf(next))?.shift();
    if (!old) return next;
    if (old.nodeType !== Node.TEXT_NODE) old === next || adopt(old, next);
    else if (old.data !== next.data) old.data = next.data;
    return old;
  });
  const kept = new Set(wanted);
  for (const old of [...parent.childNodes]) if (!kept.has(old)) old.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  if (focused !== document.activeElement && parent.contains(focused)) {
    focused.focus({ preventScroll: true }); // moving it took the focus away
  }
}

function keyOf(node) {
  const own = (element) => element?.getAttribute?.("data-key") ?? element?.getAttribute?.("href");
  const first = node.nodeName === "TR" ? node.querySelector("[data-key], [href]") : null;
  return `${node.nodeName} ${own(node) ?? own(first) ?? ""}`;
}

function adopt(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of EVENTS) old[name] = next[name];
  patch(old, [...next.childNodes]);
}

const ICONS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  entities: "M4 6h16M4 12h16M4 18h10",
  map: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12h4M16 6h-4v12h4",
  health: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.5 12.5 20 4M16 8l3 3",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  queue: "M3 7h18v10H3zM9 7v10M15 7v10",
  topic: "M3 12h18M7 12c5 0 4-7 9-7h5M7 12c5 0 4 7 9 7h5",
  subscription: "M5 4v6a4 4 0 0 0 4 4h11M16 10l4 4-4 4",
  task: "M4 9h15l-4-4M20 15H5l4 4",
  remote: "M7 18a4 4 0 0 1 0-8 6 6 0 0 1 11.5 1.5A3.3 3.3 0 0 1 18 18z",
  missing: "M12 4 3 20h18zM12 10v4M12 17h.01",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  send: "M21 3 3 10l7 4 4 7zM21 3 10 14",
  redrive: "M4 10a8 8 0 1 1 1 7M4 4v6h6",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  unlock: "M5 11h14v9H5zM8 11V7a4 4 0 0 1 7.5-2",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6 6 18",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9z",
  out: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

export function icon(name, attributes = {}) {
  const all = { viewBox: "0 0 24 24", "aria-hidden": true, ...attributes };
  return svg("svg.icon", all, svg("path", { d: ICONS[name] }));
}
