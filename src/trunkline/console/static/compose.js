// Forms that describe a message: to send it, to edit it, or to try a rule on it.

import { post, stringify } from "./api.js";
import { h } from "./dom.js";
import { asText, shown } from "./format.js";
import { propertyRows, reader, rowsOf } from "./properties.js";
import { ask, code, durationIn, field, input, toast } from "./widgets.js";

/** Text fields by their names in the API. `read` gives those that were changed. */
export function textFields(labels, initial = {}, prefix = "") {
  const inputs = Object.keys(labels).map((name) => [
    name,
    input(asText(initial[name] ?? ""), { name: prefix + name }),
  ]);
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

const randomId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");

/** `sent` hears of the state in which the message was stored. */
export function sendDialog(entity, sent) {
  const body = code("", 7, { name: "body", placeholder: '{"order": 7}' });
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
  const ttl = input("", { name: "ttl_ms", placeholder: "1h" });
  const delay = input("", { name: "delay_ms", placeholder: "10m" });
  rare.element.append(field("Time to live", ttl), field("Deliver after", delay));
  const properties = propertyRows([], "Properties");
  const content = [
    field("Body", body),
    usual.element,
    properties.element,
    h("details", h("summary", "More fields"), rare.element),
  ];
  const ids = new Map(); // the same message keeps its id, by which the server knows a repeat

  return ask(`Send to ${entity.path}`, content, "Send", async () => {
    const [values, types] = properties.read();
    const message = {
      ...usual.read(),
      ...rare.read(),
      body: body.value,
      properties: values,
      property_types: types,
      ttl_ms: durationIn(ttl),
      delay_ms: durationIn(delay),
    };
    const typed = stringify(message);
    if (!ids.has(typed)) ids.set(typed, randomId());
    message.message_id ??= ids.get(typed);
    const request = { entity: entity.path, message, request_id: ids.get(typed) };
    const reply = await post("send", request).catch((error) => {
      if (error.uncertain) error.message = `${error.reason} ${inDoubt(message.message_id)}`;
      throw error;
    });
    if (reply.duplicate) {
      const problem = "was seen before, so duplicate detection dropped this message.";
      throw Object.assign(new Error(problem), { field: "message_id", problem });
    }
    toast(reply.scheduled ? "The message is scheduled." : "The message is sent.");
    sent(reply.scheduled ? "scheduled" : "active");
  });
}

const inDoubt = (id) =>
  `The message may have been sent, with the id ${shown(id)}. Press Send to find out: ` +
  "it is not sent twice, unless the server has failed meanwhile.";

/** `read` gives only what the user changed, so all else keeps its bytes and its AMQP type. */
export function editFields(message, { many = false } = {}) {
  const original = message.body ?? message.body_value;
  const body = typeof original === "string" && code(original, 10, { name: "body" });
  const readBody = body && reader(body, original);
  const texts = textFields(
    { subject: "Subject", content_type: "Content type", session_id: "Session id" },
    message,
  );
  const before = rowsOf(message.properties, message.property_types);
  const properties = propertyRows(before, many ? "Properties to set" : "Properties");
  const noBody = h(
    "p.notice",
    "This body is not text, or is too large to edit here. It stays as it is.",
  );

  function read() {
    const edit = texts.read();
    const untouched = new Set(before.map(stringify));
    const [values, types] = properties.read((row) => !untouched.has(stringify(row)));
    const names = new Set(properties.rows().map(([name]) => name));
    const removed = before.map(([name]) => name).filter((name) => !names.has(name));
    if (Object.keys(values).length) [edit.properties, edit.property_types] = [values, types];
    if (removed.length) edit.remove_properties = removed;
    if (body && readBody() !== original) {
      edit.body = original.includes("\r\n") ? body.value.replaceAll("\n", "\r\n") : body.value;
    }
    return Object.keys(edit).length ? edit : undefined;
  }

  return {
    element: [body ? field("Body", body) : !many && noBody, texts.element, properties.element],
    read,
  };
}
