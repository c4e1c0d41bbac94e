// A table of rows and typed columns.

import { h } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { user } from "../lib/session.js";
import { muted } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {string} [sort] The field by which the API sorts it.
 * @property {"name" | "number" | "actions" | "tight"} [kind]
 * @property {boolean} [hidden]
 */

/** @typedef {{by?: string, isReversed: boolean, change: (by: string, isReversed: boolean) => void}} Order */

/** @template T @param {Column<T>} column @param {Order} [order] */
function heading({ title, sort, kind }, order) {
  if (!sort || !order)
    return h("th", { class: kind }, h("span", { class: kind === "actions" ? "unseen" : null }, title));
  const isSorted = order.by === sort;
  // Of numbers, the largest are the interesting ones.
  const reverses = isSorted ? !order.isReversed : kind === "number";
  return h(
    "th",
    { class: kind, "aria-sort": isSorted ? (order.isReversed ? "descending" : "ascending") : null },
    h("button", { type: "button", onclick: () => order.change(sort, reverses) }, title),
  );
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{key?: (row: T) => unknown, order?: Order}} [options] `key` keeps the focus with its row when rows move.
 */
export function table(columns, rows, { key, order } = {}) {
  const shown = columns.filter((column) => !column.hidden);
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { "data-key": key && JSON.stringify(key(row)) },
      shown.map(({ kind, cell }) => h("td", { class: kind }, cell(row))),
    );
  return h(
    "div.table",
    {},
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          shown.map((column) => heading(column, order)),
        ),
      ),
      h("tbody", {}, rows.map(line)),
    ),
  );
}

/** A zero recedes, so that the rest stand out. @param {number} value @param {(value: number) => string} [format] */
export function figure(value, format = count) {
  return value ? format(value) : muted(format === count ? "0" : "–");
}

/**
 * @template {string} F
 * @param {string} title @param {F} field @param {(value: number) => string} [format]
 * @returns {Column<Partial<Record<F, number>>>}
 */
export function numberColumn(title, field, format) {
  return { title, sort: field, kind: "number", cell: (row) => figure(row[field] ?? 0, format) };
}

/**
 * @param {string} title @param {string} counter
 * @returns {Column<{message_stats?: import("../lib/types.js").MessageStats}>}
 */
export function rateColumn(title, counter) {
  const sort = `message_stats.${counter}_details.rate`;
  return { title, sort, kind: "number", cell: (row) => figure(rateOf(row, counter), rate) };
}

/** @returns {Column<{vhost: string}>} */
export function vhostColumn() {
  return { title: "Virtual host", sort: "vhost", cell: (row) => muted(row.vhost), hidden: user.vhosts.length < 2 };
}

/** @template T @param {(row: T) => Child} buttons @returns {Column<T>} */
export function actionsColumn(buttons) {
  return { title: "Actions", kind: "actions", cell: buttons };
}
