// The two fields that choose a span of time.

import { h } from "./dom.js";
import { input } from "./widgets.js";

/** `read()` gives the API's `since_ms` and `until_ms`. The fields are in the browser's zone. */
export function periodFields({ since_ms: sinceMs, until_ms: untilMs }, onchange) {
  const [since, until] = [sinceMs, untilMs].map((given) =>
    input(local(Number(given)), { type: "datetime-local", step: 1, onchange }),
  );
  const ms = ({ value }) => (value ? Math.max(new Date(value).getTime(), 0) : undefined);
  return {
    element: h(".period", h("label", "Since", since), h("label", "Until", until)),
    read: () => ({ since_ms: ms(since), until_ms: ms(until) }),
    // A half-typed time reads as none, which would choose more than was meant.
    isWhole: () => since.reportValidity() && until.reportValidity(),
  };
}

function local(ms) {
  const shifted = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? "" : shifted.toISOString().slice(0, 19);
}
