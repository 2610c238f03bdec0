// Where the user is, what a page remembers of that, and keeping it up to date.

import { parse, stringify } from "./api.js";
import { put } from "./dom.js";

const REFRESH_MS = 2000;
const troubles = new Map();

/** An empty text is kept, since it is a session's id or a reason like any other. */
export function href(page, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value || value === "");
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export const entityHref = (path, tab, more) => href("entity", { path, tab, ...more });

export function place() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { page, fields: Object.fromEntries(new URLSearchParams(query)) };
}

/** Puts choices into the address, so that a reload, Back and a link all find them. */
export function remember(changes) {
  const { page, fields } = place();
  history.replaceState(null, "", href(page, { ...fields, ...changes }));
}

/** What is typed but not saved. It lasts as long as the browser's tab, or until signing out. */
export function draft(name) {
  return {
    read: () => parse(sessionStorage.getItem(name)),
    write: (value) => sessionStorage.setItem(name, stringify(value)),
    drop: () => sessionStorage.removeItem(name),
  };
}

/** Says above the page why it may be out of date, until `cause` has no text any more. */
export function trouble(cause, text) {
  if (text) troubles.set(cause, text);
  else troubles.delete(cause);
  const [banner, first = ""] = [document.querySelector("#trouble"), ...troubles.values()];
  if (banner && banner.textContent !== first) put(banner, first || null);
}

export const pause = () => new Promise((resolve) => setTimeout(resolve, REFRESH_MS));

/** Calls `refresh` now and again until the page is left. A failure shows until it has passed. */
export async function live(signal, refresh) {
  signal.addEventListener("abort", () => trouble(refresh));
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) {
      const error = await refresh().then(
        () => null,
        (failure) => failure,
      );
      const text =
        error && `${error.reason ?? error.message} This page is out of date. Trying again.`;
      if (!signal.aborted) trouble(refresh, text);
    }
    await pause();
  }
}
