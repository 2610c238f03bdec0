// Rate, depth and age over time, from the history that the server keeps.

import { h, patch, svg } from "./dom.js";
import { age, clock, compact, rate } from "./format.js";

const WIDTH = 600;
const HEIGHT = 150;
const SPANS_MS = { "5 min": 300_000, "15 min": 900_000, "1 hour": 3_600_000 };
const ROUND_AGES_MS = [10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400].map(
  (s) => s * 1000,
);

/** The charts that suit a kind of entity, and `update(history, nowMs)`. */
export function charts(kind) {
  const rates = [
    ["In", "first", perSecond("incoming")],
    ["Out", "second", perSecond("outgoing")],
  ];
  const depths = [
    ["Active", "first", level("active")],
    ["Dead letters", "bad", level("dead_letter")],
  ];
  const all = [
    chart("Rate", kind === "topic" ? rates.slice(0, 1) : rates, rate, roundNumber),
    kind !== "topic" && chart("Depth", depths, (n) => compact(Math.round(n)), roundNumber),
    kind !== "topic" && chart("Oldest message", [["Age", "warn", oldest]], age, roundAge),
  ].filter(Boolean);
  const spans = h(".segments", { role: "group", "aria-label": "Time shown" });
  let [spanMs, rows, nowMs] = [SPANS_MS["5 min"], [], 0];

  function draw() {
    const choice = ([label, ms]) =>
      h(
        "button",
        { "aria-pressed": String(ms === spanMs), onclick: () => draw((spanMs = ms)) },
        label,
      );
    patch(spans, Object.entries(SPANS_MS).map(choice));
    // A young history fills the width, rather than crowd at its end.
    const fromMs = Math.max(nowMs - spanMs, Math.min(rows[0]?.time_ms ?? nowMs, nowMs - 30_000));
    for (const each of all) each.draw(rows, fromMs, nowMs);
  }

  function update(history, now) {
    rows = history.rows.map((row) =>
      Object.fromEntries(history.columns.map((n, i) => [n, row[i]])),
    );
    nowMs = now;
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
const perSecond = (name) => (rows) =>
  rows.slice(1).flatMap((row, index) => {
    const before = rows[index];
    const value = (Math.max(row[name] - before[name], 0) * 1000) / (row.time_ms - before.time_ms);
    const end = [row.time_ms, value];
    return index ? [end] : [[before.time_ms, value], end];
  });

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

function chart(title, lines, format, roundUp) {
  const element = h("figure.card.chart");
  let pointer = null; // how far across the plot it is
  let last;

  function draw(rows, fromMs, nowMs) {
    last = [rows, fromMs, nowMs];
    const atMs = fromMs + (pointer ?? 1) * (nowMs - fromMs);
    const series = lines.map(([label, tone, pointsOf]) => {
      const all = pointsOf(rows);
      const start = all[0]?.[0] < fromMs ? [[fromMs, valueAt(all, fromMs)]] : [];
      return { label, tone, points: [...start, ...all.filter(([time]) => time >= fromMs)] };
    });
    const top = roundUp(Math.max(0, ...series.flatMap((each) => each.points.map((p) => p[1]))));
    const x = (time) => (((time - fromMs) / (nowMs - fromMs)) * WIDTH).toFixed(1);
    const y = (value) => (HEIGHT - (value / top) * HEIGHT).toFixed(1);
    const shapes = series.map(({ tone, points }) => {
      if (!points.length) return null;
      const line = [...points, [nowMs, points.at(-1)[1]]]
        .map(([t, v]) => `${x(t)},${y(v)}`)
        .join(" ");
      const area = `${x(points[0][0])},${HEIGHT} ${line} ${WIDTH},${HEIGHT}`;
      return svg(`g.${tone}`, svg("polygon", { points: area }), svg("polyline", { points: line }));
    });
    const legend = series.map(({ label, tone, points }) =>
      h("span", h(`i.${tone}`), label, h("b", format(valueAt(points, atMs)))),
    );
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
  return { element, draw };
}
