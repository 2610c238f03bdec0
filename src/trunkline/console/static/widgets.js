// The parts that pages are made of.

import { breakable, h, icon } from "./dom.js";
import { number } from "./format.js";
import { entityHref } from "./place.js";

export * from "./controls.js";
export * from "./forms.js";
export * from "./place.js";

export function entityLink({ path, kind }, tab) {
  const [, topic, name] =
    (kind === "subscription" && path.match(/(.*)\/Subscriptions\/(.*)/)) || [];
  const label = topic ? [h("span.muted", topic, " / "), name] : path;
  return h("a.entity", { href: entityHref(path, tab) }, icon(kind), h("span", label));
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

/**
 * A column is [heading, cell(row), classes]. The class "wide" hides it on a phone, and "name" lets
 * it wrap anywhere. `patch` knows a row by its "data-key", or else by its first link or button.
 */
export function table(columns, rows, attributesOf = () => ({})) {
  const head = columns.map(([title, , classes = ""]) =>
    h(`th.${classes}`, { scope: "col" }, title),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      attributesOf(row),
      columns.map(([, cell, classes = ""]) =>
        h(`td.${classes}`, classes.includes("name") ? breakable(cell(row)) : cell(row)),
      ),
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

export function save(name, ...parts) {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href: url, download: name.replace(/[^\w.-]+/g, "-") }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
