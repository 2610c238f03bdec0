// Going to any entity by a part of its name.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { entityLink, input, modal } from "./widgets.js";

export function jump() {
  const list = h(".jump-list");
  const query = input("", { type: "search", placeholder: "Part of a name", "aria-label": "Name" });
  const dialog = modal("Go to an entity", query, list);
  let latest;

  async function look() {
    const asked = (latest = get("entities", { query: query.value.trim(), sort: "match", top: 8 }));
    const { entities = [], message } = await asked.catch((error) => error);
    if (asked !== latest) return;
    const nothing = h("p.muted", message ?? "No entity has that in its name.");
    patch(list, entities.length ? entities.map((each) => entityLink(each)) : nothing);
  }

  let looking = look();
  query.oninput = () => (looking = look());
  list.onclick = () => dialog.close();
  dialog.onkeydown = async (event) => {
    const stops = [query, ...list.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
    } else if (event.key === "Enter" && event.target === query) {
      await looking;
      list.querySelector("a")?.click();
    }
  };
}
