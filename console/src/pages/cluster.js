// The nodes, and the groups that replicate among them.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { badge, bar, card, code, facts, muted, notice, pageHeader, status } from "../ui/parts.js";
import { numberColumn, table } from "../ui/table.js";
import { view } from "../ui/view.js";

/** @import { BrokerNode, Overview, Visit } from "../lib/types.js" */
/** @typedef {{name: string, address: string, running: boolean, draining: boolean, round_trip_ms: number | null, leads: number}} Member */
/** @typedef {{name: string, voter: boolean, lag: number | null}} Replica */
/** @typedef {{id: number, leader: string | null, term: number, queues: number, replicas: Replica[]}} Group */
/** @typedef {{node: string, members: Member[], groups: Group[]}} Cluster */

/** @param {string} text @param {number} share @param {boolean} [isAlarmed] */
function gauge(text, share, isAlarmed) {
  return h("div.progress", {}, h("span", {}, text), bar(share, isAlarmed ? "bad" : share > 0.8 ? "warn" : "good"));
}

/** @param {BrokerNode} node @param {Cluster | null} cluster */
function nodeCard(node, cluster) {
  const {
    name,
    running,
    uptime,
    mem_used,
    mem_limit = 0,
    disk_free,
    disk_free_limit = 0,
    fd_used,
    fd_total = 0,
  } = node;
  const member = cluster?.members.find((it) => it.name === name);
  const isDraining = member?.draining || node.being_drained;
  const state = !running ? status("down", "bad") : isDraining ? status("draining", "warn") : status("running", "good");
  const trip = member?.round_trip_ms;
  const shown = facts([
    ["Up for", uptime !== undefined && duration(uptime)],
    ["Leads", member && running && plural(member.leads, "group")],
    ["Round trip", name !== cluster?.node && typeof trip === "number" && `${trip.toFixed(1)} ms`],
    [
      "Memory",
      mem_used !== undefined &&
        gauge(`${bytes(mem_used)}, alarm at ${bytes(mem_limit)}`, mem_used / mem_limit, node.mem_alarm),
    ],
    [
      "Free disk",
      disk_free !== undefined &&
        status(`${bytes(disk_free)}, alarm at ${bytes(disk_free_limit)}`, node.disk_free_alarm ? "bad" : "good"),
    ],
    ["Open files", fd_used !== undefined && gauge(`${count(fd_used)} of ${count(fd_total)}`, fd_used / fd_total)],
  ]);
  const advice =
    !running && h("p.body.muted", {}, "Start it again with the same data directory, and it catches up by itself.");
  return card(name, [shown, advice], [name === cluster?.node && badge("this one"), state]);
}

/** @param {Group} group @param {Member} member */
function replicaOf({ leader, replicas }, { name, running }) {
  const replica = replicas.find((it) => it.name === name);
  if (!replica) return muted("–");
  if (!running) return status("down", "bad");
  if (name === leader) return badge("leader", "info");
  const { lag, voter } = replica;
  const state =
    lag === null
      ? status("follower", "plain")
      : lag === 0
        ? status("in step", "good")
        : status(`${count(lag)} behind`, "warn");
  return [state, !voter && badge("no vote")];
}

/** @param {Cluster} cluster */
function groupTable({ groups, members }) {
  /** @type {import("../ui/table.js").Column<Group>[]} */
  const columns = [
    {
      title: "Group",
      kind: "name",
      cell: ({ id, leader }) => [id === 0 ? "Catalog" : `Group ${id}`, leader === null && badge("no leader", "bad")],
    },
    ...members.map((member) => ({
      title: member.name,
      cell: (/** @type {Group} */ group) => replicaOf(group, member),
    })),
    numberColumn("Queues", "queues"),
    numberColumn("Term", "term"),
  ];
  return card("Replication", table(columns, groups, { key: (group) => group.id }));
}

/** @param {Overview} overview */
function listenerTable({ listeners }) {
  return table(
    [
      { title: "Protocol", kind: "name", cell: (it) => it.protocol },
      {
        title: "Address",
        cell: ({ ip_address, port }) => code(`${ip_address.includes(":") ? `[${ip_address}]` : ip_address}:${port}`),
      },
    ],
    listeners,
  );
}

/** @param {AbortSignal} signal */
async function load(signal) {
  /** @type {BrokerNode[]} */
  const nodes = await get(["nodes"], {}, signal);
  /** @type {Cluster | null} */
  const cluster = nodes.length > 1 ? await get(["cluster"], {}, signal) : null;
  return { nodes, cluster };
}

/** @param {Visit} visit */
export async function clusterPage({ signal }) {
  const state = new Live(signal, load);
  /** @type {[Overview, unknown]} */
  const [overview] = await Promise.all([get(["overview"], {}, signal), state.first()]);
  const { cluster_name, product_version, rabbitmq_version } = overview;
  const alone = [
    "This broker runs as a single node. To replicate queues, start three with ",
    code("--cluster-listen"),
    " and ",
    code("--peers"),
    ".",
  ];
  return [
    pageHeader("Cluster", {
      about: `Named ${cluster_name} · version ${product_version}, for the clients of RabbitMQ ${rabbitmq_version}`,
    }),
    view(state, ({ nodes, cluster }) => {
      const listeners = card(cluster ? "Listeners of this node" : "Listeners", listenerTable(overview));
      const cards = nodes.map((node) => nodeCard(node, cluster));
      return cluster
        ? [h("div.columns.narrow", {}, cards), groupTable(cluster), listeners]
        : [h("div.columns", {}, cards, listeners), notice("info", alone)];
    }),
  ];
}
