// Rate, depth and age over time, from the history that the server keeps.

import { h, patch, svg } from "./dom.js";
import { age, clock, compact, rate } from "./format.js";
import { draft } from "./place.js";

const WIDTH = 600;
const HEIGHT = 150;
const STEP_MS = 10_000; // of a rate's line. Shorter ones would turn a steady trickle into a comb
const HELD_MS = 5000; // how far a line goes on past the last reading
const SPANS_MS = { "5 min": 300_000, "15 min": 900_000, "1 hour": 3_600_000 };
const ROUND_AGES_MS = [10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400].map(
  (s) => s * 1000,
);

/** The charts that suit a kind of entity, and `update(history, nowMs)`. */
export function charts(kind) {
  const rates = [
    ["In", "first", perSecond("incoming"), "rate_in"],
    ["Out", "second", perSecond("outgoing"), "rate_out"],
  ];
  const depths = [
    ["Active", "first", level("active")],
    ["Dead letters", "bad", level("dead_letter")],
  ];
  const all = [
    chart(
      ["Rate", h("small", "30 s average")],
      kind === "topic" ? rates.slice(0, 1) : rates,
      rate,
      roundNumber,
    ),
    kind !== "topic" && chart("Depth", depths, (n) => compact(Math.round(n)), roundNumber),
    kind !== "topic" && chart("Oldest message", [["Age", "warn", oldest]], age, roundAge),
  ].filter(Boolean);
  const spans = h(".segments", { role: "group", "aria-label": "Time shown" });
  const chosen = draft("span of the charts");
  let [spanMs, firstMs, nowMs] = [chosen.read() ?? SPANS_MS["5 min"], 0, 0];

  function draw() {
    const choose = (ms) => (chosen.write((spanMs = ms)), draw());
    const choice = ([label, ms]) =>
      h("button", { "aria-pressed": String(ms === spanMs), onclick: () => choose(ms) }, label);
    patch(spans, Object.entries(SPANS_MS).map(choice));
    // A young history fills the width, rather than crowd at its end.
    const fromMs = Math.max(nowMs - spanMs, Math.min(firstMs, nowMs - 60_000));
    for (const each of all) each.draw(fromMs, nowMs);
  }

  function update(history, now) {
    const rows = history.rows.map((row) =>
      Object.fromEntries(history.columns.map((n, i) => [n, row[i]])),
    );
    for (const each of all) each.take(rows, history, now);
    [firstMs, nowMs] = [rows[0]?.time_ms ?? now, now];
    draw();
  }

  const grid = h(
    ".charts",
    all.map((each) => each.element),
  );
  return { element: h("section", h(".bar", h("h2", "Traffic"), spans), grid), update };
}

// Each gives the points [time, value] of one line.

const level = (name) => (rows) => rows.map((row) => [row.time_ms, row[name]]);
const oldest = (rows) =>
  rows.map((row) => [row.time_ms, row.oldest_ms && Math.max(row.time_ms - row.oldest_ms, 0)]);
const perSecond = (name) => (rows, nowMs) => {
  if (rows.length < 2) return [];
  let sum = 0; // a counter falls when its broker starts again
  const counts = rows.map((row, index) => {
    if (index) sum += Math.max(row[name] - rows[index - 1][name], 0);
    return [row.time_ms, sum];
  });
  const [firstMs, lastMs] = [Math.max(counts[0][0], nowMs - SPANS_MS["1 hour"]), counts.at(-1)[0]];
  const points = [];
  for (let start = firstMs - (firstMs % STEP_MS); start < lastMs; start += STEP_MS) {
    const end = Math.min(start + STEP_MS, lastMs);
    const since = Math.max(end - STEP_MS, firstMs);
    const spanMs = Math.max(end - since, STEP_MS / 2);
    const value = ((valueAt(counts, end) - valueAt(counts, since)) * 1000) / spanMs;
    points.push([Math.max(start, firstMs), value], [end, value]);
  }
  return points;
};

function roundNumber(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [2, 4, 6, 10].find((step) => step * power >= most) * power;
}

const roundAge = (most) =>
  ROUND_AGES_MS.find((ms) => ms >= most) ?? roundNumber(most / 86_400_000) * 86_400_000;

function valueAt(points, timeMs) {
  const next = points.findIndex(([time]) => time >= timeMs);
  if (next <= 0) return points.at(next)?.[1] ?? 0;
  const [[t0, v0], [t1, v1]] = points.slice(next - 1, next + 1);
  return v0 + ((v1 - v0) * (timeMs - t0)) / (t1 - t0);
}

/** A line is [label, tone, its points, and the history's field for its present value, if any]. */
function chart(title, lines, format, roundUp) {
  const element = h("figure.card.chart");
  let pointer = null; // how far across the plot it is
  let [taken, last] = [[], null];

  function take(rows, history, nowMs) {
    taken = lines.map(([label, tone, pointsOf, present]) => {
      const all = pointsOf(rows, nowMs);
      return { label, tone, all, present: history[present] ?? all.at(-1)?.[1] ?? 0 };
    });
  }

  function draw(fromMs, nowMs) {
    last = [fromMs, nowMs];
    const atMs = fromMs + (pointer ?? 1) * (nowMs - fromMs);
    const series = taken.map(({ all, ...line }) => {
      const within = all.filter(([time]) => time >= fromMs);
      const isCut = within.length > 0 && within.length < all.length;
      return { ...line, points: isCut ? [[fromMs, valueAt(all, fromMs)], ...within] : within };
    });
    const top = roundUp(Math.max(0, ...series.flatMap((each) => each.points.map((p) => p[1]))));
    const x = (time) => (((time - fromMs) / (nowMs - fromMs)) * WIDTH).toFixed(1);
    const y = (value) => (HEIGHT - (value / top) * HEIGHT).toFixed(1);
    const shapes = series.map(({ tone, points }) => {
      if (!points.length) return null;
      const endMs = Math.min(points.at(-1)[0] + HELD_MS, nowMs);
      const line = [...points, [endMs, points.at(-1)[1]]]
        .map(([t, v]) => `${x(t)},${y(v)}`)
        .join(" ");
      const area = `${x(points[0][0])},${HEIGHT} ${line} ${x(endMs)},${HEIGHT}`;
      return svg(`g.${tone}`, svg("polygon", { points: area }), svg("polyline", { points: line }));
    });
    const legend = series.map(({ label, tone, points, present }) => {
      const value = pointer === null ? present : valueAt(points, atMs);
      return h("span", h(`i.${tone}`), label, h("b", format(value)));
    });
    patch(
      element,
      h("figcaption", h("h3", title), h(".legend", legend)),
      h(
        ".plot",
        h(
          ".scale",
          [top, top / 2, 0].map((value) => h("span", format(value))),
        ),
        svg(
          "svg",
          { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true },
          svg("path.grid", { d: [0, 0.5, 1].map((n) => `M0 ${n * HEIGHT}H${WIDTH}`).join("") }),
          shapes,
          pointer !== null && svg("path.pointer", { d: `M${pointer * WIDTH} 0V${HEIGHT}` }),
        ),
        h(".times", h("span", clock(fromMs)), h("span", pointer === null ? "now" : clock(atMs))),
      ),
    );
  }

  element.onpointermove = element.onpointerleave = (event) => {
    const box = element.querySelector("svg")?.getBoundingClientRect();
    if (!box) return;
    const across = (event.clientX - box.left) / box.width;
    pointer = event.type === "pointermove" && across >= 0 && across <= 1 ? across : null;
    draw(...last);
  };
  return { element, take, draw };
}
