// Buttons, inputs and toasts.

import { h, icon } from "./dom.js";

const busy = new WeakSet();

export function toast(text, tone = "good") {
  const element = h(`.toast.${tone}`, text);
  document.querySelector("#toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 9000);
}

export function toastFailure(error) {
  if (error.name !== "AbortError") toast(error.message, error.uncertain ? "warn" : "bad");
}

/**
 * It rests until `action` has ended. With `repeats`, a double click counts as two.
 * It shows its `label`, or a shorter `text`, or if it is `quiet` only its `symbol`.
 */
export function button(label, action, options = {}) {
  const {
    look = "",
    symbol,
    quiet = false,
    repeats = false,
    text = quiet ? null : label,
  } = options;
  async function onclick(event) {
    const element = event.currentTarget;
    if (busy.has(element)) return;
    busy.add(element);
    try {
      await action(event);
    } catch (error) {
      toastFailure(error);
    } finally {
      busy.delete(element);
    }
  }
  const attributes = {
    type: "button",
    onclick,
    "data-key": label,
    "data-repeats": repeats,
    ...(text !== label && { "aria-label": label, title: label }),
  };
  return h(`button.${look}.${quiet ? "quiet" : ""}`, attributes, symbol && icon(symbol), text);
}

// The second half of a double click may land on any button, as of a dialog that the first opened.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest?.("button:not([data-repeats])")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

export function input(value, attributes = {}) {
  return h("input", {
    value: value ?? "",
    spellcheck: "false",
    autocomplete: "off",
    ...attributes,
  });
}

export function checkbox(checked, attributes = {}) {
  return h("input", { type: "checkbox", checked, ...attributes });
}

export function code(value, rows, attributes = {}) {
  return h("textarea.code", { value: value ?? "", rows, spellcheck: "false", ...attributes });
}

export function select(options, chosen, attributes = {}) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, Object.entries(options).map(option));
}
