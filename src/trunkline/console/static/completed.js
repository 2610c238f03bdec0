// What an entity has kept of its completed messages.

import { h, patch } from "./dom.js";
import { bytes, counted, duration, time } from "./format.js";
import { messageBrowser } from "./messages.js";

export function completedTab(page) {
  const [kept, lost] = [h("p.muted"), h("")];
  page.watch(({ levels, keep_completed_ms: keepMs }) => {
    const size = `${counted(levels.completed, "message")}, ${bytes(levels.completed_bytes)}`;
    patch(
      kept,
      keepMs ? `Kept for ${duration(keepMs)} from completion: ${size}.` : "None are kept.",
    );
    patch(
      lost,
      levels.completed_lost_ms > 0 &&
        h(
          "p.notice.warn",
          `For want of room, not all completed up to ${time(levels.completed_lost_ms)} is kept.`,
        ),
    );
  });
  return [kept, lost, messageBrowser(page, { completed: true }).element];
}
