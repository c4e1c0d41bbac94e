// The list of queues.

import { createQueue } from "../forms/queue.js";
import { duration, rate } from "../lib/format.js";
import { inChosenVhost } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { badge, button, emptyState, link, pageHeader, queueLink } from "../ui/parts.js";
import { figure, numberColumn, rateColumn, vhostColumn } from "../ui/table.js";

/** @import { Queue, Visit } from "../lib/types.js" */

/** What is shown for a setting, whether an argument or a policy gives it. */
const FEATURES = {
  "dead-letter-exchange": "DLX",
  "message-ttl": "TTL",
  "max-length": "limit",
  "max-length-bytes": "limit",
  "delayed-retry-min": "retry",
  "max-priority": "priority",
  "group-header": "ordered",
  "deduplication-window": "dedup",
  archive: "archive",
};

/** @param {Queue} queue @param {string} key As in a policy. */
export function settingOf(queue, key) {
  return queue.arguments[`x-${key}`] ?? queue.effective_policy_definition[key];
}

/** @param {Queue} queue */
export function queueBadges(queue) {
  const features = Object.entries(FEATURES).filter(([key]) => (settingOf(queue, key) ?? false) !== false);
  return [
    queue.state !== "running" && badge(queue.state, "warn"),
    queue.type !== "classic" && badge(queue.type, "info"),
    queue.exclusive ? badge("exclusive") : !queue.durable && badge("transient"),
    queue.auto_delete && badge("auto-delete"),
    [...new Map(features.map(([key, label]) => [label, key]))].map(([label, key]) => badge(label, "plain", key)),
  ];
}

/** @param {import("../lib/types.js").Rate} change */
export function trend({ rate: change }) {
  return change === 0 ? "steady" : `${change > 0 ? "rising" : "falling"} by ${rate(Math.abs(change))}`;
}

/** @param {Queue} queue */
function parked({ vhost, name, messages_parked }) {
  const amount = figure(messages_parked);
  return messages_parked > 0
    ? link(badge(amount, "warn"), ["queues", vhost, name, "failures"], { state: "parked" })
    : amount;
}

/** @param {Visit} visit */
export function queuesPage({ signal }) {
  const create = button("Create a queue", () => createQueue(), { icon: "plus", kind: "primary" });
  /** @type {import("../ui/table.js").Column<Queue>[]} */
  const columns = [
    {
      title: "Name",
      kind: "name",
      sort: "name",
      cell: (queue) => [queueLink(queue.vhost, queue.name), queueBadges(queue)],
    },
    vhostColumn(),
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    numberColumn("Delayed", "messages_delayed"),
    { ...numberColumn("Parked", "messages_parked"), cell: parked },
    numberColumn("Oldest", "head_message_age_ms", duration),
    numberColumn("Consumers", "consumers"),
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
  ];
  return [
    pageHeader("Queues", { actions: create }),
    listing(signal, {
      noun: "queues",
      path: inChosenVhost("queues"),
      byName: true,
      columns,
      key: ({ vhost, name }) => [vhost, name],
      empty: () =>
        emptyState(
          "queue",
          "No queues yet",
          "Clients usually declare the queues that they need. You can also create one here.",
        ),
      tools: vhostPicker(),
    }),
  ];
}
