// A drawing of where messages flow, from left to right.

import { get } from "./api.js";
import { h, icon, patch, svg } from "./dom.js";
import { age, compact, number, shown } from "./format.js";
import { toneOf } from "./health.js";
import { layOut } from "./map-layout.js";
import { deadCount } from "./overview.js";
import { empty, entityHref, heading, href, input, live, remember } from "./widgets.js";

const [GAP_ACROSS, GAP_DOWN, MARGIN] = [56, 18, 20];
const [TEXT_LEFT, TEXT_RIGHT, LINE] = [38, 14, 16]; // within a box
const [TEXT_WIDTH_MIN, TEXT_WIDTH_MAX] = [132, 230];
const ruler = document.createElement("canvas").getContext("2d");
const EDGES = {
  subscription: "Subscription",
  forward: "Forwarding",
  "dead-letter": "Dead letters",
  task: "Federation",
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
    remember({ query: query.value || undefined });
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
  // All boxes have the size that the longest name needs, since names often differ only far in.
  ruler.font = `580 13px ${getComputedStyle(document.body).fontFamily}`;
  const names = nodes.map((node) => wrapped(shown(node.label)));
  const textWidth = Math.max(TEXT_WIDTH_MIN, ...names.flat().map(widthOf));
  const width = TEXT_LEFT + Math.ceil(textWidth) + TEXT_RIGHT;
  const height = 38 + LINE * Math.max(...names.map((lines) => lines.length));
  const at = (id) => [
    MARGIN + cells.get(id).column * (width + GAP_ACROSS),
    MARGIN + cells.get(id).row * (height + GAP_DOWN),
  ];
  const corners = nodes.map((node) => at(node.id));
  const size = {
    width: Math.max(...corners.map(([x]) => x)) + width + 2 * MARGIN,
    height: Math.max(...corners.map(([, y]) => y)) + height + MARGIN,
  };
  return svg(
    "svg",
    size,
    edges.map((edge) => arrow(edge.kind, at(edge.from), at(edge.to), width, height)),
    nodes.map((node, index) => box(node, names[index], corners[index], width, height)),
  );
}

const widthOf = (text) => ruler.measureText(text).width;

/** Breaks after a separator where it can, and anywhere in a word that is too long by itself. */
function wrapped(name) {
  const words = name.split(/(?<=[-./_ ])/);
  const lines = [""];
  for (const piece of words.flatMap((it) => (widthOf(it) > TEXT_WIDTH_MAX ? [...it] : [it]))) {
    if (widthOf(lines.at(-1) + piece) > TEXT_WIDTH_MAX) lines.push(piece);
    else lines[lines.length - 1] += piece;
  }
  return lines;
}

function arrow(kind, [x0, y0], [x1, y1], width, height) {
  let line, head;
  if (x1 > x0) {
    const [left, right, from, to] = [x0 + width, x1 - 2, y0 + height / 2, y1 + height / 2];
    const bend = GAP_ACROSS / 2;
    // One that skips a column runs in the gap between two rows.
    const gap = y1 + (y0 > y1 ? height + GAP_DOWN / 2 : -GAP_DOWN / 2);
    const turn = (x, ya, yb) => `C${x + bend} ${ya} ${x + bend} ${yb} ${x + 2 * bend - 8} ${yb}`;
    const detour =
      x1 - x0 > width + GAP_ACROSS
        ? `${turn(left, from, gap)}H${x1 - 2 * bend}${turn(x1 - 2 * bend, gap, to)}`
        : turn(left, from, to);
    [line, head] = [`M${left} ${from}${detour}`, `M${right} ${to}l-7 -4v8z`];
  } else {
    // Back against the flow: round below both boxes.
    const [from, to, below] = [x0 + width * 0.4, x1 + width * 0.6, Math.max(y0, y1) + height + 14];
    [line, head] = [
      `M${from} ${y0 + height}V${below}H${to}V${y1 + height + 6}`,
      `M${to} ${y1 + height + 1}l-4 7h8z`,
    ];
  }
  return svg(`g.edge.${kind}`, svg("path", { d: line }), svg("path.head", { d: head }));
}

function box(node, lines, [x, y], width, height) {
  const target = node.levels ? entityHref(node.id) : node.task && href("health");
  const top = (height - LINE * lines.length) / 2 + 4;
  return svg(
    `${target ? "a" : "g"}.node.${node.kind}`,
    { href: target, "data-key": node.id, transform: `translate(${x} ${y})` },
    svg("title", node.levels ? node.id : shown(node.label)),
    svg("rect", { width, height, rx: node.task ? 27 : 10 }),
    icon(node.kind, { x: 12, y: height / 2 - 9, width: 18, height: 18 }),
    lines.map((line, index) => svg("text.name", { x: TEXT_LEFT, y: top + LINE * index }, line)),
    svg("text.note", { x: TEXT_LEFT, y: top + LINE * lines.length + 1 }, note(node)),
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
