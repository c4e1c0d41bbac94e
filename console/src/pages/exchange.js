// One exchange.

import { probeAndFlow } from "../flow/probe.js";
import { deleteExchange } from "../forms/exchange.js";
import { publish } from "../forms/publish.js";
import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, count, rate, rateOf } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { without } from "../lib/session.js";
import { messageBrowser } from "../messages/browser.js";
import { failureSummary } from "../messages/summary.js";
import {
  badge,
  button,
  card,
  exchangeLink,
  facts,
  fieldList,
  inVhost,
  link,
  notice,
  pageHeader,
  tiles,
} from "../ui/parts.js";
import { tabbed } from "../ui/tabs.js";
import { view } from "../ui/view.js";
import { bindingList } from "./bindings.js";
import { alternateOf, exchangeBadges } from "./exchanges.js";

/** @import { Exchange, Rights, Visit } from "../lib/types.js" */

/** @param {Exchange} exchange @param {string[]} path */
function summary(exchange, path) {
  const { vhost, policy, messages_delayed: delayed, messages_parked: parked = 0 } = exchange;
  const alternate = alternateOf(exchange);
  const settings = facts([
    ["Alternate exchange", alternate !== undefined && exchangeLink(vhost, alternate)],
    ["Arguments", fieldList(exchange.arguments)],
    ["Policy", policy && link(policy, ["policies"], { q: policy })],
  ]);
  const held = [
    { label: "Delayed", value: count(delayed ?? 0), note: "waiting for their time", to: href([...path, "messages"]) },
    {
      label: "Parked",
      value: count(parked),
      note: "no queue took them",
      to: href([...path, "failures"], { state: "parked" }),
    },
  ];
  return h(
    "div.columns",
    {},
    tiles([
      { label: "In", value: rate(rateOf(exchange, "publish_in")), note: "published to it" },
      { label: "Out", value: rate(rateOf(exchange, "publish_out")), note: "copies put into queues" },
      ...(delayed === undefined ? [] : held),
    ]),
    settings.hasChildNodes() && card(null, settings),
  );
}

/** @param {Exchange} exchange @param {Rights} rights */
function header(exchange, rights) {
  const { vhost, name, internal } = exchange;
  const isBuiltIn = name === "" || name.startsWith("amq.");
  return pageHeader(name || "(default)", {
    parent: ["Exchanges", ["exchanges"]],
    about: [inVhost(vhost), badge(exchange.type, "info"), exchangeBadges(exchange)],
    actions: [
      button("Publish", () => publish(vhost, { exchange: name }), {
        icon: "send",
        refusal: internal ? "It is internal" : without(rights, "write"),
      }),
      !isBuiltIn &&
        button("Delete", () => deleteExchange(exchange), {
          icon: "trash",
          kind: "danger",
          refusal: without(rights, "configure"),
        }),
    ],
  });
}

/** @param {Visit} visit */
export async function exchangePage({ params, signal }) {
  const path = ["exchanges", params.vhost, params.name];
  /** @type {Live<Exchange>} */
  const live = new Live(signal, (attempt) => get(path, {}, attempt));
  const [{ vhost, name, messages_delayed }, rights] = await Promise.all([
    live.first(),
    get([...path, "rights"], {}, signal),
  ]);
  const holder = { vhost, name, path, isStream: false, rights, live, states: ["delayed", "parked"] };
  const holdsNothing = messages_delayed === undefined;
  const overview = () => [
    view(live, (it) => summary(it, path), { quiet: true }),
    name === ""
      ? notice("info", "It routes a message to the queue that its routing key names, and takes no other bindings.")
      : bindingList(signal, [...path, "bindings", "source"], { vhost, source: name }, without(rights, "read")),
  ];
  const incoming = () =>
    bindingList(
      signal,
      [...path, "bindings", "destination"],
      { vhost, destination: name, destination_type: "exchange" },
      without(rights, "write"),
    );
  const tabs = await tabbed(live, path, params.tab ?? "", [
    { name: "", label: "Overview", content: overview },
    {
      name: "messages",
      label: "Messages",
      content: () => messageBrowser(signal, holder),
      figure: (it) => !!it.messages_delayed && compact(it.messages_delayed),
      hidden: holdsNothing,
    },
    { name: "failures", label: "Failures", content: () => failureSummary(signal, holder), hidden: holdsNothing },
    { name: "sources", label: "Sources", content: incoming, hidden: name === "" },
    { name: "flow", label: "Flow", content: () => probeAndFlow(signal, vhost, name) },
  ]);
  return [view(live, (it) => header(it, rights)), ...tabs];
}
