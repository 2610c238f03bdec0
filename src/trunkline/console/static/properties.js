// Properties with their AMQP types. JSON tells only text, true or false, null and 64-bit integers
// apart, so the API names every other type beside the values.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { asText, visible } from "./format.js";
import { FieldError, button, input, select } from "./widgets.js";

const OFFERED = {
  string: "Text",
  number: "Number",
  boolean: "True or false",
  int: "32-bit integer",
  double: "Double",
  decimal: "Decimal",
  timestamp: "Time",
  uuid: "UUID",
};
const RARER = {
  binary: "Binary, in base64",
  timespan: "TimeSpan, in ticks",
  "datetime-offset": "DateTimeOffset, in ticks",
  other: "As it is",
};
const PLAIN = { string: "string", boolean: "boolean", number: "number", bigint: "number" };

const labelOf = (type) => OFFERED[type] ?? RARER[type] ?? type;

/** The API's values and types as *rows* of [name, type, text]. */
export function rowsOf(values = {}, types = {}) {
  return Object.entries(values).map(([name, value]) => {
    if (!Object.hasOwn(types, name)) return [name, PLAIN[typeof value] ?? "other", asText(value)];
    const text = asText(value.base64 ?? value.value ?? value);
    const looksWhole = ["double", "float"].includes(types[name]) && /^-?\d+$/.test(text);
    return [name, types[name], looksWhole ? `${text}.0` : text];
  });
}

/** Text is in quotes, so that "5" is not taken for 5. */
export const spelt = ([, type, text]) => (type === "string" ? `"${visible(text)}"` : visible(text));

/** Pairs for `facts`. */
export function propertyFacts(values, types) {
  return rowsOf(values, types).map((row) => {
    const [name, type] = row;
    const note = type === "number" ? "64-bit integer" : labelOf(type);
    const isTold = ["string", "boolean", "other"].includes(type);
    return [visible(name), [spelt(row), !isTold && h("small.type", note)]];
  });
}

/** Reads a control. While it is untouched that gives `text` itself, line breaks and all. */
export function reader(control, text = "") {
  const atFirst = control.value;
  return () => (control.value === atFirst ? text : control.value);
}

/**
 * An editor of rows. `rows()` gives them as they are typed. `read()` checks them, and gives
 * [values, types] of those that `wanted` takes, for the API's field `field`.
 */
export function propertyRows(initial, legend, { field = "properties", noun = "Property" } = {}) {
  const list = h(".property-rows");
  const entries = new Set();

  function add([name, type, text] = ["", "string", ""]) {
    const key = input(name, { placeholder: "Name", "aria-label": `${noun} name` });
    const kinds = select({ ...OFFERED, [type]: labelOf(type) }, type, {
      "aria-label": `${noun} type`,
    });
    const value = input(text, { placeholder: "Value", "aria-label": `${noun} value` });
    const [readName, readText] = [reader(key, name), reader(value, text)];
    const entry = { key, value, row: () => [readName(), kinds.value, readText()] };
    const remove = () => {
      entries.delete(entry);
      row.remove();
      adder.focus();
      list.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const label = `Remove the ${noun.toLowerCase()}`;
    const remover = button(label, remove, { symbol: "close", quiet: true });
    const row = h(".property-row", key, kinds, value, remover);
    entries.add(entry);
    list.append(row);
    return key;
  }

  function read(wanted = () => true) {
    const [names, values, types] = [new Set(), [], []];
    for (const { key, value, row } of entries) {
      const [name, type, text] = row();
      if (!name && !text) continue;
      if (!name && wanted(row())) throw new FieldError(key, "needs a value.");
      if (names.has(name)) throw new FieldError(key, `${visible(name)} is there twice.`);
      names.add(name);
      value.name = `${field}.${name}`;
      if (!wanted(row())) continue;
      values.push([name, type === "other" ? parsed(value, text) : text]);
      if (type !== "other") types.push([name, type === "number" ? typeOfNumber(text) : type]);
    }
    return [Object.fromEntries(values), Object.fromEntries(types)];
  }

  const adder = button(`Add a ${noun.toLowerCase()}`, () => add().focus(), {
    symbol: "plus",
    look: "link",
    repeats: true,
  });
  for (const row of initial) add(row);
  return {
    element: h("fieldset", h("legend", legend), list, adder),
    rows: () => [...entries].map(({ row }) => row()).filter(([name, , text]) => name || text),
    read,
  };
}

const typeOfNumber = (text) => (/^\s*[+-]?\d+\s*$/.test(text) ? "long" : "double");

function parsed(control, text) {
  try {
    return parse(text);
  } catch {
    throw new FieldError(control, "choose a type for the new value.");
  }
}
