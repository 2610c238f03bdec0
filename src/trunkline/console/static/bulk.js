// Acting on all that a search selects: it is counted, the user agrees, and only then it is done.

import { download, failures, legs } from "./api.js";
import { editFields } from "./compose.js";
import { h, put } from "./dom.js";
import { counted, failureText, number, time, visible } from "./format.js";
import { ask, button, checkbox, facts, field, modal, save, toast } from "./widgets.js";

const CSV_ROWS_MAX = 100_000;
const DOING = { purge: "Deleting", redrive: "Redriving", replay: "Replaying" };

export async function purge(selection) {
  const tally = await count(selection);
  if (!tally) return false;
  const title = `Delete ${counted(tally.matched, "message")}?`;
  const text = h(
    "p",
    "They are deleted for good. Only the messages that were just counted are taken.",
  );
  const agreed = await ask(title, [summary(selection), warning(tally), text], "Delete", () => {}, {
    danger: true,
  });
  return agreed && change("purge", "Deleted", selection, tally);
}

export async function redrive(selection) {
  const tally = await count(selection);
  if (!tally) return false;
  const edits = editFields({}, { many: true });
  const content = [
    summary(selection),
    warning(tally),
    h("p", "They go to the end of this entity alone, with a new delivery count."),
    h("details", h("summary", "Edit them all on the way"), edits.element),
  ];
  let edit;
  const title = `Redrive ${counted(tally.matched, "dead letter")}?`;
  const agreed = await ask(title, content, "Redrive", () => (edit = edits.read()));
  return agreed && change("redrive", "Redrove", { ...selection, edit }, tally);
}

export async function replay(selection) {
  const tally = await count({ ...selection, unreplayed_since_ms: 0 });
  if (!tally) return false;
  const passed = tally.left["already replayed"] ?? 0;
  if (!tally.matched) return replayAgain(selection);
  const again = checkbox(false);
  const content = [
    replayFacts(selection, tally),
    passed > 0 && field(`Also ${counted(passed, "message")} already replayed`, again),
  ];
  const title = `Replay ${counted(tally.matched, "message")}?`;
  if (!(await ask(title, content, "Replay", () => {}))) return false;
  if (again.checked) return replayAgain(selection);
  return change("replay", "Replayed", selection, tally, " For the rest, replay again.");
}

async function replayAgain(selection) {
  const request = { ...selection, again: true };
  const tally = await count(request);
  if (!tally) return false;
  const notice = h("p.notice.warn", "That takes in the messages that are already replayed.");
  const title = `Replay ${counted(tally.matched, "message")} again?`;
  const agreed = await ask(title, [replayFacts(selection, tally), notice], "Replay", () => {});
  const began = new Date(tally.now_ms).toISOString();
  const advice = ` For only the rest, use trunkline replay with --resume ${began}.`;
  return agreed && change("replay", "Replayed", request, tally, advice);
}

const replayFacts = (selection, tally) => [
  summary(selection),
  warning(tally),
  h("p", "They go to the end of this entity alone, and will be processed once more."),
];

export function exportCsv(selection) {
  let rows = 0;
  return exportAll(selection, { csv: true }, "csv", ({ csv, matched }, isFirst) => {
    if ((rows += matched) > CSV_ROWS_MAX) {
      throw new Error(`Over ${number(CSV_ROWS_MAX)} messages match. Export them as JSON lines.`);
    }
    return isFirst ? ["\ufeff", csv.heading, csv.rows] : [csv.rows]; // the mark tells Excel of UTF-8
  });
}

/** Exactly, as `trunkline send --import` reads them. A large message is fetched by itself. */
export function exportLines(selection) {
  const large = (one) =>
    download("export", { entity: selection.entity, ...one }).catch((error) => {
      if (error.code !== "MESSAGE_NOT_FOUND") throw error;
      return ""; // a receiver has just taken it
    });
  return exportAll(selection, { lines: true }, "jsonl", async ({ lines }) => {
    const parts = [];
    for (const line of lines) parts.push(typeof line === "string" ? line : await large(line));
    return parts;
  });
}

