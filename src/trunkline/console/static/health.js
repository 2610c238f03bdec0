// Stores, nodes, databases and federation tasks.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { age, counted, number, shown } from "./format.js";
import { badge, card, heading, live, stat, table } from "./widgets.js";

const TONES = {
  "this node": "good",
  reachable: "good",
  running: "good",
  unreachable: "bad",
  retrying: "bad",
  silent: "bad",
  stopped: "bad",
  "no runner": "bad",
  leaving: "warn",
  starting: "warn",
};

const COMMITS = {
  protected: ["protected", "good", "A synchronous standby has each one."],
  unprotected: ["not protected", "warn", "There is no synchronous standby."],
  waiting: ["waiting", "bad", "The synchronous standby does not answer."],
};

export const toneOf = (state) => (Object.hasOwn(TONES, state) ? TONES[state] : "");
const stateBadge = ({ state }) => badge(shown(state), toneOf(state));
const upOrDown = (isUp) => (isUp ? badge("up", "good") : badge("down", "bad"));
const problem = (text) => text && h("p.problem", shown(text));

export function healthPage({ signal }) {
  const [stats, lists] = [h(".stats"), h(".stack")];
  live(signal, async () => {
    const seen = await get("health", {}, signal);
    patch(stats, tiles(seen));
    patch(lists, stores(seen), nodes(seen), databases(seen), tasks(seen));
  });
  return [heading("Health"), stats, lists];
}

function tiles({ stores, nodes, tasks, connections }) {
  const share = (label, all, isWell, note) => {
    const well = all.filter(isWell).length;
    return stat(label, `${well} of ${all.length}`, note, well < all.length ? "bad" : "");
  };
  const isWell = (each) => toneOf(each.state) !== "bad";
  return [
    share("Stores", stores, (store) => store.available, "are up"),
    nodes.length
      ? share("Nodes", nodes, isWell, "can be reached")
      : stat("Nodes", "1", "a single server"),
    tasks.length
      ? share("Federation tasks", tasks, isWell, "are well")
      : stat("Federation tasks", "0", "no runner reports here"),
    stat("Connections", number(connections), "of AMQP clients"),
  ];
}

function stores({ stores, nodes }) {
  const owner = (store) => nodes.find((node) => node.id === store.owner)?.address ?? "no node";
  const tile = (store) =>
    h(
      ".store",
      h(".bar", h("strong", `Store ${store.store}`), upOrDown(store.available)),
      h("small", counted(store.partitions, "partition"), store.database && ` · on ${owner(store)}`),
      problem(store.error),
    );
  return card("Stores", h(".stores", stores.map(tile)));
}

function nodes({ nodes }) {
  const columns = [
    ["Address", (node) => node.address],
    ["State", stateBadge],
    ["Stores", (node) => node.stores.join(", ") || "none"],
    ["Catalogue version", (node) => node.catalogue_version, "number.wide"],
  ];
  return nodes.length > 0 && card("Nodes", table(columns, nodes));
}

function commits(database) {
  if (!Object.hasOwn(COMMITS, database.commits)) return badge("unknown");
  const [word, tone, meaning] = COMMITS[database.commits];
  return [badge(word, tone), h("p.muted", meaning)];
}

function databases({ databases }) {
  const columns = [
    [
      "Database",
      (each) => [
        h(".named", each.name, each.has_catalogue && badge("catalogue")),
        problem(each.error),
        each.went_back > 0 && problem("It went back in time, and has lost confirmed commits."),
      ],
    ],
    ["State", (each) => upOrDown(!each.error)],
    ["Commits", commits],
    ["Stores", (each) => each.stores.join(", "), "wide"],
  ];
  return databases.length > 0 && card("Databases", table(columns, databases));
}

function tasks({ tasks }) {
  const route = (task) =>
    shown([task.sources, task.targets].map((side) => side.join(", ") || "?").join(" → "));
  const inStep = (task) => (task.in_step ? badge("in step", "good") : badge("behind", "warn"));
  const stranded = ({ backlog, lag_s }) =>
    backlog === null ? "unknown" : `${counted(backlog, "message")}, ${age((lag_s ?? 0) * 1000)}`;
  const columns = [
    [
      "Task",
      (task) => [
        h("strong", shown(task.name)),
        h("p.muted", route(task)),
        h("p.phone", `A failure now would strand: ${stranded(task)}`),
        task.state === "retrying" && problem(task.last_error),
        task.remarks.map((remark) => h("p.muted", shown(remark))),
      ],
      "name",
    ],
    ["State", (task) => h(".named", stateBadge(task), inStep(task))],
    ["A failure now would strand", stranded, "number.wide"],
    ["Moved", (task) => number(task.moved ?? 0), "number.wide"],
    ["Runner", (task) => shown(task.runner ?? "none"), "wide"],
  ];
  return tasks.length > 0 && card("Federation tasks", table(columns, tasks));
}
