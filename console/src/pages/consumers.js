// Consumers: all of them, or those of a queue or a channel.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { hasTag, inChosenVhost, user } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { badge, emptyState, fieldList, link, muted, pageHeader, queueLink, status } from "../ui/parts.js";
import { table, vhostColumn } from "../ui/table.js";

/** @import { Consumer, Visit } from "../lib/types.js" */

/** Without the broker's own address, which is the same in all. @param {string} name */
export function channelLink(name) {
  return link(name.replace(/ -> \S+/, ""), ["channels", name]);
}

/** @param {Consumer} consumer */
function channelOf({ channel_details: { name, user: owner } }) {
  return hasTag("monitoring") || owner === user.name ? channelLink(name) : muted("Another user’s");
}

/** @returns {import("../ui/table.js").Column<Consumer>[]} */
function columns() {
  return [
    {
      title: "Tag",
      kind: "name",
      sort: "consumer_tag",
      cell: (it) => [
        h("span", {}, it.consumer_tag),
        !it.ack_required && badge("no acks", "warn"),
        it.exclusive && badge("exclusive"),
        fieldList(it.arguments),
      ],
    },
    { title: "Queue", kind: "name", sort: "queue.name", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
    { ...vhostColumn(), sort: "queue.vhost", cell: ({ queue }) => muted(queue.vhost) },
    { title: "Channel", sort: "channel_details.name", cell: channelOf },
    { title: "User", sort: "channel_details.user", cell: (it) => it.channel_details.user },
    {
      title: "State",
      sort: "active",
      cell: (it) => (it.active ? status("active", "good") : status("standing by", "plain")),
    },
    {
      title: "Prefetch",
      kind: "number",
      sort: "prefetch_count",
      cell: (it) => (it.prefetch_count > 0 ? count(it.prefetch_count) : muted("No limit")),
    },
  ];
}

/** @param {Consumer} consumer */
function key({ channel_details, consumer_tag }) {
  return [channel_details.name, consumer_tag];
}

function empty() {
  return emptyState(
    "consumer",
    "No consumers",
    "Start the application that reads the messages. One that polls with basic.get is not listed.",
  );
}

/** @param {Consumer[]} consumers @param {"Queue" | "Channel"} shared The column that would be the same in all rows. */
export function consumerTable(consumers, shared) {
  const telling = columns().filter(({ title }) => title !== shared && title !== "Virtual host");
  return consumers.length > 0 ? table(telling, consumers, { key }) : empty();
}

/** @param {Visit} visit */
export function consumersPage({ signal }) {
  const path = inChosenVhost("consumers");
  return [
    pageHeader("Consumers"),
    listing(signal, { noun: "consumers", path, columns: columns(), key, empty, tools: vhostPicker() }),
  ];
}
