// The list of exchanges.

import { createExchange } from "../forms/exchange.js";
import { inChosenVhost } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { badge, button, exchangeLink, pageHeader } from "../ui/parts.js";
import { figure, numberColumn, rateColumn, vhostColumn } from "../ui/table.js";
import { noVhost } from "../ui/view.js";

/** @import { Exchange, Visit } from "../lib/types.js" */

/** @param {Exchange} exchange */
export function alternateOf(exchange) {
  const name = exchange.arguments["alternate-exchange"] ?? exchange.effective_policy_definition["alternate-exchange"];
  return typeof name === "string" ? name : undefined;
}

/** @param {Exchange} exchange */
export function exchangeBadges(exchange) {
  return [
    !exchange.durable && badge("transient"),
    exchange.auto_delete && badge("auto-delete"),
    exchange.internal && badge("internal"),
    alternateOf(exchange) !== undefined && badge("has alternate"),
  ];
}

/** @param {Visit} visit */
export function exchangesPage({ signal }) {
  /** Only a delayed exchange holds messages. @param {string} title @param {"messages_delayed" | "messages_parked"} field */
  const held = (title, field) => ({
    ...numberColumn(title, field),
    cell: (/** @type {Exchange} */ { [field]: amount }) => amount !== undefined && figure(amount),
  });
  /** @type {import("../ui/table.js").Column<Exchange>[]} */
  const columns = [
    { title: "Name", kind: "name", sort: "name", cell: (it) => [exchangeLink(it.vhost, it.name), exchangeBadges(it)] },
    vhostColumn(),
    { title: "Type", sort: "type", cell: (it) => it.type },
    held("Delayed", "messages_delayed"),
    held("Parked", "messages_parked"),
    rateColumn("In", "publish_in"),
    rateColumn("Out", "publish_out"),
  ];
  return [
    pageHeader("Exchanges", {
      actions: button("Create an exchange", createExchange, { icon: "plus", kind: "primary" }),
    }),
    listing(signal, {
      noun: "exchanges",
      path: inChosenVhost("exchanges"),
      byName: true,
      columns,
      key: ({ vhost, name }) => [vhost, name],
      empty: noVhost,
      tools: vhostPicker(),
    }),
  ];
}
