// The editor of one rule, which tries it on a sample while it is typed.

import { call, post, stringify } from "./api.js";
import { textFields } from "./compose.js";
import { h, put } from "./dom.js";
import { shown } from "./format.js";
import { systemFacts } from "./message.js";
import { propertyFacts, propertyRows, reader, rowsOf, spelt } from "./properties.js";
import * as w from "./widgets.js";

const TRY_AFTER_MS = 200;
const MATCHED = {
  label: "Subject",
  correlation_id: "Correlation id",
  content_type: "Content type",
  message_id: "Message id",
  session_id: "Session id",
  to: "To",
  reply_to: "Reply to",
  reply_to_session_id: "Reply to session",
};

export const takesAll = (rule) => rule.sql === "1=1";
const equalities = (rows) => rows.map((row) => `${shown(row[0])} = ${spelt(row)}`).join(", ");

export function filterText(rule) {
  if (takesAll(rule)) return "1=1 (every message)";
  if (rule.sql !== undefined) return shown(rule.sql);
  const { matched, wanted } = partsOf(rule).filter;
  return equalities([...rowsOf(matched), ...wanted]);
}

/** `prefix` is "" for those of the filter, or "action_". */
export const parameterText = (rule, prefix) => equalities(parametersOf(rule, prefix)) || null;
const parametersOf = (rule, prefix) =>
  rowsOf(rule[`${prefix}parameters`], rule[`${prefix}parameter_types`]);

/** A rule as the form holds it. Someone else's change to one part does not touch the other. */
function partsOf(rule) {
  const { properties, property_types: types, ...matched } = rule.correlation ?? {};
  return {
    filter: {
      kind: rule.correlation ? "correlation" : "sql",
      sql: rule.sql ?? "",
      parameters: parametersOf(rule, ""),
      matched,
      wanted: rowsOf(properties, types),
    },
    action: { sql: rule.action ?? "", parameters: parametersOf(rule, "action_") },
  };
}

const differ = (one, other) => stringify(one) !== stringify(other);

/** The editor of the rule of that name, or of a new one, with whatever was typed there before. */
export function ruleEditor(page, name, close) {
  const { entity, may, refresh, signal } = page;
  const kept = w.draft(`rule ${name} of ${entity.path}`);
  const stored = () => entity.rules.find((rule) => rule.name === name) ?? null;
  const [holder, sample] = [h("section.card"), sampleFields()];
  const verdict = h(".verdict", { role: "status" });
  let old, fields, timer, latest;

  /** `base` is the stored rule from which the typing began. */
  function show(base, typed = { name, ...partsOf(base ?? {}) }) {
    old = base;
    fields = ruleFields(typed, old, may("Manage") && entity.rules.find(isUntouchedDefault));
    const buttons = [
      w.button("Cancel", () => (kept.drop(), close())),
      may("Manage") && h("button.primary", "Save the rule"),
    ];
    put(holder, h("h2", old ? `Rule ${name}` : "New rule"), w.form(fields.element, buttons, save));
    trySoon();
  }

  function changed() {
    const typed = fields.typed();
    if (differ(typed, { name, ...partsOf(old ?? {}) })) kept.write({ old, typed });
    else kept.drop();
    trySoon();
  }

  async function save() {
    clearTimeout(timer);
    latest = null;
    const more = old ? { version: old.version } : { replaces: fields.replaces() };
    try {
      await call(old ? "PUT" : "POST", "rule", { entity: entity.path, ...fields.read(), ...more });
    } catch (error) {
      if (!old || !["STALE", "NOT_FOUND"].includes(error.code)) throw error;
      await refresh();
      return catchUp();
    }
    kept.drop();
    close();
    w.toast("The rule is saved.");
    await refresh();
  }

  /** Takes on what was changed elsewhere, except in a part that was changed here too. */
  function catchUp() {
    const [before, now, typed] = [partsOf(old), stored(), fields.typed()];
    const after = now ? partsOf(now) : before;
    const parts = ["filter", "action"];
    for (const part of parts) if (!differ(typed[part], before[part])) typed[part] = after[part];
    show(now, typed);
    changed();
    const moved = parts.filter((part) => differ(before[part], after[part]));
    const texts = now && { filter: filterText(now), action: shown(now.action ?? "none") };
    const what = now
      ? ["was changed elsewhere.", ...moved.map((part) => `Its ${part} is now: ${texts[part]}.`)]
      : ["was deleted elsewhere."];
    const text = `Nothing was saved: this rule ${what.join(" ")} Check it, and save again.`;
    holder.querySelector("h2").after(h("p.notice.warn", { role: "alert", tabindex: -1 }, text));
    holder.querySelector("[role=alert]").focus();
  }

  async function outcome() {
    const { name: typedName, ...rule } = fields.read();
    const isBlank = rule.sql === "";
    if (isBlank) rule.sql = "1=1"; // the name and the action can be checked already
    const named = typedName ? { name: typedName, new: !old && may("Manage") } : { name: "new" };
    const request = { entity: entity.path, ...rule, ...named, message: sample.read() };
    const tried = await post("rule/try", request, signal);
    if (isBlank) return h("p.notice", "Write a filter to see what it does.");
    if (tried.failure)
      return h(".notice.bad", h("strong", "It fails on this message"), h("p", tried.failure));
    if (!tried.matches) {
      const others = entity.rules.filter((it) => ![name, fields.replaces()].includes(it.name));
      const wide = others.find(takesAll);
      const anyway = wide && h("p", `It arrives all the same, by the rule ${wide.name}.`);
      return h(".notice.warn", h("strong", "It does not match"), anyway);
    }
    const { properties, property_types: types, delivery_count: _, ...system } = tried.message;
    const copy = [...systemFacts(system), ...propertyFacts(properties, types)];
    return h(".notice.good", h("strong", "It matches. The copy has:"), w.facts(copy));
  }

  function trySoon() {
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const asked = (latest = outcome().catch((error) => error));
      const result = await asked;
      if (asked !== latest || signal.aborted) return;
      w.unmarkFields(element);
      if (!(result instanceof Error)) return put(verdict, result);
      const text = w.markField(element, result) ? "Mend the error first." : result.message;
      put(verdict, h("p.notice.bad", text));
    }, TRY_AFTER_MS);
  }

  const trial = w.card("Try it on a sample message", h(".stack", sample.element, verdict));
  const element = h(".columns", { oninput: changed }, holder, trial);
  const draft = kept.read();
  show(draft ? draft.old : stored(), draft?.typed);
  return element;
}

