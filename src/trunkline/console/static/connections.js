// Who is connected to any node, what each connection holds, and who holds a lock.

import { get, post, read } from "./api.js";
import { h, patch } from "./dom.js";
import { age, counted, number, shown, time } from "./format.js";
import * as w from "./widgets.js";

const text = (value) => (value === null || value === undefined ? null : shown(value));
const connectionHref = (id) => w.href("connections", { id });

/** Of a locked message or session. Nothing if it is free, or this key may not be told. */
export function holderOf({ holder }, { user }) {
  if (holder === undefined) return null;
  if (holder === null) return h("span.muted", "unknown");
  const name = text(holder.client_id ?? holder.sdk) || "HTTP";
  const mayOpen = holder.connected && user.rights.includes("Manage");
  return h(
    ".stacked",
    mayOpen ? h("a", { href: connectionHref(holder.connection) }, name) : h("span", name),
    holder.connected === false && [" ", w.badge("disconnected", "warn")],
    h("small.muted", `${text(holder.who)} at ${holder.address}`),
  );
}

export const connectionsPage = (page) => (page.fields.id ? onePage(page) : listPage(page));

function listPage({ fields, signal }) {
  const [silent, list] = [h(""), h("section.card")];
  const label = "Address, key, client or entity";
  const filter = w.input(fields.text, { type: "search", placeholder: label, "aria-label": label });
  let cursors = [null]; // of the pages so far
  let latest;

  async function refresh() {
    const request = { text: filter.value.trim(), cursor: cursors.at(-1) };
    const asked = (latest = read("connections", request, signal));
    const { connections, cursor, total, silent_nodes: nodes } = await asked;
    if (asked !== latest) return;
    if (!connections.length && cursors.length > 1) return (cursors.pop(), refresh());
    const turns = [
      cursors.length > 1 && w.button("Previous", () => (cursors.pop(), refresh())),
      cursor !== null && w.button("Next", () => (cursors.push(cursor), refresh())),
    ];
    const none = request.text
      ? w.empty("No connection matches", "Try a shorter text.")
      : w.empty("Nobody is connected", "A client shows here while it has an AMQP connection.");
    const missing = `The list is incomplete: ${counted(nodes.length, "node")} did not answer.`;
    patch(silent, nodes.length > 0 && h("p.notice.bad", { role: "alert" }, missing));
    patch(
      list,
      connections.length ? w.table(COLUMNS, connections) : none,
      total > 0 && h("footer", h("span.muted", `${number(total)} in all`), h(".actions", turns)),
    );
  }

  filter.oninput = () => {
    cursors = [null];
    w.remember({ text: filter.value || undefined });
    refresh().catch(() => {}); // the next live refresh reports it
  };
  w.live(signal, refresh);
  return [w.heading("Connections"), h(".toolbar", filter), silent, list];
}

const stacked = (first, second) => h(".stacked", first, h("small.muted", second));

function linksOf({ links, link_count: count }) {
  const names = [...new Set(links.flatMap((link) => link.entity ?? []))];
  return stacked(h("span", shown(names.slice(0, 3).join(", "))), counted(count, "link"));
}

function holds({ unsettled, sessions }) {
  const line = (count, noun) => count > 0 && h("", counted(count, noun));
  if (!unsettled && !sessions) return h("span.zero", "nothing");
  return [line(unsettled, "message"), line(sessions, "session")];
}

const COLUMNS = [
  [
    "Client",
    (it) =>
      stacked(h("a", { href: connectionHref(it.id) }, text(it.client_id) ?? it.id), text(it.sdk)),
  ],
  ["Who", (it) => stacked(h("span", text(it.who) ?? "not signed in"), it.address), "name"],
  ["Links", linksOf, "wide"],
  ["Age", (it) => age(it.age_s * 1000), "number.fit.wide"],
  ["Credit", (it) => w.amount(it.credit), "number.fit.wide"],
  ["Holds", holds, "number.fit"],
];

async function onePage({ fields: { id }, signal }) {
  const [about, links] = [h(".stack"), h("section.card")];
  let known = await get("connection", { id }, signal);

  async function close() {
    const said = h(
      "p",
      "Its sessions are freed, and its other locks stay until they run out. ",
      "An SDK connects again by itself: to keep it out, revoke its key.",
    );
    const request = () => post("connection/close", { id });
    if (await w.ask("Close this connection?", said, "Close it", request, { danger: true })) {
      w.toast("The connection is closed.");
      location.hash = w.href("connections");
    }
  }

  const closer = w.button("Close the connection…", close, { look: "wary" });
  w.live(signal, async () => {
    try {
      known = await get("connection", { id }, signal);
    } catch (error) {
      if (error.status !== 404) throw error;
      closer.hidden = true;
      return patch(links, w.empty("This connection has ended", "Above is how it was last seen."));
    }
    patch(about, w.facts(factsOf(known)));
    const more = known.link_count - known.links.length;
    patch(
      links,
      known.links.length ? w.table(LINK_COLUMNS, known.links) : w.empty("No links"),
      more > 0 && h("footer", h("span.muted", `And ${number(more)} more`)),
    );
  });
  patch(about, w.facts(factsOf(known)));
  return [w.heading("Connection", id, closer), h(".stack", h("section.card", about), links)];
}

const factsOf = (it) => [
  ["Client", text(it.client_id)],
  ["Who", text(it.who) ?? "not signed in"],
  ["From", `${it.address}, port ${it.port}, by ${it.protocol}`],
  ["SDK", text(it.sdk)],
  ["User agent", text(it.user_agent)],
  ["Opened", `${time(it.opened_time)}, ${age(it.age_s * 1000)} ago`],
  ["Node", it.node],
];

function heldBy({ unsettled, sequence_numbers: numbers, session_id: session }) {
  const more = unsettled > numbers?.length ? ", …" : "";
  return [
    text(session) !== null && h("", "Session ", h("code", shown(session))),
    unsettled > 0 && stacked(counted(unsettled, "message"), `No. ${numbers.join(", ")}${more}`),
  ];
}

const LINK_COLUMNS = [
  ["Entity", (link) => stacked(h("span", text(link.entity) ?? "none named"), link.role)],
  ["Client", (link) => text(link.client_id), "name.wide"],
  ["Credit", (link) => link.role === "receiver" && w.amount(link.credit), "number.fit"],
  ["Holds", heldBy],
];
