// The frame around the pages: signing in, navigation, the theme and the keys.

import * as api from "./api.js";
import { auditPage } from "./audit.js";
import { connectionsPage } from "./connections.js";
import { breakable, h, icon, put } from "./dom.js";
import { entitiesPage } from "./entities.js";
import { entityPage } from "./entity.js";
import { healthPage } from "./health.js";
import { jump } from "./jump.js";
import { keysPage } from "./keys.js";
import { loginPage } from "./login.js";
import { mapPage } from "./map.js";
import { overviewPage } from "./overview.js";
import { button, empty, href, pause, place, toast, trouble } from "./widgets.js";

const THEME = "trunkline.theme";
const PAGES = {
  "": { title: "Overview", symbol: "overview", show: overviewPage },
  entities: { title: "Entities", symbol: "entities", show: entitiesPage },
  entity: { under: "entities", show: entityPage },
  map: { title: "Map", symbol: "map", show: mapPage, manages: true },
  connections: { title: "Connections", symbol: "plug", show: connectionsPage, manages: true },
  keys: { title: "Keys", symbol: "key", show: keysPage, manages: true },
  audit: { title: "Audit", symbol: "clock", show: auditPage, manages: true },
  health: { title: "Health", symbol: "health", show: healthPage, manages: true },
};

const app = document.querySelector("#app");
let user = null;
let leaving = new AbortController();

async function start(complaint) {
  const signal = leave();
  const link = location.hash.match(/^#link=(.+)/)?.[1];
  user = null;
  if (link) {
    history.replaceState(null, "", "#/");
    complaint = await api.signIn({ link }).catch((error) => error.message);
  }
  while (api.hasLogin() && !user) {
    try {
      user = await api.get("login", {}, signal);
    } catch (error) {
      if (signal.aborted) return; // also if the login has ended, which starts again
      put(app, h("main.login", empty(error.message, "Trying again.")));
      await pause();
    }
  }
  if (signal.aborted) return;
  put(app, user ? frame() : loginPage(complaint, start));
  if (!user) return app.querySelector("[type=password]").focus();
  if (link && complaint) toast(`${complaint} You are still signed in as ${user.name}.`, "warn");
  await route();
}

async function signOut() {
  sessionStorage.clear();
  await api.signOut().finally(start);
}

function leave() {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  return leaving.signal;
}

function frame() {
  const links = Object.entries(PAGES)
    .filter(([, page]) => page.title && (!page.manages || user.rights.includes("Manage")))
    .map(([name, page]) => h("a", { href: href(name) }, icon(page.symbol), page.title));
  return h(
    ".frame",
    button("Skip to the content", () => app.querySelector("h1")?.focus(), { look: "skip" }),
    h(
      "aside.side",
      h(".brand", h("img", { src: "icon.svg", alt: "" }), h("strong", "Trunkline")),
      h(
        "button.jump",
        { onclick: jump, "aria-label": "Go to an entity" },
        icon("search"),
        h("span", "Go to…"),
        h("kbd", "/"),
      ),
      h("nav", { "aria-label": "Pages" }, links),
      h(
        ".account",
        h(".who", h("strong", user.namespace), h("small", breakable(user.name))),
        button("Switch the theme", switchTheme, { symbol: "theme", quiet: true }),
        button("Sign out", signOut, { symbol: "out", quiet: true }),
      ),
    ),
    h(".content", h("p", { id: "trouble", role: "alert" }), h("main")),
  );
}

async function route() {
  const signal = leave();
  const { page: name, fields } = place();
  const page = Object.hasOwn(PAGES, name) ? PAGES[name] : PAGES[""];
  const fromTab = document.activeElement?.closest(".tabs");
  const main = app.querySelector("main");
  document.title = `${page.title ?? fields.path} · Trunkline`;
  for (const link of app.querySelectorAll(".side nav a")) {
    link.ariaCurrent = link.hash === href(page.under ?? name) ? "page" : null;
  }
  while (!signal.aborted) {
    try {
      const content = await page.show({ fields, signal, user, reload: route });
      if (signal.aborted) return;
      put(main, content);
      main.querySelector(fromTab ? ".tabs [aria-current]" : "h1")?.focus({ preventScroll: true });
      if (!fromTab) scrollTo(0, 0);
      return;
    } catch (error) {
      if (signal.aborted) return;
      const again = error.passing && " Trying again.";
      put(main, empty("This page cannot be shown", error.message, again));
      if (!again) return;
      await pause();
    }
  }
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

if (localStorage.getItem(THEME))
  document.documentElement.dataset.theme = localStorage.getItem(THEME);
addEventListener("hashchange", () => {
  if (location.hash.startsWith("#link=")) start();
  else if (user) route();
});
addEventListener("keydown", (event) => {
  const typing = event.target.closest?.("input, textarea, select");
  const asked = event.key === "k" ? event.ctrlKey || event.metaKey : event.key === "/" && !typing;
  if (asked && user && !document.querySelector("dialog")) {
    event.preventDefault();
    jump();
  }
});
api.events.addEventListener("login", (event) => start(event.detail));
api.events.addEventListener("slow", ({ detail: isSlow }) =>
  trouble("slow", isSlow && "The server is not answering. This page may be out of date."),
);
start();
