// Numbers, times and users' text as people read them.

import { stringify } from "./api.js";

const UNITS_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const exact = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const number = (value) => exact.format(value);
export const compact = (value) => rough.format(value);
export const rate = (value) => `${compact(+value.toFixed(value < 0.1 ? 2 : 1))}/s`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const time = (when) => moment.format(new Date(when));
export const clock = (when) => new Date(when).toLocaleTimeString();

/** The time of day alone, if it is today. */
export function recent(when) {
  return new Date(when).toDateString() === new Date().toDateString() ? clock(when) : time(when);
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  const scaled = size / 1024 ** power;
  return `${+scaled.toFixed(scaled < 10 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

function parts(ms) {
  return Object.entries(UNITS_MS).flatMap(([unit, size]) => {
    const count = Math.floor(ms / size);
    ms -= count * size;
    return count ? [count + unit] : [];
  });
}

export const duration = (ms) => parts(ms).join("") || "0s";

/** To the second, and in two units at most. */
export const age = (ms) =>
  parts(Math.max(ms - (ms % 1000), 0))
    .slice(0, 2)
    .join(" ") || "0s";

/** Null if the text is empty, and NaN if it is no duration. */
export function parseDuration(text) {
  const span = /(\d+(?:\.\d+)?) *(ms|s|m|h|d) */gi;
  if (text.trim() === "") return null;
  if (text.trim().replace(span, "")) return NaN;
  const spans = [...text.matchAll(span)];
  return Math.round(spans.reduce((sum, [, n, unit]) => sum + n * UNITS_MS[unit.toLowerCase()], 0));
}

/** Spells out what is invisible, or could turn the text around it about. */
export function visible(text) {
  const hidden = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hidden, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export const asText = (value) => (typeof value === "string" ? value : stringify(value));
export const shown = (value) => visible(asText(value));

export function failureText({ failed, failure }) {
  return failed ? `The filter failed on ${counted(failed, "message")}. ${visible(failure)}` : null;
}
