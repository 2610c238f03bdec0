// Creating an entity, changing its settings, and deleting it.

import { call, get, post } from "./api.js";
import { h, patch, put } from "./dom.js";
import { counted, duration, number } from "./format.js";
import { settingFields } from "./setting-fields.js";
import * as w from "./widgets.js";

const SOURCES_SHOWN = 8;
const SENDS = {
  ForwardTo: "forwards its messages here",
  ForwardDeadLetteredMessagesTo: "forwards its dead letters here",
};

/** With a topic, it creates a subscription. */
export function createButton(topic) {
  const label = topic ? "New subscription" : "New entity";
  return w.button(label, () => createDialog(label, topic), {
    look: topic ? "" : "primary",
    symbol: "plus",
  });
}

async function createDialog(title, topic) {
  const [forms, defaults] = await Promise.all([get("form"), get("defaults")]);
  const name = w.input("", { name: "entity", required: true });
  const kind = w.select(
    topic ? { subscription: "Subscription" } : { queue: "Queue", topic: "Topic" },
  );
  const [first, others, more] = [h(".stack"), h(".stack"), h("details")];
  const settings = Object.values(forms).flatMap((form) => Object.values(form).flat());
  const labelOf = (wanted) => settings.find((each) => each.name === wanted).label;
  const refuseLoop = loopCheck();
  let [fields, aside] = [null, {}]; // `aside` was typed for another kind, and waits for its return

  kind.onchange = () => {
    const typed = { ...aside, ...fields?.typed() };
    fields = settingFields(forms[kind.value], defaults[kind.value], false);
    fields.type(typed);
    aside = Object.fromEntries(Object.entries(typed).filter(([each]) => !fields.has(each)));
    const unused = Object.keys(aside).map(labelOf).join(", ");
    const [fixed, ...rest] = fields.sections;
    put(
      first,
      unused !== "" && h("p.notice.warn", `A ${kind.value} does not have: ${unused}.`),
      fixed,
    );
    put(others, rest);
  };
  kind.onchange();
  put(more, h("summary", "More settings"), others);
  const names = h(".fields", w.field("Name", name), !topic && w.field("Kind", kind));
  await w.ask(title, [names, first, more], "Create", async () => {
    const entity = (topic ? `${topic}/Subscriptions/` : "") + name.value.trim();
    await refuseLoop(entity, fields);
    const { path } = await post("entity", { entity, kind: kind.value, settings: fields.read() });
    w.toast(`The ${kind.value} is created.`);
    location.hash = w.entityHref(path);
  });
}

/** Refuses each loop once. Azure allows them, and a subscription's rule may well break one. */
function loopCheck() {
  const toldOf = new Set();
  return async (entity, fields) => {
    const target = fields.read().forward_to;
    if (!target || toldOf.has(target)) return;
    const { loop } = await get("forwarding", { entity, forward_to: target });
    if (!loop) return;
    toldOf.add(target);
    const problem =
      `this makes a loop: ${loop.join(" → ")}. A message that goes round is dead-lettered. ` +
      "Confirm once more to keep it.";
    throw new w.FieldError(fields.control("forward_to"), problem);
  };
}

