// A subscription's rules.

import { call } from "./api.js";
import { h, patch, put } from "./dom.js";
import { shown } from "./format.js";
import { filterText, parameterText, ruleEditor, takesAll } from "./rule-editor.js";
import * as w from "./widgets.js";

export function rulesTab(page) {
  const { entity, may, refresh, watch } = page;
  const [notes, list, editor] = [h(".stack"), h("section.card"), h("")];
  const open = w.draft(`open rule of ${entity.path}`);

  /** Without a name, it is a new rule. */
  function edit(name = "") {
    const close = () => {
      open.drop();
      put(editor);
      adder.focus();
    };
    open.write(name);
    put(editor, ruleEditor(page, name, close));
  }

  function begin(name) {
    edit(name);
    editor.querySelector("input:not([readonly]), textarea").focus();
  }

  async function remove(rule) {
    const text = h(
      "p",
      "Messages that only this rule matches will no longer come here.",
      entity.rules.length === 1 &&
        " It is the last one, so the subscription will get no more messages.",
    );
    const which = { entity: entity.path, name: rule.name, version: rule.version };
    const submit = () => call("DELETE", "rule", which);
    const title = `Delete the rule ${rule.name}?`;
    if (!(await w.ask(title, text, "Delete", submit, { danger: true }))) return;
    if (open.read() === rule.name) (open.drop(), put(editor));
    await refresh();
  }

  const withParameters = (text, parameters) => [
    h("code", text),
    parameters && h("p.muted", h("code", parameters)),
  ];
  const remover = (rule) =>
    w.button(`Delete ${rule.name}`, () => remove(rule), {
      symbol: "trash",
      look: "wary",
      quiet: true,
    });
  const columns = [
    ["Rule", (rule) => w.button(rule.name, () => begin(rule.name), { look: "link" }), "name.short"],
    ["Filter", (rule) => withParameters(filterText(rule), parameterText(rule, "")), "name"],
    [
      "Action",
      (rule) => withParameters(shown(rule.action ?? ""), parameterText(rule, "action_")),
      "name.short.wide",
    ],
    ["", (rule) => may("Manage") && remover(rule), "fit"],
  ];
  const adder = w.button(may("Manage") ? "New rule" : "Try a rule", () => begin(), {
    symbol: "plus",
  });

  watch(({ rules, configured }) => {
    const none = w.empty("No rules", "Without one, this subscription gets no messages.");
    const widest = rules.length > 1 && rules.find(takesAll);
    const restored = "The server's --config file lists these rules. Its next start puts them back.";
    patch(list, rules.length ? w.table(columns, rules) : none);
    patch(
      notes,
      widest &&
        h("p.notice.warn", `${widest.name} lets every message in, whatever the others say.`),
      configured?.rules && h("p.notice.warn", restored),
    );
  });
  if (open.read() !== null) edit(open.read());
  const intro = h("p.muted", "A message comes here if any rule matches it.");
  return [h(".bar", intro, adder), notes, list, editor];
}
