// Which of a queue's or a delayed exchange's messages a view is about. The address holds it.

import { go, here, href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/format.js";
import { input, select, valuesOf } from "../ui/fields.js";
import { icon } from "../ui/icons.js";
import { switcher } from "../ui/parts.js";
import { view } from "../ui/view.js";

/** @typedef {Record<string, string>} Selection */
/** @typedef {{origin: string | null, reason: string | null, routing_key: string | null, count: number, oldest_ms: number | null}} SummaryRow */
/** @typedef {Partial<import("../lib/types.js").Queue>} Counts */

/**
 * What holds messages.
 * @typedef {object} Holder
 * @property {string} vhost
 * @property {string} name
 * @property {string[]} path The same in the API and in the console.
 * @property {string[]} states
 * @property {boolean} isStream
 * @property {import("../lib/types.js").Rights} rights
 * @property {import("../lib/live.js").Live<any>} live
 */

/** @type {Record<string, {label: string, field: `messages_${"ready" | "unacknowledged" | "delayed" | "parked"}`}>} */
export const STATES = {
  ready: { label: "Ready", field: "messages_ready" },
  unacked: { label: "Unacked", field: "messages_unacknowledged" },
  delayed: { label: "Delayed", field: "messages_delayed" },
  parked: { label: "Parked", field: "messages_parked" },
};

/** @type {Record<string, string>} */
const FILTERS = {
  contains: "Body contains",
  routing_key: "Routing key",
  message_id: "Message id",
  header: "Header",
  reason: "Reason",
  origin: "Failed in",
  id: "Id",
};

/** @param {string} name */
function labelOf(name) {
  return name.startsWith("header.") ? `Header ${name.slice("header.".length)}` : FILTERS[name];
}

/** @param {Holder} holder @param {string} [usual] The state, unless the address names one. @returns {Selection} */
export function currentSelection({ states }, usual = states[0]) {
  const { query } = here();
  const filters = Object.entries(query).filter(
    ([name]) => name !== "header" && (Object.hasOwn(FILTERS, name) || name.startsWith("header.")),
  );
  return { ...Object.fromEntries(filters), state: states.find((state) => state === query.state) ?? usual };
}

/** @param {Selection} selection */
export function filtersOf(selection) {
  return Object.entries(selection).filter(([name]) => name !== "state");
}

/** @param {Selection} selection */
export function describeFilters(selection) {
  return filtersOf(selection).map(([name, value]) =>
    h("span.badge.plain", {}, `${labelOf(name)}: ${value || "(none)"}`),
  );
}

/** @param {Holder} holder @param {Selection} selection @param {AbortSignal} signal @returns {Promise<SummaryRow[]>} */
export function summarize({ path }, selection, signal) {
  return get([...path, "summary"], selection, signal);
}

/** @param {Selection} selection */
function filterForm(selection) {
  const value = input("value", {
    type: "search",
    "aria-label": "Filter",
    placeholder: "Filter, and press Enter",
    "data-focus": "filter",
  });
  const header = input("header", { "aria-label": "Header name", placeholder: "Header name", hidden: true });
  const choose = () => {
    header.hidden = !(header.required = kind.value === "header");
  };
  const kind = select({ name: "kind", "aria-label": "Filter by", onchange: choose }, Object.entries(FILTERS));
  const form = h(
    "form.filter",
    {},
    kind,
    header,
    h("div.search", {}, icon("search"), value),
    h("button.button", {}, "Filter"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = valuesOf(form);
    const name = given.kind === "header" ? `header.${given.header}` : given.kind;
    go(href(here().path, { ...selection, [name]: given.value || null }));
  });
  return form;
}

/** @param {Holder} holder @param {Selection} selection */
export function selectionBar(holder, selection) {
  const { path } = here();
  /** @param {Counts} counts */
  const states = (counts) =>
    switcher(
      "segments",
      "State",
      holder.states.map((state) => ({
        label: STATES[state].label,
        figure: compact(counts[STATES[state].field] ?? 0),
        to: href(path, { ...selection, state }),
        isCurrent: state === selection.state,
      })),
    );
  const chips = filtersOf(selection).map(([name, value]) =>
    h(
      "a.button.chip",
      {
        href: href(path, { ...selection, [name]: null }),
        "aria-label": `Remove the filter ${labelOf(name)}: ${value}`,
      },
      h("span", {}, `${labelOf(name)}: `, h("strong", {}, value || "(none)")),
      icon("close"),
    ),
  );
  return h(
    "div.toolbar",
    {},
    view(holder.live, states, { quiet: true }),
    filterForm(selection),
    chips.length > 0 && h("div.chips", {}, chips),
  );
}
