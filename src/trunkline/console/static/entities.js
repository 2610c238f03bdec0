// The list of entities. The server filters, sorts and pages it, so its length does not matter.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { age, bytes, number, rate } from "./format.js";
import { deadCount } from "./overview.js";
import { createButton } from "./settings.js";
import * as w from "./widgets.js";

const PAGE = 50;
const KINDS = { "": "All kinds", queue: "Queues", topic: "Topics", subscription: "Subscriptions" };
const STATUSES = {
  Disabled: "disabled",
  SendDisabled: "no sending",
  ReceiveDisabled: "no receiving",
};

export function entitiesPage({ fields, signal, user }) {
  const list = entityList(fields, signal);
  const query = w.input(fields.query, {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    oninput: () => list.choose({ query: query.value.trim() || undefined }),
  });
  const kind = w.select(KINDS, fields.kind, {
    "aria-label": "Kind",
    onchange: () => list.choose({ kind: kind.value || undefined }),
  });
  const create = user.rights.includes("Manage") && createButton();
  return [w.heading("Entities", null, create), h(".toolbar", query, kind), list.element];
}

export function badges(entity) {
  return [
    STATUSES[entity.status] && w.badge(STATUSES[entity.status], "warn"),
    entity.complete === false && w.badge("store down", "bad"),
    entity.requires_session && w.badge("sessions"),
    entity.forward_to && w.badge("forwards"),
    entity.partition_count > 1 && w.badge(`${entity.partition_count} partitions`),
  ];
}

/** A live table of the entities that the address selects, and `choose(changes)`. */
export function entityList(fields, signal, topic) {
  const element = h("section.card");
  const choice = { query: fields.query, kind: fields.kind, sort: fields.sort };
  let skip = /^\d{1,9}$/.test(fields.skip) ? Number(fields.skip) : 0;
  let latest;

  async function refresh() {
    const asked = (latest = get("entities", { ...choice, topic, skip, top: PAGE }, signal));
    const page = await asked;
    if (asked !== latest) return;
    const lastPage = Math.max(Math.ceil(page.total / PAGE) - 1, 0) * PAGE;
    if (skip > lastPage) choose({}, lastPage);
    else patch(element, page.total ? rows(page) : nothing(), pager(page.total));
  }

  function choose(changes, from = 0) {
    Object.assign(choice, changes);
    skip = from;
    w.remember({ ...choice, skip });
    refresh().catch(() => {}); // the next live refresh reports it
  }

  const nothing = () =>
    choice.query || choice.kind
      ? w.empty("No entity matches", "Try a shorter part of the name.")
      : w.empty(
          "Nothing here yet",
          "Create an entity here, with the command line, or with an SDK.",
        );

  function sorter(label, sort) {
    const pressed = String((choice.sort ?? "name") === sort);
    return h("button.sort", { "aria-pressed": pressed, onclick: () => choose({ sort }) }, label);
  }

  function rows({ entities, now_ms: nowMs }) {
    // A key that may only send sees no counts, and a topic holds no active messages.
    const unknown = () => h("span.zero", { title: "Counts need Listen" }, "–");
    const any = (cell) => (row) => (row.levels ? cell(row.levels, row) : unknown());
    const held = (cell) => (row) => row.kind !== "topic" && any(cell)(row);
    const flow = (value) => h(value ? "span" : "span.zero", rate(value));
    return w.table(
      [
        [sorter("Name", "name"), (row) => h(".named", w.entityLink(row), badges(row))],
        [sorter("Active", "active"), held((it) => w.amount(it.active)), "number"],
        [sorter("Dead", "dead_letter"), held((it) => w.amount(deadCount(it), "bad")), "number"],
        [sorter("Scheduled", "scheduled"), any((it) => w.amount(it.scheduled)), "number.wide"],
        ["In", any((_, row) => flow(row.rate_in)), "number.wide"],
        ["Out", held((_, row) => flow(row.rate_out)), "number.wide"],
        [
          sorter("Oldest", "oldest"),
          held((it) => it.oldest_ms > 0 && age(nowMs - it.oldest_ms)),
          "number.wide",
        ],
        [
          sorter("Size", "size_bytes"),
          any((it) => it.size_bytes > 0 && bytes(it.size_bytes)),
          "number.wide",
        ],
      ],
      entities,
    );
  }

  function pager(total) {
    const turn = (label, to) => {
      const disabled = to < 0 || to >= total;
      return h("button", { disabled, "data-repeats": true, onclick: () => choose({}, to) }, label);
    };
    const range = `${number(skip + 1)}–${number(Math.min(skip + PAGE, total))} of ${number(total)}`;
    const turns = h(".actions", turn("Previous", skip - PAGE), turn("Next", skip + PAGE));
    return total > PAGE && h("footer", h("span.muted", range), turns);
  }

  w.live(signal, refresh);
  return { element, choose };
}
