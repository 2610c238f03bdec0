// An entity's sessions: what waits in each, who holds it, and its state.

import { post } from "./api.js";
import { h, patch } from "./dom.js";
import { age, clock, shown } from "./format.js";
import { breakLock } from "./message.js";
import * as w from "./widgets.js";

export function sessionsTab({ entity, signal, may }) {
  const list = h("section.card");
  const only = w.input("", {
    type: "search",
    placeholder: "A session's whole id",
    "aria-label": "Session id",
  });
  const cursors = [null]; // of the pages so far
  let latest;

  async function refresh() {
    const request = { entity: entity.path, cursor: cursors.at(-1), session: only.value || null };
    const asked = (latest = post("sessions", request, signal));
    const { sessions, cursor } = await asked;
    if (asked !== latest) return;
    const none = w.empty("No sessions", "One shows here while it has messages, a state or a lock.");
    const turns = [
      cursors.length > 1 && w.button("Previous", () => (cursors.pop(), refresh())),
      cursor !== null && w.button("Next", () => (cursors.push(cursor), refresh())),
    ];
    patch(
      list,
      sessions.length ? w.table(columns, sessions) : none,
      turns.some(Boolean) && h("footer", h("span"), h(".actions", turns)),
    );
  }

  const link = ({ session_id: session }) =>
    h("a", { href: w.entityHref(entity.path, "messages", { session }) }, shown(session));
  const unlock = async ({ session_id: session }) =>
    (await breakLock(entity.path, { session })) && refresh();
  const columns = [
    ["Session", link, "clip.short"],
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

  only.oninput = () => refresh().catch(() => {}); // the next live refresh reports it
  w.live(signal, refresh);
  return [h(".toolbar", only), list];
}

function status(row) {
  const retry = row.retry_time && w.badge(`retries at ${clock(row.retry_time)}`, "warn");
  return [row.locked_until ? w.badge("locked", "info") : !retry && w.badge("free"), retry];
}

function stateOf(row) {
  const state = row.state_base64 ? `base64: ${row.state_base64}` : shown(row.state ?? "");
  return row.state_cut ? `${state}…` : state;
}
