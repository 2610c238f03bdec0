// rhea, which Microsoft's SDK brings, as a plain AMQP client.
// Arguments: URL USER PASSWORD QUEUE, an empty queue.
import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import rhea from "rhea";

const [url, username, password, address] = process.argv.slice(2);
const { hostname: host, port } = new URL(url);
const connection = rhea.connect({ host, port, username, password, reconnect: false });

async function send(sender, message) {
  if (!sender.sendable()) await once(sender, "sendable");
  sender.send(message);
  await once(sender, "accepted");
}

async function expect(receiver, want) {
  const bodies = [];
  receiver.on("message", ({ message }) => bodies.push(message.body));
  while (bodies.length < want.length) await setTimeout(10);
  await setTimeout(200);
  assert.deepEqual(bodies.sort(), want);
  receiver.close();
  await once(receiver, "receiver_close");
}

const sender = connection.open_sender(address);
for (const colour of ["red", "blue", "red"]) {
  await send(sender, { body: colour, application_properties: { colour } });
}
const browsing = { distribution_mode: "copy" };
const red = { filter: rhea.filter.selector("colour = 'red'") };
for (const [source, want] of [
  [browsing, ["blue", "red", "red"]],
  [{ ...browsing, ...red }, ["red", "red"]],
  [red, ["red", "red"]],
  [{}, ["blue"]],
]) {
  await expect(connection.open_receiver({ source: { address, ...source } }), want);
}
const replies = connection.open_receiver({ source: { dynamic: true } });
await once(replies, "receiver_open");
await Promise.all([
  expect(replies, ["answer"]),
  send(connection.open_sender({ target: {} }), { to: replies.source.address, body: "answer" }),
]);
connection.close();
console.log("passed");
