// One queue.

import { flowCard } from "../flow/card.js";
import { publish } from "../forms/publish.js";
import { deleteQueue, purgeQueue } from "../forms/queue.js";
import { call, get } from "../lib/api.js";
import { compact } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { without } from "../lib/session.js";
import { messageBrowser } from "../messages/browser.js";
import { STATES } from "../messages/selection.js";
import { failureSummary } from "../messages/summary.js";
import { button, card, inVhost, pageHeader } from "../ui/parts.js";
import { tabbed } from "../ui/tabs.js";
import { act } from "../ui/toast.js";
import { view } from "../ui/view.js";
import { archiveSearch } from "./archive.js";
import { bindingList } from "./bindings.js";
import { consumerTable } from "./consumers.js";
import { queueOverview } from "./queue-overview.js";
import { queueBadges, settingOf } from "./queues.js";
import { groupTable } from "./streams.js";

/** @import { Queue, Rights, Visit } from "../lib/types.js" */

/** @param {Queue} queue @param {Rights} rights @param {Rights} onDefaultExchange */
function actions(queue, rights, onDefaultExchange) {
  const { vhost, name } = queue;
  const isPaused = queue.state === "paused";
  const toggle = () =>
    act(
      () => call("PUT", ["queues", vhost, name, isPaused ? "resume" : "pause"]),
      isPaused ? `Resumed ${name}.` : `Paused ${name}. Its consumers stay connected, and get nothing.`,
    );
  const owned = queue.exclusive && "Only its own connection may do this";
  return [
    button("Publish", () => publish(vhost, { queue: name }), {
      icon: "send",
      refusal: without(onDefaultExchange, "write"),
    }),
    button(isPaused ? "Resume" : "Pause", toggle, {
      icon: isPaused ? "play" : "pause",
      refusal: owned || without(rights, "configure"),
    }),
    queue.type !== "stream" &&
      button("Purge", () => purgeQueue(queue), { kind: "danger", refusal: owned || without(rights, "read") }),
    button("Delete", () => deleteQueue(queue), {
      icon: "trash",
      kind: "danger",
      refusal: owned || without(rights, "configure"),
    }),
  ];
}

/** @param {Visit} visit */
export async function queuePage({ params: { vhost, name, tab = "" }, signal }) {
  const path = ["queues", vhost, name];
  /** @type {Live<Queue>} */
  const live = new Live(signal, (attempt) => get(path, {}, attempt));
  const [first, rights, onDefaultExchange] = await Promise.all([
    live.first(),
    get([...path, "rights"], {}, signal),
    get(["exchanges", vhost, "amq.default", "rights"], {}, signal),
  ]);
  const isStream = first.type === "stream";
  const holder = { vhost, name, path, isStream, rights, live, states: isStream ? ["ready"] : Object.keys(STATES) };
  /** @param {(queue: Queue) => import("../lib/dom.js").Child} render */
  const liveCard = (render) => card(null, view(live, render, { quiet: true }));
  const some = (/** @type {number | undefined} */ amount) => !!amount && compact(amount);
  /** @param {Queue} queue */
  const header = (queue) =>
    pageHeader(name, {
      parent: ["Queues", ["queues"]],
      about: [inVhost(vhost), queueBadges(queue)],
      actions: actions(queue, rights, onDefaultExchange),
    });
  const tabs = await tabbed(live, path, tab, [
    { name: "", label: "Overview", content: () => queueOverview(signal, path, live) },
    {
      name: "messages",
      label: "Messages",
      content: () => messageBrowser(signal, holder),
      figure: (it) => some(it.messages + it.messages_parked),
    },
    { name: "failures", label: "Failures", content: () => failureSummary(signal, holder), hidden: isStream },
    {
      name: "groups",
      label: "Groups",
      content: () => liveCard((it) => groupTable(it, without(rights, "read"))),
      figure: (it) => some(it.groups?.length),
      hidden: !isStream,
    },
    {
      name: "consumers",
      label: "Consumers",
      content: () => liveCard((it) => consumerTable(it.consumer_details, "Queue")),
      figure: (it) => some(it.consumers),
    },
    {
      name: "bindings",
      label: "Bindings",
      content: () =>
        bindingList(
          signal,
          [...path, "bindings"],
          { vhost, destination: name, destination_type: "queue" },
          without(rights, "write"),
        ),
    },
    { name: "flow", label: "Flow", content: () => flowCard(signal, vhost, { queue: name }) },
    {
      name: "archive",
      label: "Archive",
      content: () => archiveSearch(signal, vhost, name),
      hidden: !settingOf(first, "archive"),
    },
  ]);
  return [view(live, header), ...tabs];
}
