// Reads a claim with Node's standard library alone, following docs/reference/claim-format.md.
// It holds the payload in memory, and knows one store: a folder.
//
//     node read_claim.mjs FOLDER < claim.json > payload
//
// ENCRYPTION_KEY and SIGNING_KEY are in Base64.

import { createDecipheriv, createHash, createHmac, timingSafeEqual } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";

const SIZE_MAX = 100 * 1024 * 1024;
const SEALED_SEGMENT = 65536 + 16;

const hmac = (key, text) => createHmac("sha256", Buffer.from(key, "base64")).update(text).digest();

function check(condition, problem) {
  if (!condition) throw new Error(problem);
}

function decrypt(stored, key) {
  const pieces = [];
  for (let start = 0; start < stored.length; start += SEALED_SEGMENT) {
    const segment = stored.subarray(start, start + SEALED_SEGMENT);
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32BE(start / SEALED_SEGMENT, 7);
    nonce[11] = start + SEALED_SEGMENT >= stored.length ? 1 : 0;
    const cipher = createDecipheriv("aes-256-gcm", key, nonce).setAuthTag(segment.subarray(-16));
    pieces.push(cipher.update(segment.subarray(0, -16)), cipher.final());
  }
  return Buffer.concat(pieces);
}

function restore(rest, payload) {
  for (const { path, value } of JSON.parse(payload).fields) {
    const child = (node, step) => (Object.hasOwn(node, step) ? node[step] : undefined);
    path.slice(0, -1).reduce(child, rest)[path.at(-1)] = value;
  }
  return JSON.stringify(rest);
}

const { $claim: claim, ...rest } = JSON.parse(readFileSync(0, "utf8"));
const { ENCRYPTION_KEY, SIGNING_KEY } = process.env;
check(claim.version === 1, "unknown version");
check(/^[0-9a-f]{32}$/.test(claim.id), "malformed id");
check(Math.max(claim.size, claim.storedSize) <= SIZE_MAX, "too large");

if (SIGNING_KEY) {
  const names = ["id", "part", "size", "storedSize", "sha256", "compression", "encryption", "keyId"];
  const text = ["trunkline-claim-1", ...names.map((name) => claim[name] ?? "")].join("\n");
  const given = Buffer.from(claim.signature ?? "", "hex");
  check(given.length === 32 && timingSafeEqual(given, hmac(SIGNING_KEY, text)), "bad signature");
}

let bytes =
  claim.kind === "inline"
    ? Buffer.from(claim.data, "base64")
    : readFileSync(join(process.argv[2], "claims", claim.id, "payload"));
check(bytes.length === claim.storedSize, "wrong stored size");
check(createHash("sha256").update(bytes).digest("hex") === claim.sha256, "wrong hash");

if (claim.encryption) {
  check(hmac(ENCRYPTION_KEY, "trunkline-key-id").toString("hex", 0, 8) === claim.keyId, "other key");
  bytes = decrypt(bytes, hmac(ENCRYPTION_KEY, `trunkline-payload-key\n${claim.id}`));
}
if (claim.compression) bytes = gunzipSync(bytes, { maxOutputLength: claim.size || 1 });
check(bytes.length === claim.size, "wrong size");

process.stdout.write(claim.part === "fields" ? restore(rest, bytes) : bytes);
