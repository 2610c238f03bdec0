// A body as JSON, XML, text or bytes. It is laid out token by token, so no number is rounded.

import { h, put } from "./dom.js";
import { asText, bytes, visible } from "./format.js";

const LAID_OUT_MAX = 100_000; // characters; each token becomes an element
const HEX_BYTES_MAX = 16_384;
const DEPTH_MAX = 32;

const encodedBody = (message) => message.body_base64 ?? message.amqp_base64;
const textBody = (message) =>
  asText(message.body ?? message.body_value ?? message.body_sequence ?? null);
const decoded = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
const hex = (byte) => byte.toString(16).padStart(2, "0");

export function snippet(message) {
  if (message.body_omitted) return `(${bytes(message.size)})`;
  const base64 = encodedBody(message);
  if (base64 !== undefined) return [...decoded(base64.slice(0, 64))].map(hex).join(" ");
  return visible(textBody(message).replace(/\s+/g, " "));
}

export function bodyView(message) {
  if (message.body_omitted) {
    return h(
      "p.notice",
      `The body has ${bytes(message.size)}, too much to show. Download it above.`,
    );
  }
  const views = viewsOf(message);
  const [pre, choices] = [
    h("pre.body", { tabindex: 0 }),
    h(".segments", { role: "group", "aria-label": "Show as" }),
  ];
  const show = (name) => {
    put(pre, views[name]());
    pre.classList.toggle("bytes", name === "Bytes");
    for (const each of choices.children) each.ariaPressed = each.textContent === name;
  };
  put(
    choices,
    Object.keys(views).map((name) => h("button", { onclick: () => show(name) }, name)),
  );
  show(Object.keys(views)[0]);
  return [h(".bar", h("h3", "Body"), choices), pre];
}

function viewsOf(message) {
  const base64 = encodedBody(message);
  if (base64 !== undefined) return { Bytes: () => dump(decoded(base64)) };
  const text = textBody(message);
  const short = text.length <= LAID_OUT_MAX;
  return {
    ...(short && isJson(text) && { JSON: () => json(text) }),
    ...(short && /^\s*<[^]*>\s*$/.test(text) && { XML: () => xml(text) }),
    Text: () => visible(text),
    ...("body" in message && { Bytes: () => dump(new TextEncoder().encode(text)) }),
  };
}

function isJson(text) {
  try {
    return typeof JSON.parse(text.trim()) === "object";
  } catch {
    return false;
  }
}

const newLine = (depth) => `\n${"  ".repeat(Math.min(depth, DEPTH_MAX))}`;

function json(text) {
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s{}[\],:"]+/g);
  const opens = (token) => token === "{" || token === "[";
  const closes = (token) => token === "}" || token === "]";
  let depth = 0;
  return tokens.map((token, index) => {
    if (opens(token)) return closes(tokens[index + 1]) ? token : token + newLine(++depth);
    if (closes(token)) return opens(tokens[index - 1]) ? token : newLine(--depth) + token;
    if (token === ",") return token + newLine(depth);
    if (token === ":") return ": ";
    const tone = tokens[index + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal";
    return h(`span.${tone}`, visible(token));
  });
}

function xml(text) {
  const tokens = text.match(/<[^<>]*>|<|[^<]+/g).filter((token) => token.trim());
  const isTag = (token) => token.length > 1 && token[0] === "<";
  const opens = (token = "") => /^<[^/!?]/.test(token) && !token.endsWith("/>");
  let depth = 0;
  return tokens.map((token, index) => {
    if (!isTag(token)) return visible(token);
    const closes = token.startsWith("</");
    if (closes) depth = Math.max(depth - 1, 0);
    const before = tokens[index - 1];
    const inline = index === 0 || !isTag(before) || (closes && opens(before));
    const line = inline ? "" : newLine(depth);
    if (opens(token)) depth++;
    return [line, h("span.key", visible(token))];
  });
}

function dump(data) {
  const lines = [];
  for (let start = 0; start < Math.min(data.length, HEX_BYTES_MAX); start += 8) {
    const row = [...data.subarray(start, start + 8)];
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    const offset = h("span.muted", start.toString(16).padStart(4, "0"));
    lines.push(
      offset,
      `  ${row.map(hex).join(" ").padEnd(23)}  `,
      h("span.string", letters.join("")),
      "\n",
    );
  }
  if (data.length > HEX_BYTES_MAX) lines.push(`… and ${bytes(data.length - HEX_BYTES_MAX)} more`);
  return lines;
}
