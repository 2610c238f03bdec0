// The message browser: a search, what it found, and one message beside that.

import { failures, legs } from "./api.js";
import { snippet } from "./bodies.js";
import { exportCsv, exportLines, purge, redrive, replay } from "./bulk.js";
import { holderOf } from "./connections.js";
import { h, patch, put } from "./dom.js";
import { counted, failureText, number, recent, shown } from "./format.js";
import { messagePanel, stateBadge } from "./message.js";
import { periodFields } from "./period.js";
import * as w from "./widgets.js";

const PAGE = 50;
const PREVIEW = 160;
// Each: its label, the level that counts it, and other levels that move when its messages do.
const STATES = {
  active: ["Active", "active", "locked", "outgoing"],
  scheduled: ["Scheduled", "scheduled"],
  deferred: ["Deferred", "deferred"],
  "dead-lettered": ["Dead-lettered", "dead_letter", "dead_lettered"],
  "transfer-dead-lettered": ["Dead in transfer", "transfer_dead_letter"],
  "set-aside": ["Set aside", "set_aside"],
};
const LEVELS = { ...STATES, completed: ["Completed", "completed", "outgoing"] }; // it has its own tab
const cut = (value) => shown(value ?? "").replace(/(?<=^.{200}).+/su, "…"); // as reasons are grouped
const CHOICES = {
  ...Object.fromEntries(Object.entries(STATES).map(([state, [label]]) => [state, label])),
  any: "Any state",
};

/**
 * With `dead` it shows dead letters only. `narrow(reason)` chooses among those.
 * With `completed` it shows only the messages that the entity keeps.
 * `renewed` hears when the list is read again because its messages have changed.
 */
