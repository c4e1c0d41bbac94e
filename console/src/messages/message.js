// One message: a line that opens to show all of it.

import { h } from "../lib/dom.js";
import { bytes, dateTime, plain } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { badge, code, facts, muted, queueLink, row } from "../ui/parts.js";
import { numberColumn, table } from "../ui/table.js";
import { bodyPreview, bodyView } from "./body.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Fields, Message } from "../lib/types.js" */

/** @param {string | null | undefined} reason */
export function reasonBadge(reason) {
  return reason && badge(reason.replaceAll("_", " "), reason === "expired" || reason === "maxlen" ? "warn" : "bad");
}

/** @param {string} title @param {Child} content */
function part(title, content) {
  return h("section", {}, h("h3", {}, title), content);
}

/** @param {Fields} fields */
function fieldFacts(fields) {
  return facts(Object.entries(fields).map(([name, value]) => [name, code(plain(value))]));
}

/** A client can send anything under this header, which is then shown as any other. @param {unknown} deaths @returns {deaths is Fields[]} */
function isHistory(deaths) {
  return Array.isArray(deaths) && deaths.length > 0 && deaths.every((death) => typeof death?.queue === "string");
}

/** @param {Fields[]} deaths */
function deathTable(deaths) {
  return table(
    [
      { title: "Queue", kind: "name", cell: (death) => plain(death.queue) },
      { title: "Reason", cell: (death) => reasonBadge(plain(death.reason)) },
      { ...numberColumn("Times", "count"), cell: (death) => plain(death.count) },
      { title: "First at", cell: ({ time }) => typeof time === "number" && dateTime(time * 1000) },
    ],
    deaths,
  );
}

/** @param {string} vhost @param {Message} message @param {Child} actions */
function details(vhost, message, actions) {
  const { headers = {}, ...properties } = message.properties;
  const { "x-death": deaths, ...others } = headers;
  const shownHeaders = isHistory(deaths) ? others : headers;
  const when = (/** @type {number | undefined} */ time) => time && dateTime(time);
  const envelope = facts([
    ["Id", code(message.id)],
    ["Exchange", message.exchange || muted("(default)")],
    ["Routing key", code(message.routing_key)],
    ["Key", message.key && code(message.key)],
    ["Failed in", message.origin && queueLink(vhost, message.origin)],
    ["Entered", when(message.entered_at ?? message.archived_at)],
    ["Parked", when(message.parked_at)],
    ["Due", when(message.due_at)],
    ["Deliveries", message.delivery_count || (message.redelivered && "Delivered before")],
  ]);
  return h(
    "div.message-details",
    {},
    h(
      "div",
      {},
      part("Body", bodyView(message)),
      isHistory(deaths) && part("Deaths", deathTable(deaths)),
      row(actions),
    ),
    h(
      "div",
      {},
      part("Envelope", envelope),
      Object.keys(properties).length > 0 && part("Properties", fieldFacts(properties)),
      Object.keys(shownHeaders).length > 0 && part("Headers", fieldFacts(shownHeaders)),
    ),
  );
}

/** Its details are built when it is first opened. @param {string} vhost @param {Message} message @param {(message: Message) => Child} actions */
export function messageLine(vhost, message, actions) {
  const time = message.parked_at ?? message.due_at ?? message.archived_at ?? message.entered_at;
  const element = h(
    "details.message",
    {},
    h(
      "summary",
      {},
      icon("chevron"),
      h("span.when", {}, message.due_at && "Due ", time && dateTime(time)),
      h("span.key", {}, message.routing_key || muted("(no key)")),
      h("span.preview", {}, bodyPreview(message)),
      reasonBadge(message.reason),
      h("span.size", {}, bytes(message.payload_bytes)),
    ),
  );
  element.addEventListener("toggle", () => element.append(details(vhost, message, actions(message))), { once: true });
  return element;
}
