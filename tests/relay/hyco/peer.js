// Microsoft's packages, as they are published: node peer.js ROLE BASE_URL NAME
"use strict";
const assert = require("assert");
const crypto = require("crypto");
const { once } = require("events");
const WebSocket = require("hyco-ws");
const https = require("hyco-https");

const [role, base, name] = process.argv.slice(2);
const { KEY_NAME, KEY } = process.env;
const address = (action) => `${base.replace("http", "ws")}/$hc/${name}?sb-hc-action=${action}`;
const token = (library, url) => library.createRelayToken(url, KEY_NAME, KEY);
const listening = (library) => ({
  server: address("listen"),
  token: () => token(library, address("listen")),
});
const SIZES = [1, 1000, 65000, 70000, 3000000];

const roles = {
  "ws-listen"() {
    WebSocket.createRelayedServer(listening(WebSocket), (socket) =>
      socket.on("message", (data, flags) => socket.send(data, { binary: !!flags.binary })),
    ).on("listening", () => console.log("ready"));
  },

  async "ws-send"() {
    const socket = WebSocket.relayedConnect(address("connect"), token(WebSocket, address("connect")));
    await once(socket, "open");
    for (const message of ["text é", ...SIZES.map((size) => crypto.randomBytes(size))]) {
      socket.send(message);
      assert.deepStrictEqual((await once(socket, "message"))[0], message);
    }
    socket.close();
    await once(socket, "close");
    console.log("ready");
  },

  "https-listen"() {
    const server = https.createRelayedServer(listening(https), async (request, response) => {
      const chunks = [];
      request.on("data", (chunk) => chunks.push(chunk));
      await once(request, "end");
      const query = new URL(request.url, base).searchParams;
      const body = query.has("size") ? Buffer.alloc(+query.get("size"), "x") : Buffer.concat(chunks);
      response.statusCode = +(query.get("status") ?? 200);
      response.setHeader("Seen", `${request.method} ${request.url}`);
      if (query.has("pieces")) {
        for (let at = 0; at < body.length; at += 10000) response.write(body.subarray(at, at + 10000));
        response.end();
      } else {
        response.end(body.length ? body : undefined);
      }
    });
    server.on("listening", () => console.log("ready"));
    server.listen();
  },

  async "https-send"() {
    const url = `${base}/${name}/echo`;
    for (const body of SIZES.map((size) => crypto.randomBytes(size))) {
      const headers = { ServiceBusAuthorization: token(https, url) };
      const [response] = await once(https.request(url, { method: "POST", headers }).end(body), "response");
      assert.deepStrictEqual(Buffer.concat(await response.toArray()), body);
    }
    console.log("ready");
  },
};

roles[role]();
