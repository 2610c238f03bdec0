// The parts that pages are made of.

import { h, icon, put } from "./dom.js";
import { number } from "./format.js";

const REFRESH_MS = 2000;
let lastId = 0;

export function href(page, fields = {}) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
  return `#/${page}${query.size ? `?${query}` : ""}`;
}

export const entityHref = (path, tab, more) => href("entity", { path, tab, ...more });

export function entityLink({ path, kind }, tab) {
  const [, topic, name] =
    (kind === "subscription" && path.match(/(.*)\/Subscriptions\/(.*)/)) || [];
  const label = topic ? [h("span.muted", topic, " / "), name] : path;
  return h("a.entity", { href: entityHref(path, tab) }, icon(kind), h("span", label));
}

/** Calls `refresh` now and again until the page is left. A failure shows until it has passed. */
export async function live(signal, refresh) {
  const trouble = document.querySelector("#trouble");
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) {
      const error = await refresh().then(
        () => null,
        (failure) => failure,
      );
      if (!signal.aborted) trouble.textContent = error ? `${error.message} Trying again.` : "";
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

export function toast(text, tone = "good") {
  const element = h(`.toast.${tone}`, text);
  document.querySelector("#toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 9000);
}

export function button(label, action, { look = "", symbol, quiet = false } = {}) {
  async function onclick(event) {
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message, "bad");
    }
  }
  const attributes = {
    type: "button",
    onclick,
    ...(quiet && { "aria-label": label, title: label }),
  };
  return h(
    `button.${look}.${quiet ? "quiet" : ""}`,
    attributes,
    symbol && icon(symbol),
    !quiet && label,
  );
}

export const badge = (text, tone = "") => h(`span.badge.${tone}`, text);
export const empty = (title, ...more) => h(".empty", h("strong", title), h("p", more));
export const amount = (value, tone = "") => h(`span.${value ? tone : "zero"}`, number(value));

export function card(title, ...content) {
  return h("section.card", title && h("h2", title), content);
}

export function heading(title, note, ...actions) {
  const text = h("", h("h1", { tabindex: -1 }, title), note && h("p.muted", note));
  return h("header.heading", text, h(".actions", actions));
}

export function stat(label, value, note, tone = "") {
  return h(".stat", h("span", label), h(`strong.${tone}`, value), h("small", note));
}

/** A column is [heading, cell(row), classes]. The class "wide" hides it on a phone. */
export function table(columns, rows, attributesOf = () => ({})) {
  const head = columns.map(([title, , classes = ""]) =>
    h(`th.${classes}`, { scope: "col" }, title),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      attributesOf(row),
      columns.map(([, cell, classes = ""]) => h(`td.${classes}`, cell(row))),
    ),
  );
  return h(
    ".scroll",
    h("table", { onkeydown: moveInRows }, h("thead", h("tr", head)), h("tbody", body)),
  );
}

function moveInRows(event) {
  const row = event.target.closest("tbody tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[
    event.key
  ];
  if (next) {
    event.preventDefault();
    next.querySelector("a, button")?.focus();
  }
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== undefined && value !== null);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function field(label, control, hint) {
  control.id = `field-${++lastId}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    control.type === "checkbox" ? ".field.check" : ".field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

export function input(value, attributes = {}) {
  return h("input", {
    value: value ?? "",
    spellcheck: "false",
    autocomplete: "off",
    ...attributes,
  });
}

export function code(value, rows, attributes = {}) {
  return h("textarea.code", { value: value ?? "", rows, spellcheck: "false", ...attributes });
}

export function select(options, chosen, attributes = {}) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, Object.entries(options).map(option));
}

/** A form that shows why `submit` failed, and cannot be submitted twice at once. */
export function form(content, buttons, submit) {
  const failure = h("p.failure", { role: "alert" });
  const element = h("form", { onsubmit }, content, failure, h(".actions.end", buttons));
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    put(failure);
    try {
      await submit();
    } catch (error) {
      put(failure, error.message);
      failure.scrollIntoView({ block: "nearest" });
    } finally {
      element.ariaBusy = null;
    }
  }
  return element;
}

export function modal(title, ...content) {
  const id = `dialog-${++lastId}`;
  const dialog = h("dialog", { "aria-labelledby": id }, h("h2", { id }, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether `submit` succeeded. Before a loss, Enter means Cancel. */
export function ask(title, content, verb, submit, { danger = false } = {}) {
  const cancel = button("Cancel", () => dialog.close());
  const accept = h(`button.${danger ? "danger" : "primary"}`, verb);
  const dialog = modal(
    title,
    form(content, [cancel, accept], async () => {
      await submit();
      dialog.close("done");
    }),
  );
  if (danger) cancel.focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "done"));
  });
}

export function save(name, ...parts) {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href: url, download: name.replace(/[^\w.-]+/g, "-") }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
