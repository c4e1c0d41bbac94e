// The first page: what needs attention, and then how things are going.

import { historyCard } from "../charts/history.js";
import { createQueue } from "../forms/queue.js";
import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, count, plural, rate, rateOf } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { hasTag, user } from "../lib/session.js";
import { button, card, code, emptyState, link, pageHeader, queueLink, tiles } from "../ui/parts.js";
import { numberColumn, rateColumn, table } from "../ui/table.js";
import { noVhost, view } from "../ui/view.js";
import { attentionList } from "./attention.js";
import { trend } from "./queues.js";

/** @import { BrokerNode, Overview, Page, Queue, Visit } from "../lib/types.js" */
/** @import { Attention } from "./attention.js" */
/** @import { Column } from "../ui/table.js" */

const TOP = 5;

/** @param {AbortSignal} signal @returns {Promise<[Overview, Attention, BrokerNode[]]>} */
function loadState(signal) {
  const nodes = hasTag("monitoring") ? get(["nodes"], {}, signal) : [];
  return Promise.all([get(["overview"], {}, signal), get(["attention"], {}, signal), nodes]);
}

/** @param {Overview} overview @param {Attention} attention */
function figures(overview, { backlog: held }) {
  const objects = overview.object_totals;
  return tiles([
    {
      label: "Published",
      value: rate(rateOf(overview, "publish")),
      note: `${rate(rateOf(overview, "confirm"))} confirmed`,
    },
    {
      label: "Delivered",
      value: rate(rateOf(overview, "deliver_get")),
      note: `${rate(rateOf(overview, "ack"))} acked`,
    },
    {
      label: "Ready",
      value: held.messages_ready < 1e8 ? count(held.messages_ready) : compact(held.messages_ready),
      note: trend(held.messages_ready_details),
      to: href(["queues"], { sort: "messages_ready", reverse: true }),
    },
    {
      label: "Unacked",
      value: count(held.messages_unacknowledged),
      note: plural(objects.consumers, "consumer"),
      to: href(["consumers"]),
    },
    {
      label: "Queues",
      value: count(objects.queues),
      note: plural(objects.exchanges, "exchange"),
      to: href(["queues"]),
    },
    {
      label: "Connections",
      value: count(objects.connections),
      note: plural(objects.channels, "channel"),
      to: href(["connections"]),
    },
  ]);
}

/** @param {Overview} overview */
function firstSteps({ listeners }) {
  if (user.vhosts.length === 0) {
    return card(null, noVhost());
  }
  const listener = listeners.find(({ protocol }) => protocol.startsWith("amqp"));
  const address =
    listener && `${listener.protocol === "amqp" ? "amqp" : "amqps"}://${location.hostname}:${listener.port}`;
  const advice = [
    "Point any RabbitMQ client at ",
    address ? code(address) : "this broker",
    ", or create a queue here and publish to it.",
  ];
  const start = button("Create a queue", () => createQueue(), { icon: "plus", kind: "primary" });
  return card(null, emptyState("queue", "The broker is ready for its first queue", advice, start));
}

/** @param {AbortSignal} signal @param {string} title @param {Column<Queue>[]} columns The first is what counts. @param {string} [type] */
function topQueues(signal, title, columns, type) {
  const { sort } = columns[0];
  /** @type {Live<Page<Queue>>} */
  const top = new Live(signal, (attempt) =>
    get(["queues"], { page: 1, page_size: TOP, type, sort, sort_reverse: true }, attempt),
  );
  /** @type {Column<Queue>} */
  const name = { title: "Queue", kind: "name", cell: (queue) => queueLink(queue.vhost, queue.name) };
  /** @param {Page<Queue>} page */
  const render = ({ items }) =>
    items.length > 0 &&
    card(
      title,
      table([name, ...columns], items, { key: (it) => [it.vhost, it.name] }),
      link("All queues", ["queues"], { sort, reverse: true }),
    );
  return view(top, render, { quiet: true });
}

/** @param {Visit} visit */
export async function overviewPage({ signal }) {
  const state = new Live(signal, loadState);
  const [{ cluster_name, product_version }] = await state.first();
  return [
    pageHeader("Overview", { about: `Cluster ${cluster_name} · version ${product_version}` }),
    view(state, ([overview, attention, nodes]) => [
      attentionList(attention, nodes),
      overview.object_totals.queues === 0 && firstSteps(overview),
      figures(overview, attention),
    ]),
    historyCard(signal, ["history"]),
    h(
      "div.columns",
      {},
      topQueues(
        signal,
        "Deepest queues",
        [numberColumn("Ready", "messages_ready"), numberColumn("Consumers", "consumers")],
        "classic,quorum",
      ),
      topQueues(signal, "Busiest queues", [rateColumn("In", "publish"), rateColumn("Out", "deliver_get")]),
    ),
  ];
}
