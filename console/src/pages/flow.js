// How messages flow through one virtual host.

import { probeAndFlow } from "../flow/probe.js";
import { preferredVhost, user } from "../lib/session.js";
import { vhostPicker } from "../ui/listing.js";
import { pageHeader } from "../ui/parts.js";
import { noVhost } from "../ui/view.js";

/** @param {import("../lib/types.js").Visit} visit */
export async function flowPage({ signal }) {
  const vhost = preferredVhost();
  const about = "The ways that messages take through exchanges, queues and dead-letter routes.";
  return [
    pageHeader("Flow", { about, actions: vhostPicker({ only: vhost }) }),
    user.vhosts.length > 0 ? await probeAndFlow(signal, vhost) : noVhost(),
  ];
}
