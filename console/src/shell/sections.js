// The console's sections, as the sidebar, the finder and the shortcuts offer them.

import { here, href } from "../lib/address.js";
import { hasTag } from "../lib/session.js";

/**
 * @typedef {object} Section
 * @property {string} group
 * @property {string} title
 * @property {string} path
 * @property {import("../ui/icons.js").Icon} icon
 * @property {string} [key] Pressed after `g`, it goes there.
 * @property {import("../lib/session.js").Tag} [needs]
 */

/** @type {Section[]} */
export const SECTIONS = [
  { group: "", title: "Overview", path: "", icon: "overview", key: "o" },
  { group: "Messaging", title: "Queues", path: "queues", icon: "queue", key: "q" },
  { group: "Messaging", title: "Exchanges", path: "exchanges", icon: "exchange", key: "e" },
  { group: "Messaging", title: "Bindings", path: "bindings", icon: "binding", key: "b" },
  { group: "Messaging", title: "Streams", path: "streams", icon: "stream", key: "s" },
  { group: "Messaging", title: "Flow", path: "flow", icon: "flow", key: "f" },
  { group: "Recovery", title: "Dead letters", path: "dead-letters", icon: "dead", key: "d" },
  { group: "Recovery", title: "Archive", path: "archive", icon: "archive", key: "a" },
  { group: "Recovery", title: "Jobs", path: "jobs", icon: "job", key: "j" },
  { group: "Clients", title: "Connections", path: "connections", icon: "connection", key: "c" },
  { group: "Clients", title: "Channels", path: "channels", icon: "channel" },
  { group: "Clients", title: "Consumers", path: "consumers", icon: "consumer" },
  { group: "Broker", title: "Cluster", path: "cluster", icon: "cluster", needs: "monitoring" },
  { group: "Broker", title: "Policies", path: "policies", icon: "policy", key: "p" },
  { group: "Broker", title: "Virtual hosts", path: "vhosts", icon: "vhost", key: "v" },
  { group: "Broker", title: "Users", path: "users", icon: "user", key: "u", needs: "administrator" },
  { group: "Broker", title: "Definitions", path: "definitions", icon: "file", needs: "administrator" },
];

export function allowedSections() {
  return SECTIONS.filter(({ needs }) => !needs || hasTag(needs));
}

/** The chosen virtual host stays chosen. @param {Section} section */
export function sectionHref({ path }) {
  return href([path], { vhost: here().query.vhost });
}
