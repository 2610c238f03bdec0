// One queue, topic or subscription, and its tabs.

import { get } from "./api.js";
import { charts } from "./charts.js";
import { sendDialog } from "./compose.js";
import { completedTab } from "./completed.js";
import { deadLettersTab } from "./dead-letters.js";
import { h, patch } from "./dom.js";
import { badges, entityList } from "./entities.js";
import { age, bytes, compact, counted, number, shown } from "./format.js";
import { keysTab } from "./keys.js";
import { messageBrowser } from "./messages.js";
import { deadCount } from "./overview.js";
import { rulesTab } from "./rules.js";
import { sessionsTab } from "./sessions.js";
import { createButton, settingsTab } from "./settings.js";
import * as w from "./widgets.js";

const always = () => true;
const isTopic = (entity) => entity.kind === "topic";

// Each: its title, the right that it needs, whether the entity has it, what it shows, its count.
const TABS = {
  overview: ["Overview", "Listen", always, overviewTab],
  messages: [
    "Messages",
    "Listen",
    always,
    (page) => messageBrowser(page).element,
    (e) => e.levels.active,
  ],
  dead: ["Dead letters", "Listen", (e) => !isTopic(e), deadLettersTab, (e) => e.levels.dead_letter],
  completed: ["Completed", "Listen", (e) => e.keep_completed_ms, completedTab],
  sessions: ["Sessions", "Listen", (e) => e.requires_session, sessionsTab],
  rules: ["Rules", "Listen", (e) => e.kind === "subscription", rulesTab, (e) => e.rules.length],
  partitions: ["Partitions", "Listen", always, partitionsTab],
  keys: ["Keys", "Manage", (e) => e.kind !== "subscription", keysTab],
  settings: ["Settings", "Manage", always, settingsTab],
};

export async function entityPage({ fields, signal, user }) {
  const load = () => get("entity", { entity: fields.path }, signal);
  const entity = await load();
  const may = (right) => entity.rights.includes(right);
  const offered = () =>
    Object.entries(TABS).filter(([, [, right, has]]) => may(right) && has(entity));
  const [current, tab] = offered().find(([name]) => name === fields.tab) ?? offered()[0] ?? [];

  const watchers = [];
  const watch = (watcher) => {
    watchers.push(watcher);
    watcher(entity);
  };
  let [asked, shownLast] = [0, 0];
  const refresh = async () => {
    const [turn, loaded] = [++asked, await load()];
    if (turn < shownLast) return; // a later reply has overtaken it
    shownLast = turn;
    Object.assign(entity, loaded);
    for (const watcher of watchers) watcher(entity);
  };
  const page = { entity, fields, signal, user, may, watch, refresh, sent: () => {} };

  const [tabs, marks] = [h("nav.tabs", { "aria-label": "Parts of the entity" }), h("span.named")];
  watch(() => {
    patch(marks, kindLine(entity), badges(entity));
    patch(
      tabs,
      offered().map(([name, each]) => tabLink(entity, name, each, name === current)),
    );
  });
  const content = tab
    ? await tab[3](page)
    : w.empty("This key may only send", "Messages and counts need Listen.");
  w.live(signal, refresh);

  const sent = (state) => refresh().then(() => page.sent(state), w.toastFailure);
  const send = () => sendDialog(entity, sent);
  const actions = [
    isTopic(entity) && may("Manage") && createButton(entity.path),
    entity.kind !== "subscription" &&
      may("Send") &&
      w.button("Send a message", send, { look: "primary", symbol: "send" }),
  ];
  const name = entity.path.split("/Subscriptions/").at(-1);
  return [w.heading(name, marks, actions), tabs, content];
}

function kindLine({ kind, path }) {
  if (kind !== "subscription") return h("span", kind === "queue" ? "Queue" : "Topic");
  const topic = path.split("/Subscriptions/")[0];
  return h("span", "Subscription of ", h("a", { href: w.entityHref(topic) }, topic));
}

function tabLink(entity, name, [title, , , , countOf], isCurrent) {
  const count = countOf?.(entity);
  const attributes = { href: w.entityHref(entity.path, name), "aria-current": isCurrent && "page" };
  return h(
    "a",
    attributes,
    title,
    count > 0 && w.badge(compact(count), name === "dead" ? "bad" : ""),
  );
}

function overviewTab({ entity, fields, signal, watch }) {
  const [note, stats, graphs] = [h(""), h(".stats"), charts(entity.kind)];
  watch(() => {
    const metadata = entity.settings?.user_metadata;
    patch(note, [setAsideNotice(entity), metadata && h("p.notice", shown(metadata))]);
    patch(stats, tiles(entity));
    graphs.update(entity.history, entity.now_ms);
  });
  const subscriptions = isTopic(entity) && [
    h("h2", "Subscriptions"),
    entityList(fields, signal, entity.path).element,
  ];
  return [note, stats, subscriptions, graphs.element];
}

function setAsideNotice({ path, levels }) {
  const href = w.entityHref(path, "messages", { state: "set-aside" });
  const text = `${counted(levels.set_aside, "message")} set aside`;
  return (
    levels.set_aside > 0 &&
    h("p.notice.bad", h("a", { href }, text), ": damaged, or the server failed on them.")
  );
}

function tiles({ levels, kind, subscriptions, now_ms: nowMs }) {
  const scheduled = w.stat(
    "Scheduled",
    number(levels.scheduled),
    `${number(levels.deferred)} deferred`,
  );
  if (kind === "topic") {
    const sent = w.stat("Sent", number(levels.incoming), "since its stores started");
    return [
      w.stat("Subscriptions", number(subscriptions)),
      sent,
      w.stat("Scheduled", number(levels.scheduled)),
    ];
  }
  const dead = deadCount(levels);
  const transfers = `${number(levels.transfer_dead_letter)} of them in transfer`;
  return [
    w.stat("Active", number(levels.active), `${number(levels.locked)} locked`),
    w.stat(
      "Dead letters",
      number(dead),
      levels.transfer_dead_letter > 0 && transfers,
      dead ? "bad" : "",
    ),
    scheduled,
    w.stat(
      "Oldest",
      levels.oldest_ms ? age(nowMs - levels.oldest_ms) : "–",
      `${bytes(levels.size_bytes)} stored`,
    ),
  ];
}

function partitionsTab({ watch }) {
  const element = h("section.card");
  watch(({ partitions, now_ms: nowMs }) => {
    const known = (cell) => (row) => row.levels && cell(row.levels);
    const columns = [
      ["Partition", (row) => row.index],
      [
        "Store",
        (row) =>
          h(".named", row.store, row.levels ? w.badge("up", "good") : w.badge("down", "bad")),
      ],
      ["Active", known((it) => w.amount(it.active)), "number"],
      ["Dead", known((it) => w.amount(deadCount(it), "bad")), "number"],
      ["Scheduled", known((it) => w.amount(it.scheduled)), "number.wide"],
      ["Oldest", known((it) => it.oldest_ms > 0 && age(nowMs - it.oldest_ms)), "number.wide"],
      ["Size", known((it) => bytes(it.size_bytes)), "number.wide"],
    ];
    patch(
      element,
      w.table(
        columns,
        partitions.map((each, index) => ({ ...each, index })),
      ),
    );
  });
  return element;
}
