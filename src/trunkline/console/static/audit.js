// The audit trail, newest first.

import { legs } from "./api.js";
import { h, patch } from "./dom.js";
import { counted, recent, shown, time } from "./format.js";
import { periodFields } from "./period.js";
import * as w from "./widgets.js";

const PAGE = 50;
const FILTERS = { entity: "An entity's whole name", who: "Key or subject", action: "Action" };
const TONES = { deleted: "bad", failed: "warn", interrupted: "bad", damaged: "bad" };

export function auditPage({ fields, signal }) {
  const list = h("section.card");
  const inputs = Object.entries(FILTERS).map(([name, label]) =>
    w.input(fields[name], { type: "search", name, placeholder: label, "aria-label": label }),
  );
  const period = periodFields(fields, search);
  const temporary = w.checkbox(Boolean(fields.temporary), { onchange: search });
  let [records, request, cursor] = [[], {}, null];
  let reading = new AbortController();

  function search() {
    const typed = Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));
    const chosen = { ...typed, temporary: temporary.checked, ...period.read() };
    w.remember(
      Object.fromEntries(Object.entries(chosen).map(([name, it]) => [name, it || undefined])),
    );
    request = { ...chosen, newest_first: true };
    [records, cursor] = [[], undefined];
    return more();
  }

  async function more() {
    reading.abort();
    reading = new AbortController();
    const mine = AbortSignal.any([reading.signal, signal]);
    draw(h("span.muted", "Reading…"));
    try {
      for await (const leg of legs(
        "audit",
        { ...request, cursor },
        { limit: PAGE, signal: mine },
      )) {
        if (mine.aborted) return;
        records.push(...leg.records);
        cursor = leg.cursor;
      }
      const read = `${counted(records.length, "record")}, as of ${recent(Date.now())}`;
      draw(
        h("span.muted", { role: "status" }, read),
        cursor !== null && w.button("Show older", more),
      );
    } catch (error) {
      if (!mine.aborted)
        draw(h("span.failure", { role: "alert" }, error.message), w.button("Try again", more));
    }
  }

  function draw(...status) {
    const none = cursor === null && w.empty("No record matches", "Try a wider search.");
    patch(
      list,
      h("", records.length ? w.table(COLUMNS, records, ({ id }) => ({ "data-key": id })) : none),
      h("footer", status),
    );
  }

  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  search();
  return [
    w.heading("Audit", "Who changed entities, rules and keys, or acted on messages"),
    h(
      "form.toolbar",
      { role: "search", onsubmit },
      inputs,
      h("button", "Search"),
      h(".narrowing", period.element, w.field("With temporary entities", temporary)),
    ),
    list,
  ];
}

function subjectOf(record) {
  const parts = ["rule", "key", "link", "connection", "resource"].filter((name) => name in record);
  return shown(
    [record.entity ?? [], parts.map((name) => `${name} ${record[name]}`)].flat().join(", "),
  );
}

const originOf = ({ address, protocol }) => [address, protocol].filter(Boolean).join(" by ");
const value = (each) =>
  each === null || each === undefined ? h("span.zero", "none") : h("code", shown(each));

function summary({ before, after, asked, outcome }) {
  const values = after ?? before ?? asked ?? outcome ?? {};
  const told = ([name, each]) =>
    `${name}: ${before && after ? `${shown(before[name] ?? null)} → ` : ""}${shown(each)}`;
  const isSaid = ([, each]) => (before && after) || !["null", "{}", "[]"].includes(shown(each));
  return Object.entries(values).filter(isSaid).map(told).join(", ");
}

function open(record) {
  const { before, after, asked, outcome } = record;
  const sides = Object.entries({ Before: before, After: after, Asked: asked, Outcome: outcome })
    .filter(([, values]) => values)
    .map(([title, values]) => [title, (name) => value(values[name])]);
  const names = Object.keys({ ...before, ...after, ...asked, ...outcome });
  const dialog = w.modal(
    record.action,
    w.facts([
      ["Of", subjectOf(record) || null],
      ["When", record.time && time(record.time)],
      ["Who", record.who && shown(record.who)],
      ["From", originOf(record) || null],
    ]),
    names.length > 0 && h(".values", w.table([["Field", shown], ...sides], names)),
    h(
      ".actions.end",
      w.button("Close", () => dialog.close()),
    ),
  );
}

function actionOf(record) {
  const tone = TONES[record.action.split(".").at(-1)];
  return h(
    ".stacked",
    h("button.link", { onclick: () => open(record) }, w.badge(record.action, tone ?? "")),
    h("span", subjectOf(record)),
    record.time && h("small.muted.phone", recent(record.time)),
  );
}

const COLUMNS = [
  ["When", (record) => record.time && recent(record.time), "fit.wide"],
  ["What", actionOf],
  [
    "Who",
    (record) =>
      h(".stacked", h("span", shown(record.who ?? "")), h("small.muted", originOf(record))),
    "name.third",
  ],
  ["Values", (record) => h("code", summary(record)), "clip.short.wide"],
];
