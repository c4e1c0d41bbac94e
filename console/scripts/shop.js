// Makes a broker look like that of a busy shop on a bad day.

import { setTimeout as sleep } from "node:timers/promises";
import { fill } from "../tests/support/broker.js";

const EVERYTHING = { configure: ".*", write: ".*", read: ".*" };
const TICK_MS = 100;

const quorum = (more) => ({ "x-queue-type": "quorum", ...more });
const deadLetters = (exchange, key) => ({ "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key });

const EXCHANGES = {
  orders: ["topic", { "alternate-exchange": "unrouted" }],
  notifications: ["fanout"],
  failed: ["fanout"],
  retry: ["direct"],
  unrouted: ["fanout"],
  reminders: ["x-delayed-message", { "x-delayed-type": "direct" }],
};
const QUEUES = {
  "orders.payments": [quorum(deadLetters("failed")), "orders", "order.placed"],
  "orders.fulfilment": [
    quorum({ ...deadLetters("failed"), "x-group-header": "customer", "x-archive": true }),
    "orders",
    "order.paid",
  ],
  "orders.invoices": [quorum({ "x-delivery-limit": 0 }), "orders", "invoice.*"],
  "orders.events": [{ "x-queue-type": "stream", "x-max-age": "7D" }, "orders", "order.#"],
  "orders.dead": [{}, "failed", ""],
  "orders.unrouted": [{}, "unrouted", ""],
  "notify.email": [deadLetters("retry", "email"), "notifications", ""],
  "notify.email.wait": [{ ...deadLetters("", "notify.email"), "x-message-ttl": 30_000 }, "retry", "email"],
  "notify.push": [{ "x-max-length": 100_000 }, "notifications", ""],
  "cart.reminders": [{}, "reminders", "cart"],
};

let lastOrder = 48_210;

function order() {
  const id = ++lastOrder;
  const items = [{ sku: `TEA-${100 + (id % 37)}`, quantity: 1 + (id % 3), price: 12.5 }];
  const body = JSON.stringify({ order: id, customer: `c-${id % 911}`, currency: "EUR", express: id % 4 === 0, items });
  const options = {
    contentType: "application/json",
    messageId: `m-${id}`,
    correlationId: `order-${id}`,
    persistent: true,
  };
  return [Buffer.from(body), { ...options, headers: { customer: `c-${id % 911}`, region: "eu-west" } }];
}

async function declare(broker) {
  await broker.api("PUT", "vhosts/staging", { description: "What goes live next week" });
  await broker.addUser("shop", "", { "/": EVERYTHING, staging: EVERYTHING });
  await broker.addUser("support", "management", { "/": { read: "^orders\\.", write: "^orders\\." } });
  await broker.addUser("prometheus", "monitoring");
  const definition = { "max-length-bytes": 2 ** 30, overflow: "reject-publish" };
  await broker.api("PUT", "policies/%2F/bounded-notifications", {
    pattern: "^notify\\.",
    "apply-to": "queues",
    definition,
  });
  const channel = await broker.channel({ name: "checkout", user: "shop" });
  for (const [name, [type, settings]] of Object.entries(EXCHANGES))
    await channel.assertExchange(name, type, { arguments: settings });
  await channel.bindExchange("notifications", "orders", "order.shipped");
  for (const [name, [settings, exchange, key]] of Object.entries(QUEUES)) {
    await channel.assertQueue(name, { arguments: settings });
    await channel.bindQueue(name, exchange, key);
  }
  await broker.api("PUT", "queues/staging/orders.payments", { durable: true });
  return channel;
}

async function consume(broker, name, queue, handle, settings) {
  const channel = await broker.channel({ name, user: "shop" });
  await channel.prefetch(200);
  const take = (message) => message && handle(channel, message);
  const { consumerTag } = await channel.consume(queue, take, { consumerTag: name, arguments: settings });
  return () => channel.cancel(consumerTag);
}

/** Gives the function that stops the traffic. */
export async function runShop(broker) {
  const [publisher, stopping] = [await declare(broker), new AbortController()];
  const after = (ms, settle) => (channel, message) =>
    sleep(ms).then(() => stopping.signal.aborted || settle(channel, message));
  const ack = (channel, message) => channel.ack(message);
  const failing = (share, requeue) => (channel, message) =>
    Math.random() < share ? channel.reject(message, requeue) : channel.ack(message);
  await consume(broker, "payments-1", "orders.payments", after(120, failing(0.04, false)));
  await consume(broker, "payments-2", "orders.payments", after(120, failing(0.04, false)));
  await consume(broker, "warehouse", "orders.fulfilment", after(60, failing(0.01, false)));
  await consume(broker, "billing", "orders.invoices", failing(0.05, true));
  await consume(broker, "mailer", "notify.email", after(4000, failing(0.1, false)));
  await consume(broker, "push-gateway", "notify.push", after(20, ack));
  await consume(broker, "analytics", "orders.events", ack, { "x-stream-group": "analytics" });
  await consume(broker, "search-indexer", "orders.events", after(700, ack), { "x-stream-group": "search-index" });
  await fill(publisher, "orders.unrouted", ["ping", Buffer.from([0x1f, 0x8b, 8, 0, 0xff, 0xfe, 1, 2, 3])]);
  const traffic = (async () => {
    const rates = { "order.placed": 26, "order.paid": 18, "order.shipped": 8, "invoice.due": 5 };
    for (let tick = 0; !stopping.signal.aborted; tick++) {
      const load = 1 + 0.35 * Math.sin(tick / 330) + 0.15 * Math.sin(tick / 70);
      for (const [key, each] of Object.entries(rates)) {
        for (let left = Math.round(each * load); left > 0; left--) publisher.publish("orders", key, ...order());
      }
      publisher.publish("reminders", "cart", order()[0], { headers: { "x-delay": 3_600_000 } });
      await sleep(TICK_MS);
    }
  })();
  return () => {
    stopping.abort();
    return traffic;
  };
}
