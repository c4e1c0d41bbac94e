// Which page an address leads to.

import { archivePage, archivesPage } from "../pages/archive.js";
import { concernPage, deadLettersPage } from "../pages/attention.js";
import { bindingsPage } from "../pages/bindings.js";
import { channelPage, channelsPage } from "../pages/channels.js";
import { clusterPage } from "../pages/cluster.js";
import { connectionPage, connectionsPage } from "../pages/connections.js";
import { consumersPage } from "../pages/consumers.js";
import { definitionsPage } from "../pages/definitions.js";
import { exchangePage } from "../pages/exchange.js";
import { exchangesPage } from "../pages/exchanges.js";
import { flowPage } from "../pages/flow.js";
import { jobsPage } from "../pages/jobs.js";
import { overviewPage } from "../pages/overview.js";
import { policiesPage } from "../pages/policies.js";
import { queuePage } from "../pages/queue.js";
import { queuesPage } from "../pages/queues.js";
import { streamsPage } from "../pages/streams.js";
import { userPage, usersPage } from "../pages/users.js";
import { vhostPage, vhostsPage } from "../pages/vhosts.js";

/** @import { Child } from "../lib/dom.js" */
/** @typedef {(visit: import("../lib/types.js").Visit) => Child | Promise<Child>} Page */

/** @type {Record<string, Page>} */
const ROUTES = {
  "": overviewPage,
  "attention/:concern": concernPage,
  queues: queuesPage,
  "queues/:vhost/:name": queuePage,
  "queues/:vhost/:name/:tab": queuePage,
  exchanges: exchangesPage,
  "exchanges/:vhost/:name": exchangePage,
  "exchanges/:vhost/:name/:tab": exchangePage,
  bindings: bindingsPage,
  streams: streamsPage,
  flow: flowPage,
  "dead-letters": deadLettersPage,
  archive: archivesPage,
  "archive/:vhost/:name": archivePage,
  jobs: jobsPage,
  connections: connectionsPage,
  "connections/:name": connectionPage,
  channels: channelsPage,
  "channels/:name": channelPage,
  consumers: consumersPage,
  cluster: clusterPage,
  policies: policiesPage,
  vhosts: vhostsPage,
  "vhosts/:name": vhostPage,
  users: usersPage,
  "users/:name": userPage,
  definitions: definitionsPage,
};

/** @param {string[]} path */
export function findRoute(path) {
  for (const [pattern, page] of Object.entries(ROUTES)) {
    const parts = pattern.split("/").filter(Boolean);
    if (parts.length === path.length && parts.every((part, index) => part.startsWith(":") || part === path[index])) {
      return { page, params: Object.fromEntries(parts.map((part, index) => [part.slice(1), path[index]])) };
    }
  }
  return undefined;
}
