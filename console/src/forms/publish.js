// Publishing one message.

import { exchangeName } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isJson } from "../messages/json.js";
import { openForm } from "../ui/dialog.js";
import { checkField, field, input, sideBySide, textField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";

/** @param {string} vhost @param {{exchange: string} | {queue: string}} target */
export function publish(vhost, target) {
  const exchange = exchangeName("exchange" in target ? target.exchange : "");
  const headers = pairsField("Headers", {
    presets: [{ label: "Delay", name: "x-delay", kind: "number", example: "Milliseconds" }],
  });
  const texts = ["message_id", "correlation_id", "content_type", "reply_to", "type", "expiration"];
  const properties = pairsField("Properties", {
    presets: [
      ...texts.map((name) => ({ label: name, name, kind: /** @type {const} */ ("text"), example: "Value" })),
      { label: "priority", name: "priority", kind: "number", example: "0 to 255" },
    ],
  });
  openForm({
    title: `Publish to ${"queue" in target ? target.queue : exchange}`,
    fields: [
      "queue" in target
        ? input("routing_key", { type: "hidden", value: target.queue })
        : textField("Routing key", "routing_key"),
      field("Body", h("textarea", { name: "payload", rows: 6, spellcheck: "false" })),
      sideBySide(
        checkField("Persistent", "persistent", true, "It outlasts a restart."),
        checkField("Base64", "base64", false, "The body above is encoded bytes."),
      ),
      headers.element,
      properties.element,
    ],
    submit: "Publish",
    async action({ routing_key, payload, persistent, base64 }) {
      const given = headers.read();
      const body = {
        routing_key,
        payload,
        payload_encoding: base64 ? "base64" : "string",
        properties: {
          delivery_mode: persistent ? 2 : 1,
          ...(isJson(payload) && { content_type: "application/json" }),
          ...(Object.keys(given).length > 0 && { headers: given }),
          ...properties.read(),
        },
      };
      const { routed } = await call("POST", ["exchanges", vhost, exchange, "publish"], { body });
      if (!routed)
        throw new Error("It was published, but no queue took it. Check the routing key against the bindings.");
      return "Published and confirmed.";
    },
  });
}