const isUntouchedDefault = (rule) => rule.name === "$Default" && takesAll(rule) && !rule.action;

/** `typed()` gives the form as it stands, and `read()` the rule for the API. */
function ruleFields({ name: nameText, filter, action: effect }, old, replaceable) {
  const name = w.input(nameText, { name: "name", required: true, readonly: Boolean(old) });
  const kind = w.select({ sql: "SQL filter", correlation: "Correlation filter" }, filter.kind);
  const placeholder = "total > 100 AND sys.Label = 'order'";
  const sql = w.code(filter.sql, 3, { name: "sql", required: true, placeholder });
  const action = w.code(effect.sql, 2, { name: "action", placeholder: "SET priority = 'high'" });
  const [readSql, readAction] = [reader(sql, filter.sql), reader(action, effect.sql)];
  const parametersFor = (rows, legend, field) =>
    propertyRows(rows, legend, { field, noun: "Parameter" });
  const parameters = parametersFor(filter.parameters, "The filter's parameters", "parameters");
  const given = parametersFor(effect.parameters, "The action's parameters", "action_parameters");
  const matched = textFields(MATCHED, filter.matched, "correlation.");
  const wanted = propertyRows(filter.wanted, "Properties that must be equal", {
    field: "correlation.properties",
  });
  const replace = !old && replaceable && w.checkbox(true);
  const filters = {
    sql: h(".stack", w.field("Filter", sql), parameters.element),
    correlation: h(".stack", matched.element, wanted.element),
  };
  const element = h(
    ".stack",
    { oninput: arrange },
    h(".fields", w.field("Name", name), w.field("Kind", kind)),
    Object.values(filters),
    w.field("Action", action, "Optional. It changes this subscription's copy."),
    given.element,
    replace &&
      w.field("Replace $Default", replace, "While that rule is there, every message comes here."),
  );

  function arrange() {
    for (const [each, part] of Object.entries(filters)) part.hidden = each !== kind.value;
    parameters.element.hidden = !parameters.rows().length && !sql.value.includes("@");
    given.element.hidden = !given.rows().length && !action.value.includes("@");
  }

  const typed = () => ({
    name: name.value,
    filter: {
      kind: kind.value,
      sql: readSql(),
      parameters: parameters.rows(),
      matched: { ...filter.matched, ...matched.read() },
      wanted: wanted.rows(),
    },
    action: { sql: readAction(), parameters: given.rows() },
  });

  function read() {
    const rule = { name: name.value.trim(), action: readAction() };
    [rule.action_parameters, rule.action_parameter_types] = given.read();
    if (kind.value === "sql") {
      [rule.parameters, rule.parameter_types] = parameters.read();
      return { ...rule, sql: readSql().trim() };
    }
    const [properties, types] = wanted.read();
    return {
      ...rule,
      correlation: { ...typed().filter.matched, properties, property_types: types },
    };
  }

  arrange();
  const replaces = () => (replace?.checked ? replaceable.name : undefined);
  return { element, typed, read, replaces };
}

function sampleFields() {
  const { label: _, ...others } = MATCHED;
  const usual = textFields({ subject: "Subject" }, {}, "message.");
  const rare = textFields(others, {}, "message.");
  const rows = propertyRows(rowsOf({ total: 120 }), "Properties", { field: "message.properties" });
  return {
    element: [usual.element, rows.element, h("details", h("summary", "More fields"), rare.element)],
    read() {
      const [properties, types] = rows.read();
      return { ...usual.read(), ...rare.read(), properties, property_types: types };
    },
  };
}