export function messageBrowser(page, { dead = false, completed = false, renewed = () => {} } = {}) {
  const { entity, fields } = page;
  const searchInput = (name, label, placeholder) =>
    w.input(fields[name], { name, type: "search", placeholder, "aria-label": label });
  const text = searchInput("text", "Text in the body", "Text in the body");
  const sql = searchInput("sql", "SQL filter", "SQL: total > 100");
  const who = searchInput("completed_by", "Completed by", "Key, address or client");
  const only = dead ? "dead-lettered" : completed && "completed";
  const usual = entity.kind === "topic" ? "scheduled" : "active";
  const state = w.select(CHOICES, fields.state ?? usual, {
    "aria-label": "State",
    onchange: () => search(),
  });
  const period = periodFields(fields, () => search());
  const locked = w.checkbox(Boolean(fields.locked), { onchange: () => search() });
  const [results, status, detail] = [h(""), h("footer"), h("aside.card.detail", { hidden: true })];
  const outdated = h(".stack");
  let [selection, found, reason, opened] = [{}, [], dead ? fields.reason : undefined, null];
  let walk = {}; // cursor, examined, total, and how it ended
  let searching = new AbortController();
  let levelsSeen; // when the search began

  const levels = () =>
    selection.states.flatMap((each) => LEVELS[each].slice(1).map((it) => entity.levels[it])).join();

  function search() {
    const chosen = only || state.value;
    const choices = {
      text: text.value || undefined,
      sql: sql.value.trim() || undefined,
      reason,
      completed_by: who.value.trim() || undefined,
      locked: locked.checked || undefined,
      ...period.read(),
    };
    const states = chosen === "any" ? Object.keys(STATES) : [chosen];
    selection = { entity: entity.path, states, session: fields.session, ...choices };
    if (page.signal.aborted) return;
    w.remember({ ...choices, state: !only && chosen !== usual && chosen });
    w.unmarkFields(toolbar);
    found = [];
    begin();
    close();
  }

  /** What was found stays on screen until the first reply. */
  function begin() {
    [walk, levelsSeen] = [{ examined: 0 }, levels()];
    more([]);
  }

  function renew() {
    begin();
    renewed();
  }

  async function more(all) {
    searching.abort();
    const mine = (searching = new AbortController());
    const signal = AbortSignal.any([mine.signal, page.signal]);
    const request = { ...selection, preview: PREVIEW, cursor: walk.cursor };
    walk = { ...walk, busy: true, error: null };
    if (!found.length || all.length) draw();
    try {
      for await (const leg of legs("search", request, { limit: PAGE, signal })) {
        if (signal.aborted) return;
        found = all = [...all, ...leg.messages];
        walk = {
          busy: true,
          cursor: leg.cursor,
          total: leg.total,
          examined: walk.examined + leg.examined,
          ...failures(walk, leg),
        };
        draw();
      }
    } catch (error) {
      if (signal.aborted) return;
      walk.error = error;
      walk.isMarked = Boolean(w.markField(toolbar, error));
    }
    stop();
  }

  function stop() {
    searching.abort();
    walk.busy = false;
    draw();
  }

  /** A short list follows its entity. A long one, or one that is being read, only says so. */
  function follow() {
    const isShort = walk.total <= PAGE && walk.cursor === null;
    const isDue = walk.error ? walk.error.passing : isShort && levels() !== levelsSeen;
    if (isDue && !walk.busy && !opened) renew();
    else draw();
  }

  function draw() {
    const isDone = !walk.busy && walk.cursor === null;
    const current = (message) => ({
      "aria-current": message === opened,
      onclick: () => open(message),
    });
    const again = w.button("Search again", () => (close(), renew()));
    const notice = h(".notice.warn.bar", h("span", "The messages have changed meanwhile."), again);
    patch(outdated, !walk.busy && !walk.error && levels() !== levelsSeen && notice);
    patch(results, found.length ? w.table(columns(), found, current) : isDone && nothing());
    patch(status, statusLine());
  }

  function columns() {
    const opener = ({ sequence_number: n }) =>
      h("button.link", { "aria-label": `Message ${n}`, "data-key": String(n) }, String(n));
    const cause = (message) => cut(message.properties?.DeadLetterReason);
    return [
      ["No.", opener, "fit"],
      selection.locked
        ? ["Held by", (message) => holderOf(message, page) ?? stateBadge(message), "name.half"]
        : dead
          ? ["Reason", cause, "name.third.wide"]
          : ["State", stateBadge, "fit"],
      completed
        ? ["Completed", (message) => recent(message.completed_time), "fit.wide"]
        : ["Enqueued", (message) => recent(message.enqueued_time), "fit.wide.spare"],
      completed && page.may("Manage")
        ? [
            "By",
            (message) => holderOf({ holder: message.completed_by }, page),
            "name.third.wide.spare",
          ]
        : ["Subject", (message) => cut(message.subject), "name.shorter.wide.spare"],
      ["Body", (message) => h("code", snippet(message)), "clip"],
    ];
  }

  function nothing() {
    if (walk.failed)
      return w.empty("The filter failed", "Check the types of the values that it compares.");
    if (selection.locked) return w.empty("No locked message matches");
    if (walk.total > 0) return w.empty("No message matches", "Try other text, or another state.");
    const elsewhere = Object.entries(STATES)
      .filter(([each, [, level]]) => entity.levels[level] && !selection.states.includes(each))
      .map(([each, [, level]]) => {
        const href = w.entityHref(entity.path, "messages", { state: each });
        return [" ", h("a", { href }, `${number(entity.levels[level])} ${each}`), "."];
      });
    const title = selection.states.length > 1 ? "No messages" : `No ${selection.states} messages`;
    return w.empty(
      title,
      entity.kind === "topic" && "A topic passes each message to its subscriptions when it is due.",
      entity.forward_to && !dead && `It forwards them to ${shown(entity.forward_to)}.`,
      elsewhere.length > 0 && [" In other states:", elsewhere],
    );
  }

  function statusLine() {
    if (walk.isMarked) return h("span.muted", "Nothing was searched.");
    if (walk.error) return h("span.failure", { role: "alert" }, walk.error.message);
    const among = selection.locked ? "locked" : `of ${counted(walk.total ?? 0, "message")}`;
    const searched = `${number(walk.examined)} ${among} searched`;
    const told = h(
      "span.muted",
      { role: "status" },
      walk.total === undefined ? "Searching…" : `${number(found.length)} shown · ${searched}`,
    );
    const failed = walk.failed > 0 && h("span.failure", { role: "alert" }, failureText(walk));
    if (walk.busy) return [told, failed, w.button("Stop", stop)];
    return [told, failed, walk.cursor !== null && w.button("Show more", () => more(found))];
  }

  async function open(message) {
    opened = message;
    draw();
    const panel = await messagePanel(page, message, { close, changed: afterChange }).catch(
      w.toastFailure,
    );
    if (opened !== message) return;
    if (!panel) return close();
    put(detail, panel);
    detail.hidden = false;
    detail.querySelector("h2").focus({ preventScroll: true });
  }

  function close() {
    results.querySelector("[aria-current] button")?.focus();
    opened = null;
    detail.hidden = true;
    put(detail);
    draw();
  }

  async function afterChange() {
    close();
    await page.refresh().finally(renew);
  }

  // What is typed but not yet searched for must narrow an action too.
  const bulk = (action) => async () => {
    if (!period.isWhole()) return;
    const typed = { text: text.value, sql: sql.value.trim(), completed_by: who.value.trim() };
    if (Object.entries(typed).some(([name, value]) => (selection[name] ?? "") !== value)) search();
    if (await action(selection)) await afterChange();
  };
  const exporter = (format, action) =>
    w.button(`Export as ${format}`, bulk(action), { symbol: "download", text: format });
  const actions = h(
    ".actions",
    dead && page.may("Manage") && w.button("Redrive…", bulk(redrive), { symbol: "redrive" }),
    completed && page.may("Manage") && w.button("Replay…", bulk(replay), { symbol: "redrive" }),
    page.may("Manage") && w.button("Purge…", bulk(purge), { symbol: "trash", look: "wary" }),
    exporter("JSON lines", exportLines),
    exporter("CSV", exportCsv),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  const controls = [
    text,
    sql,
    !only && state,
    completed && page.may("Manage") && who,
    h("button", "Search"),
  ];
  const narrowing = h(".narrowing", period.element, !completed && w.field("Only locked", locked));
  const toolbar = h("form.toolbar", { role: "search", onsubmit }, controls, narrowing, actions);
  const onkeydown = (event) => event.key === "Escape" && opened && close();
  const element = [
    fields.session !== undefined &&
      h(
        "p.notice",
        "Session ",
        h("code", shown(fields.session)),
        ". ",
        h("a", { href: w.entityHref(entity.path, fields.tab) }, "Show all sessions"),
      ),
    toolbar,
    outdated,
    h(".browser", { onkeydown }, h("section.card.found", results, status), detail),
  ];
  page.sent = (stored) => {
    if (!only && state.value !== "any" && entity.kind !== "topic") state.value = stored;
    search();
  };
  search();
  page.watch(follow);
  return { element, narrow: (chosen) => search((reason = chosen)) };
}
