// The JSON API. The login is kept for this origin alone, and sent in a header.

const STORED = "trunkline.login";
const SLOW_MS = 4000;
const SILENT_MS = 15_000; // after which a request is given up
const CHANGES_NOTHING = ["search", "count", "export", "sessions", "rule/try", "login", "audit"];

/** "login": this tab's login has ended or was replaced. "slow": whether a reply is overdue. */
export const events = new EventTarget();
const announce = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

// A tab acts only with the login whose name it shows, whatever another tab has stored since.
let login = localStorage.getItem(STORED);
const overdue = new Set();

/** With `field`, one value was refused, and `problem` says why in words that follow its label. */
export class ApiError extends Error {
  constructor({ error, code, field, problem }, status, changes) {
    // No reply, or one that a proxy or an overloaded server gives, tells nothing of the outcome.
    const passing = status === 0 || status === 408 || (status >= 500 && status !== 501);
    const uncertain = passing && changes;
    super(uncertain ? `${error} It may have been done all the same: check first.` : error);
    Object.assign(this, { status, code, field, problem, passing, uncertain, reason: error });
  }
}

export const hasLogin = () => login !== null;

export async function signIn(credentials) {
  const { authorization } = await call("POST", "login", credentials);
  localStorage.setItem(STORED, (login = authorization));
}

export async function signOut() {
  await call("DELETE", "login").finally(() => forget(login));
}

function forget(ended) {
  if (localStorage.getItem(STORED) === ended) localStorage.removeItem(STORED);
  login = localStorage.getItem(STORED);
}

addEventListener("storage", () => {
  if (localStorage.getItem(STORED) === login) return;
  login = localStorage.getItem(STORED);
  announce("login", login === null ? "You have signed out in another tab." : undefined);
});

export const get = (path, fields, signal) => call("GET", path, fields, signal);
export const post = (path, fields, signal) => call("POST", path, fields, signal);

/** A POST that only reads, so that nothing is in doubt when its reply is lost. */
export async function read(path, fields, signal) {
  return parse(await exchange("POST", path, fields, { signal, changes: false }));
}

export async function call(method, path, fields, signal) {
  const changes = method !== "GET" && !CHANGES_NOTHING.includes(path);
  return parse(await exchange(method, path, fields, { signal, changes }));
}

/** The reply to a POST, as a Blob. */
export const download = (path, fields, signal) =>
  exchange("POST", path, fields, { signal, changes: false, form: "blob" });

async function exchange(method, path, fields = {}, { signal, changes, form = "text" }) {
  const [url, used, patience] = [new URL(`../${path}`, document.baseURI), login, waitPatiently()];
  const options = {
    method,
    signal: signal ? AbortSignal.any([signal, patience.signal]) : patience.signal,
    credentials: "omit",
    headers: used === null ? {} : { Authorization: used },
  };
  if (method === "GET" || method === "DELETE") {
    for (const [name, value] of Object.entries(fields)) {
      if (value) url.searchParams.set(name, value);
    }
  } else {
    options.headers["Content-Type"] = "application/json";
    options.body = stringify(fields);
  }
  let status, refusal;
  try {
    const response = await fetch(url, options);
    if (response.ok) return await new Response(response.body.pipeThrough(patience.meter))[form]();
    [status, refusal] = [response.status, await response.json().catch(() => null)];
  } catch {
    signal?.throwIfAborted();
    throw new ApiError({ error: "The server does not answer." }, 0, changes);
  } finally {
    patience.end();
  }
  if (!refusal?.error) refusal = { error: `The server answered with ${status}.` };
  if (status === 401 && used === login && !(method === "POST" && path === "login")) {
    forget(used);
    announce("login", refusal.error);
  }
  throw new ApiError(refusal, status, changes);
}

/** Times the server's silence. A long reply is no silence while it passes through `meter`. */
function waitPatiently() {
  const giveUp = new AbortController();
  let timers = [];
  function end() {
    timers.forEach(clearTimeout);
    if (overdue.delete(giveUp)) announce("slow", overdue.size > 0);
  }
  function begin() {
    end();
    timers = [
      setTimeout(() => overdue.add(giveUp) && announce("slow", true), SLOW_MS),
      setTimeout(() => giveUp.abort(), SILENT_MS),
    ];
  }
  const transform = (chunk, stream) => (begin(), stream.enqueue(chunk));
  begin();
  return { signal: giveUp.signal, meter: new TransformStream({ transform }), end };
}

/** The replies of a search, count, purge or redrive, until it ends or `limit` have matched. */
export async function* legs(operation, fields, { limit, signal, stopped } = {}) {
  let cursor = fields.cursor;
  do {
    const reply = await post(operation, { limit, ...fields, cursor }, signal);
    yield reply;
    cursor = reply.cursor;
    if (limit) limit -= reply.matched;
  } while (cursor !== null && limit !== 0 && !stopped?.());
}

/** The failures of a walk's filter so far, with those of one more leg. */
export function failures(before, leg) {
  return { failed: (before.failed ?? 0) + leg.failed, failure: before.failure ?? leg.failure };
}

// Sequence numbers and properties may have 64 bits, which a Number would round.

export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Math.abs(typeof value === "number" && value) > Number.MAX_SAFE_INTEGER &&
    /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

export function stringify(value) {
  return JSON.stringify(value, (_, item) =>
    typeof item === "bigint" ? JSON.rawJSON(String(item)) : item,
  );
}
