// What surrounds every page: the sidebar, and the way past it.

import { here } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { morph } from "../lib/morph.js";
import { user } from "../lib/session.js";
import { switchTheme } from "../lib/theme.js";
import { icon } from "../ui/icons.js";
import { button } from "../ui/parts.js";
import { tray } from "../ui/toast.js";
import { openFinder } from "./finder.js";
import { allowedSections, sectionHref } from "./sections.js";

export const main = h("main", { tabindex: -1 });
const sidebar = h("aside.sidebar");
const skip = button("Skip to the content", () => main.focus(), { kind: "skip" });
const frame = h("div.frame", {}, skip, sidebar, main, tray);

export function brand() {
  return [h("img", { src: "console/logo.svg", alt: "", width: 28, height: 28 }), "Leveret"];
}

function navigation() {
  const [current = ""] = here().path;
  const groups = Map.groupBy(allowedSections(), (section) => section.group);
  return [...groups].map(([group, sections]) => [
    group && h("div.group", {}, group),
    sections.map((section) =>
      h(
        "a",
        { href: sectionHref(section), "aria-current": section.path === current ? "page" : null },
        icon(section.icon),
        section.title,
      ),
    ),
  ]);
}

/** @param {() => unknown} leave */
export function showFrame(leave) {
  const menu = button("", () => sidebar.classList.toggle("open"), { icon: "menu", kind: "quiet menu", name: "Menu" });
  sidebar.classList.remove("open");
  morph(sidebar, [
    h("div.top", {}, h("a.brand", { href: "#/" }, brand()), menu),
    h("button.find", { type: "button", onclick: openFinder }, icon("search"), "Go to…", h("kbd", {}, "Ctrl K")),
    h("nav", { "aria-label": "Sections" }, navigation().flat(2)),
    h(
      "div.account",
      {},
      h("div.who", {}, h("strong", {}, user.name), h("small", {}, user.tags.join(", "))),
      button("", switchTheme, { icon: "theme", kind: "quiet", name: "Switch between light and dark" }),
      button("", leave, { icon: "leave", kind: "quiet", name: "Log out" }),
    ),
  ]);
  if (!frame.isConnected) document.body.replaceChildren(frame);
}
