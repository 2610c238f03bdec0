// An entity's sessions: what waits in each, who holds it, and its state.

import { post } from "./api.js";
import { holderOf } from "./connections.js";
import { h, patch } from "./dom.js";
import { age, clock, shown } from "./format.js";
import { breakLock } from "./message.js";
import * as w from "./widgets.js";

export function sessionsTab({ entity, fields, signal, may, user }) {
  const list = h("section.card");
  const only = w.input(fields.only, {
    name: "session",
    type: "search",
    placeholder: "A session's whole id",
    "aria-label": "Session id",
  });
  const toolbar = h(".toolbar", only);
  // The cursor of each page after the first, up to this one. No id has a null character.
  const cursors = fields.after?.split("\0") ?? [];
  let latest;

  async function refresh() {
    const chosen = only.value ? { session: only.value } : { cursor: cursors.at(-1) };
    const asked = (latest = post("sessions", { entity: entity.path, ...chosen }, signal));
    const { sessions, cursor } = await asked.catch((error) => {
      if (!w.markField(toolbar, error)) throw error;
      return { sessions: [], cursor: null };
    });
    if (asked !== latest) return;
    const isPaged = !only.value && cursors.length > 0;
    if (isPaged && !sessions.length) return turn(() => cursors.pop());
    const none = w.empty(
      only.value ? "No such session" : "No sessions",
      "One shows here while it has messages, a state or a lock.",
    );
    const turner = (label, change) => w.button(label, () => turn(change), { repeats: true });
    const turns = [
      isPaged && turner("Previous", () => cursors.pop()),
      cursor !== null && turner("Next", () => cursors.push(cursor)),
    ];
    patch(
      list,
      sessions.length ? w.table(columns, sessions) : none,
      turns.some(Boolean) && h("footer", h("span"), h(".actions", turns)),
    );
  }

  function turn(change) {
    change?.();
    w.remember({ only: only.value || undefined, after: cursors.length && cursors.join("\0") });
    return refresh();
  }

  const link = ({ session_id: session }) =>
    h("a", { href: w.entityHref(entity.path, "messages", { session }) }, shown(session));
  const heldBy = (row) =>
    "holder" in row && h(".held", h("small.muted", "Held by"), holderOf(row, { user }));
  const unlock = async ({ session_id: session }) =>
    (await breakLock(entity.path, { session })) && refresh();
  const columns = [
    ["Session", (row) => [link(row), heldBy(row)], "name.half"],
    ["Active", (row) => `${row.active}${row.more_active ? "+" : ""}`, "number.fit"],
    [
      "Oldest",
      (row) => row.oldest_time && age(entity.now_ms - Date.parse(row.oldest_time)),
      "number.fit.wide",
    ],
    [
      "Status",
      (row) =>
        h(
          ".named",
          status(row),
          row.locked_until &&
            may("Manage") &&
            w.button("Break the lock", () => unlock(row), { symbol: "unlock", quiet: true }),
        ),
      "fit",
    ],
    ["State", (row) => h("code", { title: stateOf(row) }, stateOf(row)), "clip"],
  ];

  only.oninput = () => turn().catch(() => {}); // the next live refresh reports it
  w.live(signal, refresh);
  return [toolbar, list];
}

function status(row) {
  const retry = row.retry_time && w.badge(`retries at ${clock(row.retry_time)}`, "warn");
  return [row.locked_until ? w.badge("locked", "info") : !retry && w.badge("free"), retry];
}

function stateOf(row) {
  const state = row.state_base64 ? `base64: ${row.state_base64}` : shown(row.state ?? "");
  return row.state_cut ? `${state}…` : state;
}
