// The controls for an entity's settings. `GET form` describes them, from the server's table.

import { h, patch } from "./dom.js";
import { duration, shown } from "./format.js";
import * as w from "./widgets.js";

const STATUSES = {
  Active: "Active",
  SendDisabled: "No sending",
  ReceiveDisabled: "No receiving",
  Disabled: "Disabled",
};

const isDuration = ({ type }) => type.startsWith("duration");
const property = (control) => (control.type === "checkbox" ? "checked" : "value");

function controlFor({ name, type, choices, empty }) {
  if (type === "flag") return w.checkbox(false, { name });
  if (type === "text") return w.code("", 2, { name });
  if (!choices) return w.input("", { name, placeholder: empty });
  return w.select(Object.fromEntries(choices.map((it) => [it, STATUSES[it]])), null, { name });
}

/** What a control holds for a stored value. */
function stateFor(setting, value) {
  if (setting.type === "flag") return value;
  return value === null ? "" : isDuration(setting) ? duration(value) : String(value);
}

function inWords(setting, value) {
  if (setting.type === "flag") return value ? "on" : "off";
  if (setting.choices) return STATUSES[value];
  if (value === null)
    return isDuration(setting) || setting.type === "number" ? setting.empty : "nothing";
  return shown(stateFor(setting, value));
}

function valueIn(control, setting) {
  if (setting.type === "flag") return control.checked;
  if (setting.type === "text") return control.value || null;
  const text = control.value.trim();
  if (text === "" && !setting.empty) throw new w.FieldError(control, "needs a value.");
  if (text === "" || (isDuration(setting) && text.toLowerCase() === setting.empty)) return null;
  return isDuration(setting) ? w.durationIn(control) : text;
}

/** `form` is one kind's. A control is *typed* in while it differs from the value it was given. */
export function settingFields(form, values, exists) {
  const rows = new Map();

  function field(setting) {
    const { name, label, help, range } = setting;
    const [control, note] = [controlFor(setting), h("small.restored")];
    const element = w.field(label, control, range ? `${help} Takes ${range}.` : help);
    control.disabled = exists && setting.fixed;
    element.append(note);
    rows.set(name, { setting, control, note });
    return element;
  }

  const stateOf = ({ control }) => control[property(control)];
  const known = (byName) =>
    Object.entries(byName).flatMap(([name, value]) =>
      rows.has(name) ? [[rows.get(name), value]] : [],
    );
  const touched = () => [...rows].filter(([, row]) => stateOf(row) !== row.atFirst);
  const fields = {
    sections: Object.entries(form).map(([title, settings]) =>
      h("fieldset.section", h("legend", title), h(".fields", settings.map(field))),
    ),
    has: (name) => rows.has(name),
    control: (name) => rows.get(name).control,
    inWords: (name, value) => inWords(rows.get(name).setting, value),
    typed: () => Object.fromEntries(touched().map(([name, row]) => [name, stateOf(row)])),
    read: () =>
      Object.fromEntries(touched().map(([name, row]) => [name, valueIn(row.control, row.setting)])),

    show(stored) {
      for (const [row, value] of known(stored)) {
        row.control[property(row.control)] = stateFor(row.setting, value);
        row.atFirst = stateOf(row);
      }
    },

    type(typed) {
      for (const [{ control }, state] of known(typed)) control[property(control)] = state;
    },

    /** Marks each control that holds something else than a start of the server would put back. */
    markRestored(restored = {}) {
      for (const [row, value] of known(restored)) {
        const differs = stateOf(row) !== stateFor(row.setting, value);
        const text = `The next start puts back ${inWords(row.setting, value)}, from --config.`;
        patch(row.note, differs && text);
      }
    },
  };
  fields.show(values);
  return fields;
}
