// Goes to a section, a queue or an exchange by a part of its name.

import { go, href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { Live } from "../lib/live.js";
import { user } from "../lib/session.js";
import { present } from "../ui/dialog.js";
import { input } from "../ui/fields.js";
import { icon } from "../ui/icons.js";
import { muted } from "../ui/parts.js";
import { allowedSections, sectionHref } from "./sections.js";

/** @typedef {{title: string, note?: string, icon: import("../ui/icons.js").Icon, to: string}} Place */

const PER_KIND = 6;

/** @param {"queue" | "exchange"} kind @param {string} name @param {AbortSignal} signal @returns {Promise<Place[]>} */
async function named(kind, name, signal) {
  if (!name) return [];
  /** @type {import("../lib/types.js").Page<import("../lib/types.js").Named>} */
  const { items } = await get([`${kind}s`], { page: 1, page_size: PER_KIND, name, columns: "name,vhost" }, signal);
  return items.map((item) => ({
    title: item.name,
    note: user.vhosts.length > 1 ? `${kind} in ${item.vhost}` : kind,
    icon: kind,
    to: href([`${kind}s`, item.vhost, item.name]),
  }));
}

/** @param {string} text @param {AbortSignal} signal @returns {Promise<Place[]>} */
async function find(text, signal) {
  const sections = allowedSections()
    .filter(({ title }) => title.toLowerCase().includes(text.toLowerCase()))
    .map((section) => ({ ...section, note: section.key && `g ${section.key}`, to: sectionHref(section) }));
  return [sections, ...(await Promise.all([named("queue", text, signal), named("exchange", text, signal)]))].flat();
}

export function openFinder() {
  const list = h("div.places", { role: "listbox", id: newId(), "aria-label": "Places" });
  const label = "Go to a page, queue or exchange";
  const box = input("", {
    role: "combobox",
    placeholder: label,
    "aria-label": label,
    "aria-expanded": true,
    "aria-controls": list.id,
  });
  const dialog = h(
    "dialog.finder",
    { "aria-label": "Go to", closedby: "any" },
    h("div.search", {}, icon("search"), box),
    list,
  );
  const closed = new AbortController();
  const places = new Live(closed.signal, (signal) => find(box.value.trim(), signal), { once: true });
  let [chosen, searching] = [0, Promise.resolve()];

  /** @param {Place | undefined} place */
  const visit = (place) => {
    if (!place) return;
    dialog.close();
    go(place.to);
  };
  const draw = () => {
    const options = (places.value ?? []).map((place, index) =>
      h(
        "div",
        { role: "option", id: newId(), "aria-selected": index === chosen, onclick: () => visit(place) },
        icon(place.icon),
        h("span.title", {}, place.title),
        muted(place.note),
      ),
    );
    list.replaceChildren(...options);
    box.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
    options[chosen]?.scrollIntoView({ block: "nearest" });
  };
  places.subscribe(draw);
  box.addEventListener("input", () => {
    chosen = 0;
    searching = places.refresh();
  });
  box.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    // Whoever types quickly means the results of all that they have typed.
    await searching;
    const found = places.value ?? [];
    if (step === 0) return visit(found[chosen]);
    chosen = (chosen + step + found.length) % found.length || 0;
    draw();
  });
  dialog.addEventListener("close", () => closed.abort());
  present(dialog);
}
