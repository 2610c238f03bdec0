// One message: all that is known of it, and what can be done with it.

import { download, post } from "./api.js";
import { bodyView } from "./bodies.js";
import { editFields } from "./compose.js";
import { holderOf } from "./connections.js";
import { h } from "./dom.js";
import { bytes, duration, shown, time } from "./format.js";
import { propertyFacts } from "./properties.js";
import { ask, badge, button, facts, save, toast } from "./widgets.js";

const TONES = { active: "good", scheduled: "info", deferred: "info", completed: "" };
const FIELDS = [
  ["Message id", "message_id"],
  ["Subject", "subject"],
  ["Content type", "content_type"],
  ["Correlation id", "correlation_id"],
  ["Session", "session_id"],
  ["Partition key", "partition_key"],
  ["To", "to"],
  ["Reply to", "reply_to"],
  ["Reply to session", "reply_to_session_id"],
  ["Dead-lettered in", "dead_letter_source"],
  ["Enqueued", "enqueued_time", time],
  ["Scheduled for", "scheduled_enqueue_time", time],
  ["Set aside", "set_aside_time", time],
  ["Completed", "completed_time", time],
  ["Replayed", "replayed_time", time],
  ["Locked until", "locked_until", time],
  ["Next try", "retry_time", time],
  ["Expires", "expires_time", time],
  ["Time to live", "ttl_ms", duration],
  ["Failed deliveries", "delivery_count"],
  ["Size", "size", bytes],
];

/** Pairs for `facts`. */
export function systemFacts(message) {
  const known = FIELDS.filter(([, key]) => key in message);
  return known.map(([label, key, format = shown]) => [label, format(message[key])]);
}

export function stateBadge(message) {
  if (message.locked_until) return badge("locked", "warn");
  if (message.retry_time) return badge("retrying", "warn");
  if (message.replayed_time) return badge("replayed", "info");
  return badge(message.state, TONES[message.state] ?? "bad");
}

export async function messagePanel(page, listed, { close, changed }) {
  const number = String(listed.sequence_number);
  const one = { entity: page.entity.path, states: [listed.state], sequence_numbers: [number] };
  const [message] = (await post("search", one, page.signal)).messages;
  if (!message) throw new Error(`Message ${number} is no longer ${listed.state}.`);
  const {
    DeadLetterReason: reason,
    DeadLetterErrorDescription: why,
    ...own
  } = message.properties ?? {};
  const section = (title, rows) => rows.length > 0 && [h("h3", title), facts(rows)];
  return [
    h(
      ".bar",
      h("h2", { tabindex: -1 }, `Message ${number}`),
      stateBadge(message),
      button("Close", close, { symbol: "close", quiet: true }),
    ),
    message.set_aside_reason !== undefined &&
      h(".notice.bad", h("strong", "Set aside"), h("p", shown(message.set_aside_reason))),
    (reason ?? why) !== undefined &&
      h(
        ".notice.bad",
        h("strong", shown(reason ?? "No reason given")),
        why !== undefined && h("p", shown(why)),
      ),
    h(".actions", actions(page, one, { ...message, properties: own }, changed)),
    section("Held by", "holder" in message ? [["Receiver", holderOf(message, page)]] : []),
    message.completed_by !== undefined &&
      facts([["Completed by", holderOf({ holder: message.completed_by }, page)]]),
    bodyView(message),
    section("Properties", propertyFacts(own, message.property_types)),
    section("System properties", systemFacts(message)),
    section("Annotations", propertyFacts(message.annotations, message.annotation_types)),
  ];
}

function actions(page, one, message, changed) {
  const {
    entity,
    states,
    sequence_numbers: [number],
  } = one;
  const act = async (operation, more) => {
    const { matched, left } = await post(operation, { ...one, ...more });
    if (!matched) throw new Error(`The message is ${Object.keys(left)[0] ?? "no longer there"}.`);
  };
  const then = (done, text) => done && (toast(text), changed());

  const redrive = async () => {
    await act("redrive");
    await then(true, `Message ${number} is redriven.`);
  };
  const replay = async () => {
    const again = Boolean(message.replayed_time);
    const text = h("p", `It goes to the end of ${entity} alone, and will be processed once more.`);
    const title = `Replay message ${number}${again ? " again" : ""}?`;
    const done = await ask(title, text, "Replay", () => act("replay", { again }));
    await then(done, `Message ${number} is replayed.`);
  };
  const edit = async () => {
    const edits = editFields(message);
    const done = await ask(`Edit message ${number}`, edits.element, "Redrive", () =>
      act("redrive", { edit: edits.read() }),
    );
    await then(done, `Message ${number} is edited and redriven.`);
  };
  const remove = async () => {
    const text = h(
      "p",
      `This ${message.state} message of ${bytes(message.size)} is deleted from ${entity} for good.`,
    );
    const done = await ask(`Delete message ${number}?`, text, "Delete", () => act("purge"), {
      danger: true,
    });
    await then(done, `Message ${number} is deleted.`);
  };
  const fetchAs = (format, suffix) => async () => {
    const request = { entity, states, sequence_number: number, format };
    save(`${entity}-${number}.${suffix}`, await download("export", request));
  };
  const session = page.entity.requires_session && !message.state.endsWith("lettered");
  const held = session ? { session: message.session_id } : { sequence_number: number };

  const manages = page.may("Manage");
  return [
    manages &&
      message.state === "dead-lettered" && [
        button("Redrive", redrive, { look: "primary", symbol: "redrive" }),
        button("Edit and redrive", edit, { symbol: "edit" }),
      ],
    manages && message.state === "set-aside" && button("Redrive", redrive, { symbol: "redrive" }),
    manages && message.state === "completed" && button("Replay", replay, { symbol: "redrive" }),
    manages &&
      message.locked_until &&
      button("Break the lock", async () => (await breakLock(entity, held)) && changed(), {
        symbol: "unlock",
      }),
    button("JSON", fetchAs("json", "json"), { symbol: "download" }),
    button("Body", fetchAs("body", "bin"), { symbol: "download" }),
    message.state === "set-aside" &&
      button("AMQP", fetchAs("amqp", "amqp"), { symbol: "download" }),
    manages &&
      button("Delete this message", remove, { symbol: "trash", look: "wary", quiet: true }),
  ];
}

export async function breakLock(entity, held) {
  const what =
    "session" in held ? `session ${shown(held.session)}` : `message ${held.sequence_number}`;
  const text = h(
    "p",
    "Another receiver can then have it. If the present one is still at work, a message may be processed twice.",
  );
  const done = await ask(
    `Break the lock on ${what}?`,
    text,
    "Break the lock",
    () => post("unlock", { entity, ...held }),
    { danger: true },
  );
  if (done) toast("The lock is broken.");
  return done;
}
