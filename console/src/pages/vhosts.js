// Virtual hosts, and one of them.

import { historyCard } from "../charts/history.js";
import { limitsCard } from "../forms/limits.js";
import { deleteVhost, editVhost } from "../forms/vhost.js";
import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, rate, rateOf } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { hasTag, user } from "../lib/session.js";
import { listing } from "../ui/listing.js";
import { badge, button, link, pageHeader, tiles } from "../ui/parts.js";
import { numberColumn, rateColumn } from "../ui/table.js";
import { noVhost, view } from "../ui/view.js";
import { permissionCards } from "./permissions.js";

/** @import { Vhost } from "../forms/vhost.js" */
/** @import { Visit } from "../lib/types.js" */

/** @param {Vhost} vhost */
function protection({ protected_from_deletion }) {
  return protected_from_deletion && badge("protected");
}

/** @param {Visit} visit */
export function vhostsPage({ signal }) {
  /** @type {import("../ui/table.js").Column<Vhost>[]} */
  const columns = [
    {
      title: "Name",
      kind: "name",
      sort: "name",
      cell: (it) => [
        link(it.name, ["vhosts", it.name]),
        protection(it),
        it.description && h("small", {}, it.description),
      ],
    },
    { title: "Default queue type", sort: "default_queue_type", cell: (it) => it.default_queue_type },
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    rateColumn("Published", "publish"),
    rateColumn("Delivered", "deliver_get"),
  ];
  const create =
    hasTag("administrator") && button("Create a virtual host", () => editVhost(), { icon: "plus", kind: "primary" });
  return [
    pageHeader("Virtual hosts", { actions: create }),
    listing(signal, {
      noun: "virtual hosts",
      path: ["vhosts"],
      columns,
      key: (it) => it.name,
      empty: noVhost,
    }),
  ];
}

/** @param {Vhost} vhost */
function top(vhost) {
  const within = (/** @type {string} */ section) => href([section], { vhost: vhost.name });
  const refusal = !!vhost.protected_from_deletion && "It is protected from deletion";
  return [
    pageHeader(vhost.name, {
      parent: ["Virtual hosts", ["vhosts"]],
      about: [vhost.description || "Virtual host", protection(vhost)],
      actions: hasTag("administrator") && [
        button("Change", () => editVhost(vhost)),
        button("Delete", () => deleteVhost(vhost), { icon: "trash", kind: "danger", refusal }),
      ],
    }),
    tiles([
      {
        label: "Published",
        value: rate(rateOf(vhost, "publish")),
        note: "See the connections",
        to: within("connections"),
      },
      {
        label: "Delivered",
        value: rate(rateOf(vhost, "deliver_get")),
        note: "See the consumers",
        to: within("consumers"),
      },
      { label: "Ready", value: count(vhost.messages_ready), note: "See the queues", to: within("queues") },
      {
        label: "Unacked",
        value: count(vhost.messages_unacknowledged),
        note: "See the channels",
        to: within("channels"),
      },
    ]),
  ];
}

/** @param {Visit} visit */
export async function vhostPage({ params: { name }, signal }) {
  /** @type {Live<Vhost>} */
  const live = new Live(signal, (attempt) => get(["vhosts", name], {}, attempt));
  await live.first();
  // The tag monitoring shows a virtual host, but not what is in it.
  if (!user.vhosts.includes(name)) return view(live, top);
  /** @type {Live<{value: Record<string, number>}[]>} */
  const limits = new Live(signal, (attempt) => get(["vhost-limits", name], {}, attempt));
  return [
    view(live, top),
    historyCard(signal, ["history", name]),
    hasTag("administrator") && permissionCards(signal, { vhost: name }),
    view(limits, ([own]) => limitsCard("vhost", name, own?.value ?? {}), { quiet: true }),
  ];
}
