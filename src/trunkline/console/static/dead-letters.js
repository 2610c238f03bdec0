// Dead letters, grouped by the reason for which they died.

import { legs } from "./api.js";
import { breakable, h, patch } from "./dom.js";
import { counted, number, visible } from "./format.js";
import { messageBrowser } from "./messages.js";

const REASONS_SHOWN = 11;
const REASONS_COUNTED = 10_000; // some programs put an id into every reason

export function deadLettersTab(page) {
  const groups = h(".reasons", { role: "group", "aria-label": "Reasons" });
  const note = h("p.muted");
  const browser = messageBrowser(page, { dead: true, renewed: count });
  let [reasons, total, chosen] = [new Map(), 0, page.fields.reason];
  let counting = new AbortController();

  async function count() {
    counting.abort();
    const signal = AbortSignal.any([(counting = new AbortController()).signal, page.signal]);
    const request = {
      entity: page.entity.path,
      states: ["dead-lettered"],
      by_reason: true,
      count_only: true,
    };
    const counts = new Map();
    let seen = 0;
    try {
      for await (const leg of legs("count", request, { signal })) {
        for (const [reason, n] of Object.entries(leg.reasons)) {
          if (counts.has(reason) || counts.size < REASONS_COUNTED)
            counts.set(reason, (counts.get(reason) ?? 0) + n);
        }
        [reasons, total, seen] = [counts, leg.total, seen + leg.examined];
        draw(leg.cursor && `Grouped ${number(seen)} of ${number(total)} so far…`);
      }
      if (chosen !== undefined && !reasons.has(chosen)) choose(undefined);
    } catch (error) {
      if (!signal.aborted) draw(error.message);
    }
  }

  function choose(reason) {
    chosen = reason;
    browser.narrow(reason);
    draw();
  }

  function tile(reason, n) {
    const label = reason === undefined ? "All reasons" : visible(reason) || "No reason given";
    const attributes = {
      "aria-pressed": String(reason === chosen),
      "data-key": reason === undefined ? "all" : `reason ${reason}`,
      onclick: () => choose(reason),
    };
    return h(
      "button.reason",
      attributes,
      h("span", breakable(label)),
      h("strong", number(n)),
      h("progress", { value: n, max: total, "aria-hidden": true }),
    );
  }

  function draw(remark) {
    const most = [...reasons].sort((a, b) => b[1] - a[1]).slice(0, REASONS_SHOWN);
    const rarer = reasons.size - most.length;
    patch(groups, total > 0 && [tile(undefined, total), most.map((each) => tile(...each))]);
    patch(
      note,
      remark ||
        (rarer > 0 &&
          `And ${counted(rarer, "rarer reason")}. Find one with a filter on DeadLetterReason.`),
    );
  }

  count();
  return [groups, note, browser.element];
}