async function exportAll(selection, form, suffix, partsOf) {
  const blobs = []; // which the browser can keep on disk
  let failed = {};
  const request = { ...selection, ...form, limit: 1000 };
  const ended = await walk("Exporting", "search", request, async (leg) => {
    blobs.push(new Blob(await partsOf(leg, !blobs.length)));
    failed = failures(failed, leg);
  });
  if (ended) save(`${selection.entity}.${suffix}`, ...blobs);
  if (ended && failed.failed) toast(failureText(failed), "warn");
  return false;
}

function summary({
  entity,
  states,
  text,
  sql,
  reason,
  session,
  locked,
  completed_by: by,
  since_ms: since,
  until_ms: until,
}) {
  const when = (ms) => (ms === undefined ? null : time(ms));
  const quoted = (value) => (value === undefined ? null : h("code", visible(value) || "(none)"));
  const moment = states.includes("completed") ? "Completed" : "Enqueued";
  return facts([
    ["Entity", entity],
    ["State", states.join(", ")],
    ["Reason", quoted(reason)],
    ["Body has", quoted(text)],
    ["Filter", quoted(sql)],
    ["Session", quoted(session)],
    ["Completed by", quoted(by)],
    [`${moment} since`, when(since)],
    [`${moment} before`, when(until)],
    ["Only", locked && "locked messages"],
  ]);
}

/** Null if it was stopped, or found nothing. */
async function count(selection) {
  const tally = { matched: 0, left: {} };
  const ended = await walk("Counting", "count", selection, (leg) => {
    addLeg(tally, leg);
    Object.assign(tally, { start: leg.start, now_ms: leg.now_ms }, failures(tally, leg));
  });
  if (ended && (tally.matched > 0 || Object.keys(tally.left).length > 0)) return tally;
  if (ended) toast(failureText(tally) ?? "No message matches.", "warn");
  return null;
}

function addLeg(sum, { matched, left = {} }) {
  sum.matched += matched;
  for (const [cause, n] of Object.entries(left)) sum.left[cause] = (sum.left[cause] ?? 0) + n;
}

function warning(tally) {
  return tally.failed > 0 && h("p.failure", { role: "alert" }, failureText(tally));
}

/** Only the messages that the count found. */
async function change(operation, verb, request, tally, advice = "") {
  const done = { matched: 0, left: {} };
  const note = (leg) => addLeg(done, leg);
  const soFar = () => counted(done.matched, "message");
  try {
    const asked = { ...request, cursor: tally.start };
    const ended = await walk(DOING[operation], operation, asked, note, tally.matched);
    const spared = Object.entries(done.left).map(([cause, n]) => ` Left ${number(n)} ${cause}.`);
    const more = spared.join("") + (ended ? "" : advice);
    toast(`${verb} ${soFar()}.${more}`, more ? "warn" : "good");
  } catch (error) {
    const cause = error.reason ?? error.message;
    toast(`${cause} It stopped after at least ${soFar()}.${advice}`, "bad");
  }
  return true;
}

/** Shows the progress. Resolves to false if the user stopped it, which takes effect between legs. */
async function walk(title, operation, request, note, limit) {
  const [bar, told] = [h("progress", { "aria-label": title }), h("p.muted", "Starting…")];
  const dialog = modal(
    `${title}…`,
    bar,
    told,
    h(
      ".actions.end",
      button("Stop", () => dialog.close()),
    ),
  );
  dialog.classList.add("patient");
  let examined = 0;
  try {
    for await (const leg of legs(operation, request, { limit, stopped: () => !dialog.open })) {
      await note(leg);
      Object.assign(bar, { max: leg.total || 1, value: (examined += leg.examined) });
      put(told, `${number(examined)} of ${counted(leg.total, "message")}`);
    }
    return dialog.open;
  } finally {
    dialog.close();
  }
}
