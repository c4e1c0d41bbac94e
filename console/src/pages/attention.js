// What needs attention: the summary on the overview, and the lists behind it.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, duration, plural } from "../lib/format.js";
import { user } from "../lib/session.js";
import { icon } from "../ui/icons.js";
import { listing } from "../ui/listing.js";
import { badge, emptyState, link, linkButton, muted, pageHeader, switcher } from "../ui/parts.js";
import { actionsColumn, numberColumn, vhostColumn } from "../ui/table.js";
import { notFound } from "../ui/view.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { BrokerNode, Queue, Visit } from "../lib/types.js" */
/** @import { Icon } from "../ui/icons.js" */
/** @typedef {{concern: string, kind: string, vhost: string, name: string, messages: number, head_message_age_ms: number}} Finding */
/** @typedef {{alarm: string | null, backlog: Pick<Queue, "messages_ready" | "messages_ready_details" | "messages_unacknowledged">, concerns: {concern: string, count: number, messages: number, worst: Finding[]}[]}} Attention */

/**
 * @typedef {object} Concern
 * @property {string} title
 * @property {(queues: number, messages: number) => string} headline
 * @property {string} advice
 * @property {Icon} icon
 * @property {"bad" | "warn"} tone
 * @property {[string, string]} remedy The label and the tab at which to start.
 * @property {string} [state]
 */

/** @type {Record<string, Concern>} */
const CONCERNS = {
  storm: {
    title: "Retry storms",
    headline: (queues) => `A retry storm in ${plural(queues, "queue")}`,
    advice:
      "Messages keep failing and coming round, and the brake is slowing them. Pause the queue, or set a dead-letter limit.",
    icon: "loop",
    tone: "bad",
    remedy: ["See the loop", "flow"],
  },
  growing: {
    title: "Growing backlogs",
    headline: (queues) => `A growing backlog in ${plural(queues, "queue")}`,
    advice: "Messages arrive faster than the consumers take them.",
    icon: "rising",
    tone: "warn",
    remedy: ["See the consumers", "consumers"],
  },
  parked: {
    title: "Parked messages",
    headline: (_, messages) => plural(messages, "parked message"),
    advice: "They could go nowhere else. Most are kept for 7 days.",
    icon: "parked",
    tone: "warn",
    remedy: ["See why", "failures"],
    state: "parked",
  },
  dead_letters: {
    title: "Dead-letter queues",
    headline: (_, messages) => plural(messages, "dead letter"),
    advice: "They wait for someone to redrive or delete them.",
    icon: "dead",
    tone: "warn",
    remedy: ["See why", "failures"],
    state: "ready",
  },
  unconsumed: {
    title: "Queues without consumers",
    headline: (queues) => `${plural(queues, "queue")} without consumers`,
    advice: "Messages wait, and nobody is reading.",
    icon: "consumer",
    tone: "warn",
    remedy: ["Browse", "messages"],
  },
  paused: {
    title: "Paused queues",
    headline: (queues) => plural(queues, "paused queue"),
    advice: "Nothing is delivered until someone resumes them.",
    icon: "pause",
    tone: "warn",
    remedy: ["Browse", "messages"],
  },
};

/** @param {Finding} finding */
function remedyOf({ concern, kind, vhost, name }) {
  return href([`${kind}s`, vhost, name, CONCERNS[concern].remedy[1]], { state: CONCERNS[concern].state });
}

/** @param {Icon} picture @param {string} tone @param {string} headline @param {string} advice @param {Child} [places] */
function item(picture, tone, headline, advice, places) {
  return h(
    "li",
    { class: tone, "data-key": picture },
    h("span.sign", {}, icon(picture)),
    h("div", {}, h("strong", {}, headline), h("p", {}, advice)),
    h("div.chips", {}, places),
  );
}

/** @param {Attention["concerns"][number]} found */
function concernItem({ concern, count: queues, messages, worst }) {
  const { icon: picture, tone, headline, advice } = CONCERNS[concern];
  /** @param {Finding} finding */
  const chip = (finding) =>
    h(
      "a.button.chip",
      { href: remedyOf(finding), title: user.vhosts.length > 1 ? `In ${finding.vhost}` : null },
      h("span", {}, finding.name),
      " ",
      h("strong", {}, count(finding.messages)),
    );
  const rest = queues > worst.length && link(`${count(queues - worst.length)} more`, ["attention", concern]);
  return item(picture, tone, headline(queues, messages), advice, [worst.map(chip), rest]);
}

/** @param {Attention} attention @param {BrokerNode[]} nodes */
export function attentionList({ alarm, concerns }, nodes) {
  const down = nodes.filter((node) => !node.running).map((node) => node.name);
  const toCluster = nodes.length > 0 && linkButton("See the nodes", href(["cluster"]), { kind: "chip" });
  const items = [
    alarm &&
      item(
        "warning",
        "bad",
        `Publishers are blocked: ${alarm}`,
        "Consumers carry on. Free some room, or drain or purge a large queue.",
        toCluster,
      ),
    down.length > 0 &&
      item(
        "cluster",
        "bad",
        `${plural(down.length, "node is", "nodes are")} down: ${down.join(", ")}`,
        "A replicated queue works while most of its members run.",
        toCluster,
      ),
    ...concerns.map(concernItem),
  ].filter(Boolean);
  const calm = item(
    "check",
    "good",
    "Nothing needs attention",
    "No alarms, no growing backlogs, no dead letters, and nothing waits without a consumer.",
  );
  return h("section.card", { "aria-label": "Needs attention" }, h("ul.attention", {}, items.length > 0 ? items : calm));
}

/** @param {AbortSignal} signal @param {string} concern @param {Child} [tools] */
function findingList(signal, concern, tools) {
  const { icon: picture, remedy } = CONCERNS[concern];
  /** @type {import("../ui/table.js").Column<Finding>[]} */
  const columns = [
    {
      title: "Name",
      kind: "name",
      sort: "name",
      cell: ({ kind, vhost, name }) => [link(name, [`${kind}s`, vhost, name]), kind === "exchange" && badge(kind)],
    },
    vhostColumn(),
    numberColumn("Messages", "messages"),
    { ...numberColumn("Oldest", "head_message_age_ms", duration), hidden: concern === "parked" || concern === "storm" },
    actionsColumn((finding) => linkButton(remedy[0], remedyOf(finding), { kind: "small" })),
  ];
  return listing(signal, {
    noun: "queues",
    path: ["findings"],
    query: { concern },
    byName: true,
    columns,
    key: ({ kind, vhost, name }) => [kind, vhost, name],
    empty: () =>
      emptyState(picture, "Nothing needs attention here", "Whatever turns up is listed here, and on the overview."),
    tools,
  });
}

/** @param {Visit} visit */
export function concernPage({ params: { concern }, signal }) {
  if (!Object.hasOwn(CONCERNS, concern)) return notFound();
  const { title, advice } = CONCERNS[concern];
  return [pageHeader(title, { parent: ["Overview", []], about: advice }), findingList(signal, concern)];
}

/** @param {Visit} visit */
export function deadLettersPage({ query, signal }) {
  const concern = query.show === "parked" ? "parked" : "dead_letters";
  const choices = ["dead_letters", "parked"].map((name) => ({
    label: CONCERNS[name].title,
    to: href(["dead-letters"], { show: name }),
    isCurrent: name === concern,
  }));
  return [
    pageHeader("Dead letters", {
      about: "Messages that have failed. See why, then put the right ones back and export the rest.",
    }),
    switcher("tabs", "Kind", choices),
    findingList(signal, concern, muted(CONCERNS[concern].advice)),
  ];
}
