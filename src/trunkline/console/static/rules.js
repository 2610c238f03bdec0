// A subscription's rules, and an editor that tries a rule on a sample while it is typed.

import { call, post } from "./api.js";
import { propertyRows, textFields } from "./compose.js";
import { h, put } from "./dom.js";
import { shown } from "./format.js";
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

export function rulesTab(page) {
  const { entity, may, reload, signal } = page;
  const editor = h("");
  const edit = (rule) => {
    put(editor, ruleEditor(page, rule));
    editor.querySelector("input:not([readonly]), textarea").focus();
  };
  const remove = async ({ name }) => {
    const last =
      entity.rules.length === 1 &&
      " It is the last one, so the subscription will get no more messages.";
    const text = h("p", "Messages that only this rule matches will no longer come here.", last);
    const submit = () => call("DELETE", "rule", { entity: entity.path, name });
    if (
      (await w.ask(`Delete the rule ${name}?`, text, "Delete", submit, { danger: true })) &&
      !signal.aborted
    )
      reload();
  };
  const columns = [
    ["Rule", (rule) => w.button(rule.name, () => edit(rule), { look: "link" }), "fit"],
    ["Filter", (rule) => h("code", filterText(rule)), "clip"],
    ["Action", (rule) => h("code", shown(rule.action ?? "")), "clip.short.wide"],
    [
      "",
      (rule) =>
        may("Manage") &&
        w.button(`Delete ${rule.name}`, () => remove(rule), {
          symbol: "trash",
          look: "wary",
          quiet: true,
        }),
      "fit",
    ],
  ];
  const none = w.empty("No rules", "Without one, this subscription gets no messages.");
  return [
    h(
      ".bar",
      h("p.muted", "A message comes here if any rule matches it."),
      w.button(may("Manage") ? "New rule" : "Try a rule", () => edit(), { symbol: "plus" }),
    ),
    w.card(null, entity.rules.length ? w.table(columns, entity.rules) : none),
    editor,
  ];
}

function filterText({ sql, correlation }) {
  if (sql !== undefined) return sql === "1=1" ? "1=1 (every message)" : shown(sql);
  const { properties, ...system } = correlation;
  return Object.entries({ ...system, ...properties })
    .map(([name, value]) => `${shown(name)} = ${shown(value)}`)
    .join(", ");
}

function ruleEditor({ entity, may, reload, signal }, old) {
  const name = w.input(old?.name, { required: true, readonly: Boolean(old) });
  const kind = w.select(
    { sql: "SQL filter", correlation: "Correlation filter" },
    old?.correlation ? "correlation" : "sql",
  );
  const sql = w.code(old?.sql, 3, { placeholder: "total > 100 AND sys.Label = 'order'" });
  const matched = textFields(MATCHED, old?.correlation);
  const wanted = propertyRows(old?.correlation?.properties, "Properties that must be equal");
  const action = w.code(old?.action, 2, { placeholder: "SET priority = 'high'" });
  const filters = {
    sql: w.field("Filter", sql),
    correlation: h(".stack", matched.element, wanted.element),
  };
  const { label: _, ...others } = MATCHED;
  const [sampleUsual, sampleRare] = [textFields({ subject: "Subject" }), textFields(others)];
  const sampleProperties = propertyRows({ total: 120 });
  const verdict = h(".verdict", { role: "status" });
  let [timer, latest] = [];

  const rule = () => ({
    entity: entity.path,
    name: name.value.trim() || "new",
    action: action.value,
    ...(kind.value === "sql"
      ? { sql: sql.value.trim() }
      : { correlation: { ...old?.correlation, ...matched.read(), properties: wanted.read() } }),
  });

  async function outcome() {
    if (kind.value === "sql" && !sql.value.trim())
      return h("p.notice", "Write a filter to see what it does.");
    const message = {
      ...sampleUsual.read(),
      ...sampleRare.read(),
      properties: sampleProperties.read(),
    };
    const tried = await post("rule/try", { ...rule(), message }, signal);
    if (tried.failure)
      return h(".notice.bad", h("strong", "It fails on this message"), h("p", tried.failure));
    if (!tried.matches) return h(".notice.warn", h("strong", "It does not match"));
    const { properties, body, delivery_count: count, ...system } = tried.message;
    const copy = Object.entries({ ...system, ...properties }).map((pair) => pair.map(shown));
    return h(".notice.good", h("strong", "It matches. The copy has:"), w.facts(copy));
  }

  function changed() {
    for (const [each, element] of Object.entries(filters)) element.hidden = each !== kind.value;
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const asked = (latest = outcome().catch((error) => h(".notice.bad", h("p", error.message))));
      const result = await asked;
      if (asked === latest) put(verdict, result);
    }, TRY_AFTER_MS);
  }

  const fields = [
    h(".fields", w.field("Name", name), w.field("Kind", kind)),
    Object.values(filters),
    w.field("Action", action, "Optional. It changes this subscription's copy."),
  ];
  const form = w.form(fields, may("Manage") && h("button.primary", "Save the rule"), async () => {
    await call(old ? "PUT" : "POST", "rule", rule());
    w.toast("The rule is saved.");
    reload();
  });
  const sample = h(
    ".stack",
    sampleUsual.element,
    sampleProperties.element,
    h("details", h("summary", "More fields"), sampleRare.element),
    verdict,
  );
  changed();
  return h(
    ".columns",
    { oninput: changed, onclick: changed },
    w.card(old ? `Rule ${old.name}` : "New rule", form),
    w.card("Try it on a sample message", sample),
  );
}
