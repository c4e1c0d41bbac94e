// A list that the broker searches, sorts and pages, so that its length does not matter.

import { go, here, href, hrefWith, remember } from "../lib/address.js";
import { ApiError, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { user } from "../lib/session.js";
import { icon } from "./icons.js";
import { button, emptyState, row } from "./parts.js";
import { table } from "./table.js";
import { view } from "./view.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Query } from "../lib/address.js" */
/** @import { Page } from "../lib/types.js" */

const PAGE_SIZE = 50;
export const TYPING_PAUSE_MS = 150;

/**
 * @template T
 * @typedef {object} Listing
 * @property {string} noun In the plural.
 * @property {string[]} path
 * @property {Query} [query]
 * @property {boolean} [byName] Searches names alone, which is quicker than all text.
 * @property {import("./table.js").Column<T>[]} columns
 * @property {(row: T) => unknown} key
 * @property {() => Child} empty
 * @property {Child} [tools]
 */

/** @template T @param {AbortSignal} signal @param {Listing<T>} listing */
export function listing(signal, { noun, path, query, byName, columns, key, empty, tools }) {
  /** @param {AbortSignal} attempt @returns {Promise<Page<T>>} */
  const load = async (attempt) => {
    const { q, sort, reverse, page = "1" } = here().query;
    const shape = { page, page_size: PAGE_SIZE, sort, sort_reverse: reverse, [byName ? "name" : "search"]: q };
    try {
      return await get(path, { ...query, ...shape }, attempt);
    } catch (error) {
      // The list has shrunk, and this page with it.
      if (!(error instanceof ApiError && error.status === 400) || page === "1") throw error;
      remember({ page: null });
      return load(attempt);
    }
  };
  const live = new Live(signal, load);
  /** @param {Query} changes */
  const change = (changes) => {
    remember({ page: null, ...changes });
    void live.refresh();
  };
  /** @param {Page<T>} page */
  const render = (page) => {
    const { q, sort, reverse } = here().query;
    if (page.total_count === 0) return empty();
    if (page.items.length === 0) return emptyState("search", `No ${noun} match “${q}”`, "Try a shorter search.");
    /** @type {import("./table.js").Order} */
    const order = {
      by: sort,
      isReversed: !!reverse,
      change: (by, back) => change({ sort: by, reverse: back || null }),
    };
    return [table(columns, page.items, { key, order }), pager(page, change)];
  };
  const search = searchBox(signal, `Search ${noun}`, (text) => change({ q: text || null }));
  return h("section.card", {}, h("div.toolbar", {}, search, tools), view(live, render));
}

/** @param {AbortSignal} signal @param {string} label @param {(text: string) => void} search */
function searchBox(signal, label, search) {
  let timer = 0;
  signal.addEventListener("abort", () => clearTimeout(timer));
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: here().query.q,
    spellcheck: "false",
    oninput: () => {
      clearTimeout(timer);
      timer = setTimeout(() => search(input.value), TYPING_PAUSE_MS);
    },
  });
  return h("div.search", {}, icon("search"), input, h("kbd", { "aria-hidden": true }, "/"));
}

/** @param {Page<unknown>} page @param {(changes: Query) => void} change */
function pager({ page, page_count, page_size, items, filtered_count, total_count }, change) {
  const first = (page - 1) * page_size + 1;
  const range = `${count(first)}–${count(first + items.length - 1)} of ${count(filtered_count)}`;
  const filtered = filtered_count < total_count && `, among ${count(total_count)}`;
  return h(
    "footer",
    {},
    h("span", {}, range, filtered),
    page_count > 1 &&
      row(
        button("Previous", () => change({ page: page - 1 }), {
          kind: "small",
          refusal: page === 1 && "This is the first page",
        }),
        button("Next", () => change({ page: page + 1 }), {
          kind: "small",
          refusal: page === page_count && "This is the last page",
        }),
      ),
  );
}

/** Nothing where there is no choice. @param {{only?: string}} [options] With `only`, one must be chosen. */
export function vhostPicker({ only } = {}) {
  const chosen = only ?? here().query.vhost;
  /** @param {string} vhost */
  const choose = (vhost) => go(only ? href(here().path, { vhost }) : hrefWith({ vhost: vhost || null, page: null }));
  return (
    user.vhosts.length > 1 &&
    h(
      "select",
      { "aria-label": "Virtual host", "data-focus": "vhost", onchange: (event) => choose(event.target.value) },
      !only && h("option", { value: "" }, "All virtual hosts"),
      user.vhosts.map((name) =>
        h("option", { value: name, selected: name === chosen }, only ? `Virtual host ${name}` : name),
      ),
    )
  );
}
