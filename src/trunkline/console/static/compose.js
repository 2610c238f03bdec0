// Forms that describe a message: to send it, to edit it, or to try a rule on it.

import { parse, post } from "./api.js";
import { h } from "./dom.js";
import { asText } from "./format.js";
import { ask, button, code, durationIn, field, input, select, toast } from "./widgets.js";

const TYPES = { string: "Text", number: "Number", boolean: "True or false" };

/** Rows of name, type and value. A row that is not touched gives back the value that it got. */
export function propertyRows(initial = {}, legend = "Properties") {
  const rows = h(".property-rows");
  const readers = new Map();

  function add(name = "", value = "") {
    const kind = typeof value === "bigint" ? "number" : typeof value;
    const key = input(name, { placeholder: "Name", "aria-label": "Property name" });
    const type = select(TYPES, kind, { "aria-label": "Property type" });
    const text = input(asText(value), { placeholder: "Value", "aria-label": "Property value" });
    const remove = () => readers.delete(row) && (row.remove(), adder.focus());
    const row = h(
      ".property-row",
      key,
      type,
      text,
      button("Remove the property", remove, { symbol: "close", quiet: true }),
    );
    const [typeAtFirst, textAtFirst, keyAtFirst] = [type.value, text.value, key.value];
    readers.set(row, () => [
      key.value === keyAtFirst ? name : key.value,
      type.value === typeAtFirst && text.value === textAtFirst
        ? value
        : typed(key.value, type.value, text.value),
    ]);
    rows.append(row);
    return key;
  }

  const adder = button("Add a property", () => add().focus(), { symbol: "plus", look: "link" });
  for (const pair of Object.entries(initial)) add(...pair);
  const read = () =>
    Object.fromEntries([...readers.values()].map((each) => each()).filter(([name]) => name));
  return { element: h("fieldset", h("legend", legend), rows, adder), read };
}

function typed(name, type, text) {
  if (type === "string") return text;
  const pattern = type === "number" ? /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d{1,2})?$/ : /^(true|false)$/;
  const plain = text.trim().toLowerCase();
  if (!pattern.test(plain))
    throw new Error(
      `The property ${name} must be ${type === "number" ? "a number" : "true or false"}.`,
    );
  return parse(plain);
}

/** Text fields by their names in the API. `read` gives those that were changed. */
export function textFields(labels, initial = {}) {
  const inputs = Object.keys(labels).map((name) => [name, input(initial[name])]);
  const atFirst = inputs.map(([, control]) => control.value);
  const changed = () => inputs.filter(([, control], index) => control.value !== atFirst[index]);
  return {
    element: h(
      ".fields",
      inputs.map(([name, control]) => field(labels[name], control)),
    ),
    read: () => Object.fromEntries(changed().map(([name, control]) => [name, control.value])),
  };
}

export function sendDialog(entity, sent) {
  const body = code("", 7, { placeholder: '{"order": 7}' });
  const session = { session_id: "Session id" };
  const usual = textFields({
    subject: "Subject",
    content_type: "Content type",
    ...(entity.requires_session && session),
  });
  const rare = textFields({
    message_id: "Message id",
    correlation_id: "Correlation id",
    ...(!entity.requires_session && session),
    partition_key: "Partition key",
    to: "To",
    reply_to: "Reply to",
  });
  const [ttl, delay] = [input("", { placeholder: "1h" }), input("", { placeholder: "10m" })];
  rare.element.append(field("Time to live", ttl), field("Deliver after", delay));
  const properties = propertyRows();
  const content = [
    field("Body", body),
    usual.element,
    properties.element,
    h("details", h("summary", "More fields"), rare.element),
  ];

  return ask(`Send to ${entity.path}`, content, "Send", async () => {
    const delayMs = durationIn(delay);
    const message = {
      ...usual.read(),
      ...rare.read(),
      body: body.value,
      properties: properties.read(),
      ttl_ms: durationIn(ttl),
      scheduled_ms: delayMs && entity.now_ms + delayMs,
    };
    await post("send", { entity: entity.path, message });
    toast(delayMs ? "The message is scheduled." : "The message is sent.");
    sent();
  });
}

/** `read` gives only what the user changed, so all else keeps its bytes and its AMQP type. */
export function editFields(message, { many = false } = {}) {
  const original = message.body ?? message.body_value;
  const body = typeof original === "string" && code(original, 10);
  const bodyAtFirst = body.value; // with its line ends as a text area has them
  const texts = textFields(
    { subject: "Subject", content_type: "Content type", session_id: "Session id" },
    message,
  );
  const before = message.properties ?? {};
  const properties = propertyRows(before, many ? "Properties to set" : "Properties");
  const noBody = h(
    "p.notice",
    "This body is not text, or is too large to edit here. It stays as it is.",
  );

  function read() {
    const after = properties.read();
    const edit = texts.read();
    const set = Object.entries(after).filter(
      ([name, value]) => !Object.hasOwn(before, name) || before[name] !== value,
    );
    const removed = Object.keys(before).filter((name) => !Object.hasOwn(after, name));
    if (set.length) edit.properties = Object.fromEntries(set);
    if (removed.length) edit.remove_properties = removed;
    if (body && body.value !== bodyAtFirst) {
      edit.body = original.includes("\r\n") ? body.value.replaceAll("\n", "\r\n") : body.value;
    }
    return Object.keys(edit).length ? edit : undefined;
  }

  return {
    element: [body ? field("Body", body) : !many && noBody, texts.element, properties.element],
    read,
  };
}
