// The first tab of a queue: its figures, its history and its settings.

import { historyCard } from "../charts/history.js";
import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, dateTime, duration, plain, plural, rate, rateOf } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { badge, card, code, facts, link, muted, notice, row, status, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { view } from "../ui/view.js";
import { trend } from "./queues.js";

/** @import { Queue } from "../lib/types.js" */
/** @typedef {{value: unknown, origin: string, policy?: string}} Offer */
/** @typedef {{settings: (Offer & {name: string, in_effect: boolean, overrides: Offer[]})[], warnings: string[]}} Settings */

/** @param {Queue} queue @param {string[]} path */
function figures(queue, path) {
  const browse = (/** @type {string} */ state) => href([...path, "messages"], { state });
  const [consumers, parked] = [queue.consumers, queue.messages_parked];
  const isStream = queue.type === "stream";
  return tiles([
    {
      label: isStream ? "Held" : "Ready",
      value: count(queue.messages_ready),
      note: trend(queue.messages_ready_details),
      to: browse("ready"),
    },
    {
      label: "Unacked",
      value: count(queue.messages_unacknowledged),
      note: consumers > 0 ? `among ${plural(consumers, "consumer")}` : "no consumers",
      to: isStream ? undefined : browse("unacked"),
    },
    ...(isStream
      ? []
      : [
          {
            label: "Delayed",
            value: count(queue.messages_delayed),
            note: "waiting for a retry",
            to: browse("delayed"),
          },
          {
            label: "Parked",
            value: count(parked),
            note: "set aside",
            tone: parked > 0 && /** @type {const} */ ("warn"),
            to: href([...path, "failures"], { state: "parked" }),
          },
        ]),
    { label: "Published", value: rate(rateOf(queue, "publish")), note: `${bytes(queue.message_bytes)} held` },
    { label: "Delivered", value: rate(rateOf(queue, "deliver_get")), note: `${rate(rateOf(queue, "ack"))} acked` },
  ]);
}

/** @param {Queue} queue */
function details(queue) {
  const { members = [], online = [], leader, owner_pid_details: owner } = queue;
  /** @param {string} member */
  const replica = (member) =>
    status(
      member + (member === leader ? " (leader)" : online.includes(member) ? "" : " (down)"),
      online.includes(member) ? "good" : "bad",
    );
  return facts([
    ["Type", `${queue.type}, ${queue.durable ? "durable" : "transient"}`],
    ["Oldest ready message", queue.head_message_age_ms > 0 && duration(queue.head_message_age_ms)],
    ["Consumers have room", queue.consumers > 0 && `${Math.round(queue.consumer_utilisation * 100)}% of the time`],
    ["Idle since", queue.idle_since && dateTime(queue.idle_since)],
    ["Memory", bytes(queue.memory)],
    ["Owner", owner && link(owner.name, ["connections", owner.name])],
    members.length > 1 ? ["Replicas", row(members.map(replica))] : ["Node", queue.node],
  ]);
}

/** @param {Offer} offer */
function originOf({ origin, policy }) {
  return policy === undefined
    ? origin
    : link(`${origin.replace("_", " ")} ${policy}`, ["policies"], {
        q: policy,
        operator: origin === "policy" ? null : true,
      });
}

/** @param {Settings} settings */
function settingTable({ settings }) {
  if (settings.length === 0)
    return h("p.body.muted", {}, "It has the defaults. A policy can change them without deleting the queue.");
  return table(
    [
      { title: "Setting", cell: ({ name, in_effect }) => [code(name), !in_effect && badge("no effect")] },
      { title: "Value", kind: "name", cell: ({ value }) => code(plain(value)) },
      {
        title: "From",
        cell: (it) => [
          originOf(it),
          it.overrides.map((other) => h("div", {}, muted(["over ", plain(other.value), " from ", originOf(other)]))),
        ],
      },
    ],
    settings,
  );
}

/** @param {AbortSignal} signal @param {string[]} path @param {Live<Queue>} queue */
export function queueOverview(signal, path, queue) {
  /** @type {Live<Settings>} */
  const settings = new Live(signal, (attempt) => get([...path, "settings"], {}, attempt));
  const quiet = { quiet: true };
  return [
    view(
      settings,
      ({ warnings }) => warnings.map((warning) => notice("warn", `Check its settings: ${warning}.`)),
      quiet,
    ),
    view(queue, (it) => figures(it, path), quiet),
    historyCard(signal, [...path, "history"]),
    h(
      "div.columns",
      {},
      card("Details", view(queue, details, quiet)),
      card("Settings", view(settings, settingTable, quiet)),
    ),
  ];
}
