// "Where would this go?": routes an imagined message, and marks its way in the picture.

import { exchangeName, go, here, hrefWith } from "../lib/address.js";
import { ApiError, call, messageOf, parseJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, plural } from "../lib/format.js";
import { handleSubmit } from "../ui/dialog.js";
import { nameField, textField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";
import { card, exchangeLink, linkButton, notice, queueLink, strong } from "../ui/parts.js";
import { flowCard } from "./card.js";

/** @typedef {{routed: boolean, queues: string[], exchanges: string[], delayed_at: string[], delay_ms?: number}} Itinerary */

const NAMED = 12;

/** @param {string[]} names @param {(name: string) => Node} link */
function links(names, link) {
  const rest = names.length > NAMED && ` and ${count(names.length - NAMED)} more`;
  return h(
    "span",
    {},
    names.slice(0, NAMED).map((name, index) => [index > 0 && ", ", link(name)]),
    rest,
  );
}

/** @param {string} vhost @param {Itinerary} itinerary */
function verdict(vhost, { routed, queues, exchanges, delayed_at, delay_ms = 0 }) {
  const toExchange = (/** @type {string} */ name) => exchangeLink(vhost, name);
  const sentences = [
    queues.length > 0 && [
      strong(`It would reach ${plural(queues.length, "queue")}: `),
      links(queues, (name) => queueLink(vhost, name)),
      ". ",
    ],
    delayed_at.length > 0 && [
      `It would wait ${duration(delay_ms)} at `,
      links(delayed_at, toExchange),
      ", and be routed then. ",
    ],
    !routed && [
      strong("No queue would take it. "),
      "Check the routing key, add a binding, or give the exchange an alternate. ",
    ],
    exchanges.length > 0 && ["On its way it would pass ", links(exchanges, toExchange), "."],
  ];
  return notice(routed ? "good" : "warn", sentences);
}

/** @param {string} vhost @param {string} exchange @param {AbortSignal} signal */
async function ask(vhost, exchange, signal) {
  const { key, headers = "{}" } = here().query;
  try {
    const body = { routing_key: key, properties: { headers: parseJson(headers) } };
    /** @type {Itinerary} */
    const found = await call("POST", ["exchanges", vhost, exchangeName(exchange), "route"], { body, signal });
    return { found, headers: body.properties.headers, answer: verdict(vhost, found) };
  } catch (error) {
    const isMissing = error instanceof ApiError && error.status === 404;
    return { answer: notice("bad", isMissing ? `There is no exchange “${exchange}”.` : messageOf(error)) };
  }
}

/**
 * @param {AbortSignal} signal
 * @param {string} vhost
 * @param {string} [fixed] The exchange, where the page is about one.
 */
export async function probeAndFlow(signal, vhost, fixed) {
  const { query } = here();
  const exchange = fixed ?? query.exchange ?? "";
  const { found, headers, answer } = query.key === undefined ? { answer: null } : await ask(vhost, exchange, signal);
  const [pairs, problem] = [pairsField("Headers", { initial: headers }), h("div.problem", { role: "status" }, answer)];
  const form = h(
    "form.body.probe",
    {},
    h(
      "div.fields",
      {},
      fixed === undefined &&
        nameField("Exchange", "exchange", () => ["exchanges", vhost], {
          value: exchange,
          placeholder: "(default)",
          "data-focus": "exchange",
        }),
      textField("Routing key", "key", { value: query.key, "data-focus": "key" }),
      pairs.element,
      h("button.button.primary", { "data-focus": "trace" }, "Trace"),
      answer && linkButton("Clear", hrefWith({ exchange: null, key: null, headers: null })),
    ),
    problem,
  );
  handleSubmit(form, problem, (values) => {
    const given = JSON.stringify(pairs.read());
    go(hrefWith({ exchange: values.exchange, key: values.key, headers: given === "{}" ? null : given }));
  });
  const onRoute = found && { queue: found.queues, exchange: [exchange, ...found.exchanges, ...found.delayed_at] };
  const focus = { exchange: found && exchange !== "" ? exchange : fixed || undefined };
  return [
    card("Where would this go?", form),
    flowCard(signal, vhost, focus, onRoute && ((node) => onRoute[node.kind].includes(node.name))),
  ];
}
