// Forms and dialogs. A refusal finds its control by `name`, which is the API's name for the value.

import { button, toastFailure } from "./controls.js";
import { h, put } from "./dom.js";
import { parseDuration } from "./format.js";

const WAITING_AFTER_MS = 2000;
const problems = new WeakMap(); // by control, the element that shows its problem
let lastId = 0;

/** A value that the page itself refuses. `problem` follows the control's label. */
export class FieldError extends Error {
  constructor(control, problem) {
    super(`${control.labels[0]?.textContent ?? control.getAttribute("aria-label")}: ${problem}`);
    this.control = control;
  }
}

export function field(label, control, hint) {
  control.id = `field-${++lastId}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    control.type === "checkbox" ? ".field.check" : ".field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** In milliseconds, or null if the control is empty. */
export function durationIn(control) {
  const ms = parseDuration(control.value);
  if (Number.isNaN(ms)) throw new FieldError(control, "write a duration such as 30s or 1h30m.");
  return ms;
}

/** Shows an error at its control in `scope`, until that is edited. Gives the control, if any. */
export function markField(scope, error) {
  const control = error.control ?? controlNamed(scope, error.field);
  if (!control) return null;
  const { message } = error.control ? error : new FieldError(control, error.problem);
  const shown = h("p.problem", { id: `problem-${++lastId}`, role: "alert" }, message);
  unmark(control);
  problems.set(control, shown);
  control.closest(".field, .property-row, .toolbar").append(shown);
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-errormessage", shown.id);
  control.addEventListener("input", () => unmark(control), { once: true });
  const folded = control.closest("details");
  if (folded) folded.open = true;
  return control;
}

export function unmarkFields(scope) {
  scope.querySelectorAll("[aria-invalid]").forEach(unmark);
}

function unmark(control) {
  problems.get(control)?.remove();
  control.removeAttribute("aria-invalid");
  control.removeAttribute("aria-errormessage");
}

/** "message.ttl_ms" finds the control of that name, or else the one named "ttl_ms". */
function controlNamed(scope, path = "") {
  const fitting = [...scope.querySelectorAll("[name]")].filter(
    (control) => `.${path}`.endsWith(`.${control.name}`) && !control.closest("[hidden]"),
  );
  return fitting.sort((a, b) => b.name.length - a.name.length)[0];
}

/** A form that shows why `submit` failed. Cancel rests meanwhile: a request cannot be recalled. */
export function form(content, buttons, submit) {
  const failure = h("p.failure", { role: "alert" });
  const actions = h(".actions.end", buttons);
  const element = h("form", { onsubmit, novalidate: true }, content, h("footer", failure, actions));

  function tell(text, tone) {
    failure.className = `failure ${tone}`;
    put(failure, text);
    if (text) failure.scrollIntoView({ block: "nearest" });
  }

  // While `submit` asks a question of its own, it waits for the user and not for the server.
  const isWaiting = () =>
    [...document.querySelectorAll("dialog")].every((it) => it.contains(element));

  function setBusy(isBusy) {
    element.toggleAttribute("data-busy", isBusy);
    for (const each of actions.querySelectorAll("[type=button]")) each.disabled = isBusy;
  }

  function show(error) {
    const control = markField(element, error);
    if (!element.isConnected) toastFailure(error);
    else if (!control) tell(error.message, error.uncertain ? "warn" : "bad");
    else {
      control.focus({ preventScroll: true });
      control.scrollIntoView({ block: "center" });
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (element.hasAttribute("data-busy")) return;
    setBusy(true);
    unmarkFields(element);
    tell(null, "");
    const waiting = "Waiting for the server. The request has left, and cannot be cancelled.";
    const timer = setTimeout(() => isWaiting() && tell(waiting, "warn"), WAITING_AFTER_MS);
    const error = await attempt().then(
      () => null,
      (thrown) => thrown,
    );
    clearTimeout(timer);
    tell(null, "");
    setBusy(false);
    if (error) show(error);
  }

  async function attempt() {
    for (const control of element.querySelectorAll("[required]:enabled")) {
      const isMissing = !control.value.trim() && !control.closest("[hidden]");
      if (isMissing) throw new FieldError(control, "needs a value.");
    }
    await submit();
  }

  return element;
}

export function modal(title, ...content) {
  const id = `dialog-${++lastId}`;
  const dialog = h("dialog", { "aria-labelledby": id }, h("h2", { id }, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether `submit` succeeded. Before a loss, Enter means Cancel. */
export function ask(title, content, verb, submit, { danger = false } = {}) {
  const cancel = button("Cancel", () => dialog.close());
  const accept = h(`button.${danger ? "danger" : "primary"}`, verb);
  const dialog = modal(
    title,
    form(content, [cancel, accept], async () => {
      dialog.setAttribute("closedby", "none");
      try {
        await submit();
      } finally {
        dialog.removeAttribute("closedby");
      }
      dialog.close("done");
    }),
  );
  dialog.addEventListener("cancel", (event) => cancel.disabled && event.preventDefault());
  if (danger) cancel.focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "done"));
  });
}
