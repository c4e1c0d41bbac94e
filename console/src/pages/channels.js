// Channels, and one of them.

import { get } from "../lib/api.js";
import { count, rate, rateOf } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { hasTag } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { badge, card, emptyState, link, pageHeader, tiles } from "../ui/parts.js";
import { numberColumn, rateColumn, vhostColumn } from "../ui/table.js";
import { view } from "../ui/view.js";
import { channelLink, consumerTable } from "./consumers.js";

/** @import { Channel, Visit } from "../lib/types.js" */

/** @param {Channel} channel */
function modes({ confirm, transactional }) {
  return [confirm && badge("confirms"), transactional && badge("transactions")];
}

/** @param {AbortSignal} signal @param {string[]} path @param {import("../lib/dom.js").Child} [tools] */
export function channelList(signal, path, tools) {
  /** @type {import("../ui/table.js").Column<Channel>[]} */
  const columns = [
    { title: "Channel", kind: "name", sort: "name", cell: (it) => [channelLink(it.name), modes(it)] },
    { title: "User", sort: "user", cell: (it) => it.user },
    vhostColumn(),
    numberColumn("Consumers", "consumer_count"),
    numberColumn("Prefetch", "prefetch_count"),
    numberColumn("Unacked", "messages_unacknowledged"),
    numberColumn("Unconfirmed", "messages_unconfirmed"),
    rateColumn("Published", "publish"),
    rateColumn("Delivered", "deliver_get"),
  ];
  return listing(signal, {
    noun: "channels",
    path,
    columns,
    key: (it) => it.name,
    empty: () =>
      emptyState(
        "channel",
        "No channel is open",
        "A client opens channels on its connection, to publish and to consume.",
      ),
    tools,
  });
}

/** @param {Visit} visit */
export function channelsPage({ query: { vhost }, signal }) {
  return [
    pageHeader("Channels", { about: !hasTag("monitoring") && "You see only your own." }),
    channelList(signal, vhost ? ["vhosts", vhost, "channels"] : ["channels"], vhostPicker()),
  ];
}

/** @param {Visit} visit */
export async function channelPage({ params: { name }, signal }) {
  /** @type {Live<Channel>} */
  const live = new Live(signal, (attempt) => get(["channels", name], {}, attempt));
  await live.first();
  return view(live, (it) => {
    const [connection, per] = [
      it.connection_details.name,
      (/** @type {string} */ counter) => rate(rateOf(it, counter)),
    ];
    return [
      pageHeader(`Channel ${it.number}`, {
        parent: ["Channels", ["channels"]],
        about: [`Of ${it.user}, on `, link(connection, ["connections", connection]), modes(it)],
      }),
      tiles([
        { label: "Published", value: per("publish"), note: `${per("confirm")} confirmed` },
        {
          label: "Unroutable",
          value: rate(rateOf(it, "drop_unroutable") + rateOf(it, "return_unroutable")),
          note: `${per("return_unroutable")} returned`,
        },
        { label: "Delivered", value: per("deliver_get"), note: `${per("redeliver")} redelivered` },
        { label: "Acked", value: per("ack"), note: `${per("reject")} rejected` },
        {
          label: "Unacked",
          value: count(it.messages_unacknowledged),
          note: it.prefetch_count > 0 ? `prefetch ${count(it.prefetch_count)}` : "no prefetch limit",
        },
        { label: "Unconfirmed", value: count(it.messages_unconfirmed), note: "waiting for the disk" },
      ]),
      card("Consumers", consumerTable(it.consumer_details, "Channel")),
    ];
  });
}
