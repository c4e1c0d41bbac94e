// The address of every page, by a name for its picture.

const LISTS = ["queues", "exchanges", "bindings", "streams", "flow", "dead-letters", "archive", "jobs"];
const MORE_LISTS = ["connections", "channels", "consumers", "cluster", "policies", "vhosts", "users", "definitions"];

export const SECTIONS = { overview: "", ...Object.fromEntries([...LISTS, ...MORE_LISTS].map((name) => [name, name])) };

/** Those that need the shop to run. */
export async function detailPages(broker) {
  const channel = (await broker.api("GET", "channels")).find((it) => it.consumer_count > 0);
  return {
    attention: "attention/unconsumed",
    queue: "queues/%2F/orders.payments",
    "queue-messages": "queues/%2F/orders.dead/messages",
    "queue-failures": "queues/%2F/orders.dead/failures",
    "queue-consumers": "queues/%2F/orders.payments/consumers",
    "queue-bindings": "queues/%2F/orders.payments/bindings",
    "queue-flow": "queues/%2F/notify.email/flow",
    stream: "queues/%2F/orders.events",
    "stream-messages": "queues/%2F/orders.events/messages",
    "stream-groups": "queues/%2F/orders.events/groups",
    "archive-search": "archive/%2F/orders.fulfilment",
    exchange: "exchanges/%2F/orders",
    "exchange-delayed": "exchanges/%2F/reminders/messages",
    "exchange-sources": "exchanges/%2F/notifications/sources",
    route: "flow?exchange=orders&key=order.shipped",
    connection: `connections/${encodeURIComponent(channel.connection_details.name)}`,
    channel: `channels/${encodeURIComponent(channel.name)}`,
    user: "users/support",
    vhost: "vhosts/%2F",
  };
}
