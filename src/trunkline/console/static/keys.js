// Keys: all of them on a page of their own, and one entity's on its tab.

import { post, read } from "./api.js";
import { h, patch } from "./dom.js";
import { number, recent } from "./format.js";
import * as w from "./widgets.js";

const RIGHTS = ["Send", "Listen", "Manage"];

export function keysPage({ signal }) {
  const { element, create } = keyList(undefined, signal);
  return [w.heading("Keys", "Of the namespace, and of single entities", create), element];
}

export function keysTab({ entity, signal }) {
  const { element, create } = keyList(entity.path, signal);
  return [
    h(".toolbar", h("p.muted", "These keys open only this entity."), h(".actions", create)),
    element,
  ];
}

function keyList(entity, signal) {
  const element = h("section.card");
  const acting = (action, key) => async () => {
    await action(key);
    if (!signal.aborted) await refresh();
  };
  const actions = (key) =>
    h(
      ".actions.end",
      w.button(`Change ${key.name}`, acting(change, key), { symbol: "edit", quiet: true }),
      w.button(`Rotate ${key.name}`, acting(rotate, key), { symbol: "redrive", quiet: true }),
      w.button(`Revoke ${key.name}`, acting(revoke, key), {
        symbol: "trash",
        quiet: true,
        look: "wary",
      }),
    );
  const nameOf = (key) =>
    h(
      ".stacked",
      h("strong", key.name),
      !entity && h("small.muted", key.entity ?? "the whole namespace"),
    );
  const limitOf = ({ messages_per_second: most }) => most && `${number(most)} a second`;
  const columns = [
    ["Key", nameOf, "name"],
    [
      "Rights",
      (key) => h(".stacked", h("span", key.rights.join(", ")), h("small.muted", limitOf(key))),
    ],
    ["Changed", (key) => key.modified_ms > 0 && recent(key.modified_ms), "wide"],
    ["Actions", actions, "number"],
  ];

  async function refresh() {
    const { keys } = await read("keys", entity ? { entity } : { all: true }, signal);
    const none = w.empty("No keys of its own", "The namespace's keys open it too.");
    patch(
      element,
      keys.length
        ? w.table(columns, keys, (key) => ({ "data-key": `${key.entity} ${key.name}` }))
        : none,
    );
  }

  w.live(signal, refresh);
  const create = w.button("New key", acting(make, { entity }), { look: "primary", symbol: "plus" });
  return { element, create };
}

function powerFields({ rights = [], messages_per_second: most }) {
  const boxes = RIGHTS.map((right) => w.checkbox(rights.includes(right)));
  const limit = w.input(most, {
    name: "messages_per_second",
    inputmode: "numeric",
    placeholder: "no limit",
  });
  const hint = "Past this many sends, the key is answered with server-busy, which SDKs retry.";
  return {
    element: [
      boxes.map((box, index) => w.field(RIGHTS[index], box, index === 2 && "Includes the others.")),
      w.field("Messages a second", limit, hint),
    ],
    values() {
      const chosen = RIGHTS.filter((_, index) => boxes[index].checked);
      if (!chosen.length) throw new w.FieldError(boxes[0], "choose this right, or another.");
      return { rights: chosen, messages_per_second: limit.value.trim() || 0 };
    },
  };
}

async function make({ entity }) {
  const [name, only] = [
    w.input("", { name: "name", required: true }),
    w.input("", { name: "entity", placeholder: "the whole namespace" }),
  ];
  const powers = powerFields({});
  const content = [
    w.field("Name", name),
    !entity && w.field("Only for the entity", only),
    powers.element,
  ];
  let made;
  await w.ask("New key", content, "Create", async () => {
    const owner = entity ?? (only.value.trim() || null);
    made = await post("key", { name: name.value.trim(), entity: owner, ...powers.values() });
  });
  if (made) showSecret(made);
}

async function change({ name, entity, version, ...key }) {
  const powers = powerFields(key);
  const before = powers.values();
  await w.ask(`Change ${name}`, powers.element, "Save", async () => {
    // Only what was changed here, so that a change made elsewhere meanwhile stays.
    const changed = Object.fromEntries(
      Object.entries(powers.values()).filter(([field, now]) => `${now}` !== `${before[field]}`),
    );
    const { keys } = await read("keys", entity ? { entity } : {});
    const now = keys.find((each) => each.name === name);
    // A clash keeps the old version, so that the server refuses it.
    const clashes = !now || Object.keys(changed).some((it) => `${now[it]}` !== `${key[it]}`);
    await post("key/update", { name, entity, ...changed, version: clashes ? version : now.version });
  });
}

async function rotate({ name, entity, version }) {
  const both = w.checkbox(false);
  const content = [
    h(
      "p",
      "It gets a new primary secret. The old one works until the next rotation, and the secondary ends now.",
    ),
    w.field("End both old secrets now", both, "As after a leak. Whoever uses one is cut off."),
  ];
  let made;
  await w.ask(`Rotate ${name}?`, content, "Rotate", async () => {
    made = await post("key/rotate", { name, entity, version, revoke: both.checked });
  });
  if (made) showSecret(made);
}

async function revoke({ name, entity }) {
  const said = h("p", "The key is deleted, and whoever uses it is cut off at once.");
  const request = () => post("key/delete", { name, entity });
  if (await w.ask(`Revoke ${name}?`, said, "Revoke", request, { danger: true }))
    w.toast("The key is revoked.");
}

function connectionString({ name, entity, primary_key: secret }) {
  return [
    `Endpoint=sb://${location.host}`,
    `SharedAccessKeyName=${name}`,
    `SharedAccessKey=${secret}`,
    entity && `EntityPath=${entity}`,
    location.protocol === "http:" && "UseDevelopmentEmulator=true",
  ]
    .filter(Boolean)
    .join(";");
}

function showSecret(key) {
  const text = w.code(connectionString(key), 5, { readonly: true });
  const copy = () => navigator.clipboard.writeText(text.value).then(() => w.toast("Copied."));
  const dialog = w.modal(
    `The key ${key.name}`,
    w.field("Connection string", text, "The console shows it only this once."),
    h(
      ".actions.end",
      navigator.clipboard && w.button("Copy", copy),
      w.button("Done", () => dialog.close(), { look: "primary" }),
    ),
  );
  text.select();
}
