// Keys that work on every page.

import { go } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { present } from "../ui/dialog.js";
import { button, facts } from "../ui/parts.js";
import { openFinder } from "./finder.js";
import { main } from "./frame.js";
import { allowedSections, sectionHref } from "./sections.js";

let previousKey = "";

function showHelp() {
  const places = allowedSections().filter((section) => section.key);
  const keys = [
    ["Go to a page, queue or exchange", "Ctrl K"],
    ["Search this page", "/"],
    ["Next and previous row", "j k"],
    ...places.map(({ title, key }) => [title, `g ${key}`]),
  ];
  const list = facts(keys.map(([effect, sequence]) => [effect, sequence.split(" ").map((key) => h("kbd", {}, key))]));
  const close = button("Close", () => dialog.close());
  const content = [h("h2", {}, "Keyboard"), h("div.body", {}, list), h("footer", {}, close)];
  const dialog = h("dialog.keys", { "aria-label": "Keyboard", closedby: "any" }, h("form", {}, content));
  present(dialog);
}

function focusSearch() {
  const search = main.querySelector("input[type=search]");
  if (search instanceof HTMLElement) search.focus();
  else openFinder();
}

/** @param {number} step */
function moveInRows(step) {
  const rows = [...main.querySelectorAll("tbody tr:has(a, button), .message")];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const target = rows[Math.max(0, current + step)]?.querySelector("summary, a, button");
  if (target instanceof HTMLElement) target.focus();
}

/** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
function commandFor(event) {
  const { key, target } = event;
  if (!main.isConnected || document.querySelector("dialog[open]") || event.altKey) return undefined;
  if (event.ctrlKey || event.metaKey) return key === "k" ? openFinder : undefined;
  if (target instanceof Element && target.matches("input, textarea, select")) return undefined;
  const section = previousKey === "g" && allowedSections().find((it) => it.key === key);
  previousKey = key;
  if (section) return () => go(sectionHref(section));
  return { "/": focusSearch, "?": showHelp, j: () => moveInRows(1), k: () => moveInRows(-1) }[key];
}

export function listenForShortcuts() {
  addEventListener("keydown", (event) => {
    const command = commandFor(event);
    if (!command) return;
    event.preventDefault();
    command();
  });
}