export async function settingsTab({ entity, refresh, watch }) {
  const kept = w.draft(`settings of ${entity.path}`);
  const current = () => ({ version: entity.version, settings: entity.settings });
  let base = kept.read()?.base ?? current(); // from which the typing began
  const fields = settingFields((await get("form"))[entity.kind], base.settings, true);
  const [note, refuseLoop] = [h(".stack"), loopCheck()];
  const movedSince = ({ settings }) =>
    Object.keys(settings).filter((name) => settings[name] !== entity.settings[name]);
  fields.type(kept.read()?.typed ?? {});

  /** Shows what is stored now, beneath what was typed. */
  function rebase(typed) {
    base = current();
    fields.show(base.settings);
    fields.type(typed);
  }

  function changed() {
    const typed = fields.typed();
    if (Object.keys(typed).length) kept.write({ base, typed });
    else kept.drop();
    fields.markRestored(entity.configured?.settings);
  }

  async function save() {
    const [began, settings] = [base, fields.read()];
    await refuseLoop(entity.path, fields);
    if (!(await agreesToKeepLess(entity, settings))) return;
    try {
      await call("PATCH", "entity", { entity: entity.path, version: began.version, settings });
    } catch (error) {
      if (error.code !== "STALE") throw error;
      await refresh();
      rebase(fields.typed());
      changed();
      const errors = movedSince(began).map((name) => {
        const now = fields.inWords(name, entity.settings[name]);
        const problem = `was changed to ${now} elsewhere. Nothing was saved: check, and save again.`;
        return new w.FieldError(fields.control(name), problem);
      });
      for (const each of errors.slice(1)) w.markField(form, each);
      throw errors[0] ?? error;
    }
    kept.drop();
    w.toast(Object.keys(settings).length ? "The settings are saved." : "Nothing was changed.");
    await refresh();
    rebase({});
    changed();
  }

  const buttons = [
    w.button(`Delete this ${entity.kind}…`, () => remove(entity), {
      look: "wary.apart",
      symbol: "trash",
    }),
    w.button("Discard changes", () => (rebase({}), changed(), w.unmarkFields(form))),
    h("button.primary", "Save"),
  ];
  const [fixed, ...rest] = fields.sections;
  const form = w.form([rest, fixed], buttons, save);
  watch(() => {
    // A clash keeps the old version, so that the server refuses the next Save.
    const typed = fields.typed();
    const clashes = movedSince(base).some((name) => Object.hasOwn(typed, name));
    if (entity.version !== base.version && !clashes) rebase(typed);
    const text =
      "It is in the server's --config file, and the next start puts back what that says.";
    patch(note, entity.configured && h("p.notice.warn.narrow", text));
    changed();
  });
  return [note, h("section.card.narrow", { oninput: changed }, form)];
}

function agreesToKeepLess({ levels, keep_completed_ms: oldMs }, { keep_completed_ms: newMs }) {
  if (!levels.completed || newMs === undefined || newMs >= oldMs) return true;
  const kept = `${counted(levels.completed, "completed message")} kept`;
  const lost = newMs ? `Those completed over ${duration(newMs)} ago` : "All";
  const text = h("p", `It has ${kept}. ${lost} are deleted for good.`);
  return w.ask("Delete kept messages?", text, "Save", () => {}, { danger: true });
}

async function remove({ path, kind }) {
  const [entity, { sources, hidden }] = await Promise.all([
    get("entity", { entity: path }),
    get("forwarding", { entity: path }),
  ]);
  const rows = [entity];
  while (rows.length <= entity.subscriptions) {
    const { entities } = await get("entities", { topic: path, skip: rows.length - 1, top: 500 });
    if (!entities.length) break;
    rows.push(...entities);
  }
  const sum = (...names) =>
    rows.reduce((n, row) => names.reduce((m, name) => m + row.levels[name], n), 0);
  const dead = sum("dead_letter", "transfer_dead_letter");
  const all = dead + sum("active", "scheduled", "deferred", "transfer", "set_aside");
  const content = [
    h(
      "p",
      kind === "topic" && `${counted(rows.length - 1, "subscription")} and `,
      `${counted(all, "message")} (${number(dead)} dead-lettered) will be lost with it.`,
      sum("completed") > 0 && ` So will ${number(sum("completed"))} kept as completed.`,
      rows.some((row) => !row.complete) && " A store is down, so there may be more.",
    ),
    sources.length + hidden > 0 && sourcesNotice(sources, hidden),
    entity.configured &&
      h("p.notice.warn", "The server's next start creates it again, empty, from --config."),
  ];
  const submit = () => call("DELETE", "entity", { entity: path, version: entity.version });
  if (await w.ask(`Delete the ${kind} ${path}?`, content, "Delete", submit, { danger: true })) {
    w.draft(`settings of ${path}`).drop();
    w.toast(`The ${kind} is deleted.`);
    location.hash = w.href("entities");
  }
}

function sourcesNotice(sources, hidden) {
  const named = sources.slice(0, SOURCES_SHOWN);
  const more = sources.length - named.length + hidden;
  return h(
    ".notice.warn",
    h("strong", "Other entities send to it. What they forward will be dead-lettered."),
    named.map(({ path, setting }) => h("p", `${path} ${SENDS[setting] ?? "sends here"}.`)),
    more > 0 && h("p", `${named.length ? "And " : ""}${number(more)} not named here.`),
  );
}
