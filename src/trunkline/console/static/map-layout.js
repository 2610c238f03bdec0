// Gives each node of the map a column and a row. What is connected forms a band of rows.

export function layOut(ids, edges) {
  const [targets, sources] = [new Map(), new Map()];
  for (const id of ids) [targets, sources].forEach((each) => each.set(id, []));
  for (const { from, to } of edges) {
    targets.get(from).push(to);
    sources.get(to).push(from);
  }
  const cells = new Map();
  let top = 0;
  for (const id of ids) {
    if (cells.has(id)) continue;
    const group = new Set([id]);
    for (const each of group)
      [...targets.get(each), ...sources.get(each)].forEach((next) => group.add(next));
    top = place(inFlowOrder([...group], targets, sources), sources, targets, cells, top) + 0.25;
  }
  return cells;
}

/** Sources before their targets, except where a cycle makes that impossible. */
function inFlowOrder(group, targets, sources) {
  const [seen, order] = [new Set(), []];
  const visit = (id) => {
    if (seen.has(id)) return;
    seen.add(id);
    targets.get(id).toReversed().forEach(visit);
    order.unshift(id);
  };
  [...group.filter((id) => !sources.get(id).length).reverse(), ...group].forEach(visit);
  return order;
}

/** Returns the first row below the group. */
function place(order, sources, targets, cells, top) {
  const free = []; // the first free row of each column
  for (const id of order) {
    const placed = sources
      .get(id)
      .filter((each) => cells.has(each))
      .map((each) => cells.get(each));
    const column = Math.max(-1, ...placed.map((cell) => cell.column)) + 1;
    const level = placed.length ? Math.min(...placed.map((cell) => cell.row)) : top;
    const row = Math.max(level, free[column] ?? top);
    cells.set(id, { column, row });
    free[column] = row + 1;
  }
  // A group's one source sits level with the middle of its targets, unless those are many.
  const [first, ...others] = order.filter((id) => cells.get(id).column === 0);
  const rows = targets.get(first).map((id) => cells.get(id).row);
  if (!others.length && rows.length)
    cells.get(first).row = Math.min((top + Math.max(...rows)) / 2, top + 3);
  return Math.max(...free);
}
