// Creating and deleting an exchange.

import { go, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { checkField, selectField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";
import { strong } from "../ui/parts.js";
import { ALTERNATE } from "./presets.js";

const TYPES = [
  "direct",
  "topic",
  "fanout",
  "headers",
  "x-consistent-hash",
  "x-delayed-message",
  "x-message-deduplication",
];

export function createExchange() {
  const settings = pairsField("Arguments", {
    presets: [
      ALTERNATE,
      { label: "Routing after a delay", name: "x-delayed-type", kind: "text", example: "direct, topic…" },
      { label: "Deduplication cache", name: "x-cache-size", kind: "number", example: "Keys" },
    ],
  });
  openForm({
    title: "Create an exchange",
    fields: [
      textField("Name", "name", { required: true, maxlength: 255 }),
      sideBySide(selectField("Type", "type", TYPES), vhostField()),
      sideBySide(
        checkField("Durable", "durable", true, "It outlasts a restart."),
        checkField("Auto-delete", "auto_delete", false, "It goes with its last binding."),
        checkField("Internal", "internal", false, "Only exchanges may feed it."),
      ),
      settings.element,
    ],
    submit: "Create",
    async action({ vhost, name, type, durable, auto_delete, internal }) {
      const given = { ...(type === "x-delayed-message" && { "x-delayed-type": "direct" }), ...settings.read() };
      const body = { type, durable: !!durable, auto_delete: !!auto_delete, internal: !!internal, arguments: given };
      await call("PUT", ["exchanges", vhost, name], { body });
      go(href(["exchanges", vhost, name]));
      return `Declared the exchange ${name}.`;
    },
  });
}

/** @param {import("../lib/types.js").Named} exchange */
export function deleteExchange({ vhost, name }) {
  const path = ["exchanges", vhost, name];
  confirmLoss(
    `Delete ${name}?`,
    "Delete",
    async (signal) => {
      const [{ messages_delayed = 0, messages_parked = 0 }, from, to] = await Promise.all([
        get(path, {}, signal),
        ...["source", "destination"].map((end) => get([...path, "bindings", end], { page: 1, page_size: 1 }, signal)),
      ]);
      return [
        `This removes the exchange, ${plural(from.total_count + to.total_count, "binding")} and `,
        strong(plural(messages_delayed + messages_parked, "message")),
        ". What has reached a queue stays there, and a client that publishes to the exchange gets an error.",
      ];
    },
    async () => {
      await call("DELETE", path);
      go(href(["exchanges"]));
      return `Deleted the exchange ${name}.`;
    },
  );
}
