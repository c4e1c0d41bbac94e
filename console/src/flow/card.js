// A live picture of the flow, of a whole virtual host or around one queue or exchange.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { card, emptyState, linkButton, notice } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { flowLegend, flowPicture, titleOf } from "./picture.js";

/** @import { Flow, FlowNode } from "./picture.js" */

const NAMED_IN_LOOPS = 6;

/** @param {Flow} flow */
function loopNotice({ nodes, edges }) {
  const looping = edges.filter((edge) => edge.in_loop).map((edge) => nodes[edge.from]);
  const queues = looping.filter((node) => node.kind === "queue");
  const names = [...new Set((queues.length > 0 ? queues : looping).map(titleOf))];
  if (names.length === 0) return null;
  const list = names.slice(0, NAMED_IN_LOOPS).join(", ") + (names.length > NAMED_IN_LOOPS ? " and others" : "");
  const advice =
    queues.length > 0 && " That is how retries work, but only x-dead-letter-limit or the consumer ends them.";
  return h("p.loops", {}, `Messages can go round through ${list}.`, advice);
}

/**
 * @param {AbortSignal} signal
 * @param {string} vhost
 * @param {{queue?: string, exchange?: string}} focus
 * @param {(node: FlowNode) => boolean} [isOnRoute] Dims all else.
 */
export function flowCard(signal, vhost, focus, isOnRoute) {
  /** @param {FlowNode} node */
  const stateOf = (node) => {
    if (isOnRoute) return isOnRoute(node) ? "marked" : "dimmed";
    return focus[node.kind] === node.name ? "marked" : "";
  };
  /** @param {Flow} flow */
  const render = (flow) => {
    if (flow.nodes.length === 0) {
      const advice = "Create a queue and bind it to an exchange, and the way that messages take appears here.";
      return emptyState("flow", "Nothing flows yet", advice, linkButton("Go to the queues", "#/queues"));
    }
    const omitted = `${plural(flow.omitted, "more queue or exchange", "more queues and exchanges")} found no room.`;
    return [
      flow.omitted > 0 && notice("info", `${omitted} Open one, and then its tab Flow, to see what is around it.`),
      flowPicture(vhost, flow, stateOf),
      h("footer", {}, flowLegend(), loopNotice(flow)),
    ];
  };
  return card(null, view(new Live(signal, (attempt) => get(["flow", vhost], focus, attempt)), render));
}
