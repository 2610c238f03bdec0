// A drawing of where messages flow, from left to right.

import { get } from "./api.js";
import { h, icon, patch, svg } from "./dom.js";
import { age, compact, number, shown } from "./format.js";
import { toneOf } from "./health.js";
import { layOut } from "./map-layout.js";
import { deadCount } from "./overview.js";
import { empty, entityHref, heading, href, input, live } from "./widgets.js";

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [184, 54, 240, 72, 20];
const LABEL_MAX = 19;
const EDGES = {
  subscription: "Subscription",
  forward: "Forwarding",
  "dead-letter": "Dead letters",
  task: "Federation",
  feed: "Completion feed",
};

export function mapPage({ fields, signal }) {
  const query = input(fields.query, {
    type: "search",
    placeholder: "Show what is connected to…",
    "aria-label": "Part of a name",
  });
  const drawing = h("section.card");
  let latest;

  async function refresh() {
    const asked = (latest = get("map", { query: query.value.trim() }, signal));
    const map = await asked;
    if (asked !== latest) return;
    const none = empty(
      "Nothing to draw",
      "Topics with subscriptions, forwarding and federation tasks show here.",
    );
    const legend = Object.entries(EDGES).filter(([kind]) =>
      map.edges.some((edge) => edge.kind === kind),
    );
    const footer = h(
      "footer",
      h(
        ".legend",
        legend.map(([kind, label]) => h("span", h(`i.line.${kind}`), label)),
      ),
      map.is_cut &&
        h(
          "span.muted",
          `${map.nodes.length} of ${number(map.total)} are drawn. Type a name to see others.`,
        ),
    );
    patch(drawing, map.nodes.length ? [h(".scroll.map", draw(map)), footer] : none);
  }

  query.oninput = () => {
    history.replaceState(null, "", href("map", { query: query.value }));
    refresh().catch(() => {}); // the next live refresh reports it
  };
  live(signal, refresh);
  return [heading("Map"), h(".toolbar", query), drawing];
}

function draw({ nodes, edges }) {
  const cells = layOut(
    nodes.map((node) => node.id),
    edges,
  );
  const at = (id) => [MARGIN + cells.get(id).column * COLUMN, MARGIN + cells.get(id).row * ROW];
  const corners = nodes.map((node) => at(node.id));
  const size = {
    width: Math.max(...corners.map(([x]) => x)) + WIDTH + 2 * MARGIN,
    height: Math.max(...corners.map(([, y]) => y)) + HEIGHT + MARGIN,
  };
  const lines = edges.map((edge) => arrow(edge.kind, at(edge.from), at(edge.to)));
  return svg(
    "svg",
    size,
    lines,
    nodes.map((node) => box(node, at(node.id))),
  );
}

function arrow(kind, [x0, y0], [x1, y1]) {
  let line, head;
  if (x1 > x0) {
    const [left, right, from, to] = [x0 + WIDTH, x1 - 2, y0 + HEIGHT / 2, y1 + HEIGHT / 2];
    const bend = (COLUMN - WIDTH) / 2;
    // One that skips a column runs in the gap between two rows.
    const gap = y1 + (y0 > y1 ? HEIGHT + (ROW - HEIGHT) / 2 : (HEIGHT - ROW) / 2);
    const turn = (x, ya, yb) => `C${x + bend} ${ya} ${x + bend} ${yb} ${x + 2 * bend - 8} ${yb}`;
    const detour =
      x1 - x0 > COLUMN
        ? `${turn(left, from, gap)}H${x1 - 2 * bend}${turn(x1 - 2 * bend, gap, to)}`
        : turn(left, from, to);
    [line, head] = [`M${left} ${from}${detour}`, `M${right} ${to}l-7 -4v8z`];
  } else {
    // Back against the flow: round below both boxes.
    const [from, to, below] = [x0 + WIDTH * 0.4, x1 + WIDTH * 0.6, Math.max(y0, y1) + HEIGHT + 14];
    [line, head] = [
      `M${from} ${y0 + HEIGHT}V${below}H${to}V${y1 + HEIGHT + 6}`,
      `M${to} ${y1 + HEIGHT + 1}l-4 7h8z`,
    ];
  }
  return svg(`g.edge.${kind}`, svg("path", { d: line }), svg("path.head", { d: head }));
}

function box(node, [x, y]) {
  const label = shown(node.label);
  const clipped =
    label.length > LABEL_MAX ? `${label.slice(0, 8)}…${label.slice(9 - LABEL_MAX)}` : label;
  const target = node.levels ? entityHref(node.id) : node.task && href("health");
  return svg(
    `${target ? "a" : "g"}.node.${node.kind}`,
    { href: target, transform: `translate(${x} ${y})` },
    svg("title", node.levels ? node.id : label),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: node.task ? HEIGHT / 2 : 10 }),
    icon(node.kind, { x: 12, y: 18, width: 18, height: 18 }),
    svg("text.name", { x: 38, y: 23 }, clipped),
    svg("text.note", { x: 38, y: 40 }, note(node)),
  );
}

function note({ kind, levels, task }) {
  if (task)
    return [
      svg(`tspan.${toneOf(task.state)}`, shown(task.state)),
      ` · lag ${age(task.lag_s * 1000)}`,
    ];
  if (kind === "missing") return svg("tspan.bad", "does not exist");
  if (!levels || kind === "topic") return kind === "topic" ? "topic" : "elsewhere";
  const dead = deadCount(levels);
  return [
    `${compact(levels.active)} active`,
    dead > 0 && [" · ", svg("tspan.bad", `${compact(dead)} dead`)],
  ];
}
