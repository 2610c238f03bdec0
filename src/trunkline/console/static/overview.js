// What is flowing, and what is stuck.

import { get } from "./api.js";
import { charts } from "./charts.js";
import { h, patch } from "./dom.js";
import { age, bytes, counted, number } from "./format.js";
import { createButton } from "./settings.js";
import { amount, card, empty, entityLink, heading, live, stat, table } from "./widgets.js";

export function overviewPage({ signal, user }) {
  const [alert, stats, lists] = [h(".stack"), h(".stats"), h(".columns")];
  const graphs = charts();
  graphs.element.hidden = true;

  live(signal, async () => {
    const seen = await get("overview", {}, signal);
    const down = `${counted(seen.stores_down, "store")} cannot be reached. Counts are incomplete.`;
    patch(alert, seen.stores_down > 0 && h("p.notice.bad", down), uncountedNotice(seen));
    patch(stats, tiles(seen));
    graphs.element.hidden = !seen.history;
    if (seen.history) graphs.update(seen.history, seen.now_ms);
    patch(lists, seen.levels && [deadLetters(seen), oldest(seen)]);
  });

  const create = user.rights.includes("Manage") && createButton();
  return [heading("Overview", null, create), alert, stats, graphs.element, lists];
}

export const deadCount = (levels) => levels.dead_letter + levels.transfer_dead_letter;

function uncountedNotice({ levels, uncounted }) {
  const text = levels
    ? `The counts leave out ${number(uncounted)} of the entities, on which this key lacks Listen.`
    : "This key lacks Listen, so it is told nothing of the messages that are waiting.";
  return (!levels || uncounted > 0) && h("p.notice", text);
}

function tiles({ levels, kinds, connections }) {
  const entities = stat(
    "Queues and topics",
    number(kinds.queue + kinds.topic),
    counted(kinds.subscription, "subscription"),
  );
  if (!levels) return entities;
  const dead = deadCount(levels);
  const later = `${number(levels.scheduled)} scheduled · ${number(levels.deferred)} deferred`;
  return [
    stat("Active messages", number(levels.active), later),
    stat("Dead letters", number(dead), dead ? "waiting for a decision" : "none", dead ? "bad" : ""),
    entities,
    stat(
      "Stored",
      bytes(levels.size_bytes),
      connections !== null && counted(connections, "connection"),
    ),
  ];
}

function deadLetters({ dead_letters: rows }) {
  const columns = [
    ["Entity", (row) => entityLink(row, row.levels.dead_letter ? "dead" : "messages")],
    ["Dead letters", (row) => amount(deadCount(row.levels), "bad"), "number"],
  ];
  const none = empty("No dead letters", "Messages that cannot be processed would show here.");
  return card("Most dead letters", rows.length ? table(columns, rows) : none);
}

function oldest({ oldest: rows, now_ms: nowMs }) {
  const columns = [
    ["Entity", (row) => entityLink(row, "messages")],
    ["Active", (row) => amount(row.levels.active), "number"],
    ["Oldest", (row) => age(row.levels.oldest_ms && nowMs - row.levels.oldest_ms), "number"],
  ];
  const none = empty(
    "Nothing is waiting",
    "Queues and subscriptions with a backlog would show here.",
  );
  return card("Waiting longest", rows.length ? table(columns, rows) : none);
}
