// Creating an entity, changing its settings, and deleting it.

import { call, get, post } from "./api.js";
import { h, put } from "./dom.js";
import { counted, duration, number } from "./format.js";
import * as w from "./widgets.js";

const STATUSES = {
  Active: "Active",
  SendDisabled: "No sending",
  ReceiveDisabled: "No receiving",
  Disabled: "Disabled",
};

const isDuration = ({ type }) => type.startsWith("duration");

function control(setting, value) {
  if (setting.type === "flag") return h("input", { type: "checkbox", checked: value });
  if (setting.type === "text") return w.code(value, 2);
  if (setting.choices) {
    return w.select(Object.fromEntries(setting.choices.map((s) => [s, STATUSES[s]])), value);
  }
  const text = isDuration(setting) && value !== null ? duration(value) : value;
  return w.input(text, { placeholder: setting.empty ?? undefined });
}

/**
 * The sections' elements, and `read`, which gives the settings that were changed.
 * `form` is one kind's part of `GET form`, which comes from the server's table of settings.
 */
function settingFields(form, values, exists) {
  const readers = [];
  const stateOf = (element) => (element.type === "checkbox" ? element.checked : element.value);

  function row(setting) {
    const { name, label, help, range, empty } = setting;
    const element = control(setting, values[name]);
    const atFirst = stateOf(element);
    element.disabled = exists && setting.fixed;
    readers.push(() => {
      const value = stateOf(element);
      if (value === atFirst) return [];
      if (isDuration(setting)) return [[name, value === empty ? null : w.durationIn(element)]];
      return [[name, value === "" ? null : value]];
    });
    return w.field(label, element, range ? `${help} Takes ${range}.` : help);
  }

  const sections = Object.entries(form).map(([title, settings]) =>
    h("fieldset.section", h("legend", title), h(".fields", settings.map(row))),
  );
  return { sections, read: () => Object.fromEntries(readers.flatMap((read) => read())) };
}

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
  const name = w.input("", { required: true });
  const kind = w.select(
    topic ? { subscription: "Subscription" } : { queue: "Queue", topic: "Topic" },
  );
  const settings = h(".stack");
  let fields;
  kind.onchange = () => {
    fields = settingFields(forms[kind.value], defaults[kind.value], false);
    const [fixed, ...rest] = fields.sections;
    put(settings, fixed, h("details", h("summary", "More settings"), h(".stack", rest)));
  };
  kind.onchange();
  const content = [h(".fields", w.field("Name", name), !topic && w.field("Kind", kind)), settings];
  await w.ask(title, content, "Create", async () => {
    const entity = (topic ? `${topic}/Subscriptions/` : "") + name.value.trim();
    const { path } = await post("entity", { entity, kind: kind.value, settings: fields.read() });
    w.toast(`The ${kind.value} is created.`);
    location.hash = w.entityHref(path);
  });
}

export async function settingsTab({ entity, reload }) {
  const fields = settingFields((await get("form"))[entity.kind], entity.settings, true);
  const [fixed, ...rest] = fields.sections;
  const buttons = [
    w.button(`Delete this ${entity.kind}…`, () => remove(entity), {
      look: "wary.apart",
      symbol: "trash",
    }),
    h("button.primary", "Save"),
  ];
  const form = w.form([rest, fixed], buttons, async () => {
    await call("PATCH", "entity", { entity: entity.path, settings: fields.read() });
    w.toast("The settings are saved.");
    reload();
  });
  return h("section.card.narrow", form);
}

async function remove({ path, kind }) {
  const rows = [await get("entity", { entity: path })];
  while (rows.length <= rows[0].subscriptions) {
    const { entities } = await get("entities", { topic: path, skip: rows.length - 1, top: 500 });
    if (!entities.length) break;
    rows.push(...entities);
  }
  const sum = (...names) =>
    rows.reduce((n, row) => names.reduce((m, name) => m + row.levels[name], n), 0);
  const dead = sum("dead_letter", "transfer_dead_letter");
  const all = dead + sum("active", "scheduled", "deferred", "transfer", "set_aside");
  const text = h(
    "p",
    kind === "topic" && `${counted(rows.length - 1, "subscription")} and `,
    `${counted(all, "message")} (${number(dead)} dead-lettered) will be lost with it.`,
    rows.some((row) => !row.complete) && " A store is down, so there may be more.",
  );
  const submit = () => call("DELETE", "entity", { entity: path });
  if (await w.ask(`Delete the ${kind} ${path}?`, text, "Delete", submit, { danger: true })) {
    w.toast(`The ${kind} is deleted.`);
    location.hash = w.href("entities");
  }
}
