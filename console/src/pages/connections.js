// Connections, and one of them.

import { go, href } from "../lib/address.js";
import { call, get, utf8Bytes } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, dateTime, duration, plain, plural } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { hasTag, user } from "../lib/session.js";
import { openForm } from "../ui/dialog.js";
import { textField } from "../ui/fields.js";
import { listing, vhostPicker } from "../ui/listing.js";
import {
  badge,
  button,
  card,
  emptyState,
  facts,
  fieldList,
  link,
  muted,
  pageHeader,
  status,
  strong,
  tiles,
} from "../ui/parts.js";
import { figure, numberColumn, vhostColumn } from "../ui/table.js";
import { view } from "../ui/view.js";
import { channelList } from "./channels.js";

/** @import { Channel, Connection, Visit } from "../lib/types.js" */

/** @param {number} perSecond */
function throughput(perSecond) {
  return `${bytes(perSecond)}/s`;
}

/** @param {Connection} connection */
function stateOf({ state }) {
  return status(state, state === "running" ? "good" : state === "blocked" ? "bad" : "warn");
}

/** @param {Connection} connection */
function libraryOf({ client_properties: { product, version } }) {
  return [product, version].filter(Boolean).map(plain).join(" ");
}

/** @param {Visit} visit */
export function connectionsPage({ query: { vhost }, signal }) {
  /** @param {Connection} it */
  const name = (it) => {
    const peer = `${it.peer_host}:${it.peer_port}`;
    return [
      link(it.user_provided_name || peer, ["connections", it.name]),
      it.ssl_protocol && badge("TLS", "good"),
      it.user_provided_name && h("small", {}, peer),
    ];
  };
  /** @type {import("../ui/table.js").Column<Connection>[]} */
  const columns = [
    { title: "Name", kind: "name", sort: "user_provided_name", cell: name },
    { title: "User", sort: "user", cell: (it) => it.user },
    vhostColumn(),
    { title: "State", sort: "state", cell: stateOf },
    { title: "Library", sort: "client_properties.product", cell: (it) => muted(libraryOf(it)) },
    numberColumn("Channels", "channels"),
    {
      title: "From client",
      kind: "number",
      sort: "recv_oct_details.rate",
      cell: (it) => figure(it.recv_oct_details.rate, throughput),
    },
    {
      title: "To client",
      kind: "number",
      sort: "send_oct_details.rate",
      cell: (it) => figure(it.send_oct_details.rate, throughput),
    },
    { title: "Open for", kind: "number", sort: "connected_at", cell: (it) => duration(Date.now() - it.connected_at) },
  ];
  return [
    pageHeader("Connections", { about: !hasTag("monitoring") && "You see only your own." }),
    listing(signal, {
      noun: "connections",
      path: vhost ? ["vhosts", vhost, "connections"] : ["connections"],
      columns,
      key: (it) => it.name,
      empty: () =>
        emptyState(
          "connection",
          "No client is connected",
          "Point a RabbitMQ client at this broker. If it sets a connection name, it is listed by that.",
        ),
      tools: vhostPicker(),
    }),
  ];
}

/** @param {Connection} connection */
function closeConnection({ name }) {
  const path = ["connections", name];
  openForm({
    title: "Close this connection?",
    async effect(signal) {
      /** @type {Channel[]} */
      const channels = await get([...path, "channels"], { columns: "messages_unacknowledged" }, signal);
      const held = channels.reduce((sum, channel) => sum + channel.messages_unacknowledged, 0);
      return h(
        "p",
        {},
        `This closes ${plural(channels.length, "channel")}, and requeues `,
        strong(plural(held, "unacknowledged message")),
        ". Most clients connect again at once.",
      );
    },
    fields: textField("Reason", "reason", { placeholder: "The client is told" }),
    submit: "Close the connection",
    isDestructive: true,
    async action({ reason }) {
      await call("DELETE", path, { headers: reason ? { "x-reason": utf8Bytes(reason) } : {} });
      go(href(["connections"]));
      return "Closed the connection.";
    },
  });
}

/** @param {Connection} it */
function details(it) {
  const own = facts([
    ["Address", it.name],
    ["User", `${it.user}, by ${it.auth_mechanism}`],
    ["Virtual host", link(it.vhost, ["vhosts", it.vhost])],
    ["Node", it.node],
    ["TLS", it.ssl_protocol ? `${it.ssl_protocol}, ${it.ssl_cipher}` : "None"],
    ["Certificate", it.peer_cert_subject],
    ["Heartbeat timeout", it.timeout > 0 ? `${it.timeout} s` : "None"],
    ["Largest frame", bytes(it.frame_max)],
  ]);
  /** @param {unknown} value */
  const shown = (value) => (value && typeof value === "object" ? fieldList({ ...value }) : plain(value));
  const client = facts(Object.entries(it.client_properties).map(([name, value]) => [name, shown(value)]));
  return h("div.columns", {}, card("Details", own), card("What the client says of itself", client));
}

/** @param {Visit} visit */
export async function connectionPage({ params: { name }, signal }) {
  /** @type {Live<Connection>} */
  const live = new Live(signal, (attempt) => get(["connections", name], {}, attempt));
  await live.first();
  /** @param {Connection} it */
  const top = (it) => [
    pageHeader(it.user_provided_name || name, {
      parent: ["Connections", ["connections"]],
      about: [stateOf(it), libraryOf(it) && ` · ${libraryOf(it)}`],
      actions: button("Close", () => closeConnection(it), {
        icon: "close",
        kind: "danger",
        refusal:
          it.user !== user.name &&
          !hasTag("administrator") &&
          "Only an administrator may close another user’s connection",
      }),
    }),
    tiles([
      { label: "From client", value: throughput(it.recv_oct_details.rate), note: `${bytes(it.recv_oct)} in all` },
      { label: "To client", value: throughput(it.send_oct_details.rate), note: `${bytes(it.send_oct)} in all` },
      { label: "Channels", value: count(it.channels), note: "open now" },
      { label: "Open for", value: duration(Date.now() - it.connected_at), note: `since ${dateTime(it.connected_at)}` },
    ]),
  ];
  return [
    view(live, top),
    channelList(signal, ["connections", name, "channels"]),
    view(live, details, { quiet: true }),
  ];
}
