// Creating, purging and deleting a queue.

import { go, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { checkField, selectField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";
import { strong } from "../ui/parts.js";
import { QUEUE_ARGUMENTS } from "./presets.js";

/** @import { Named, Queue } from "../lib/types.js" */

/** @param {string} [type] */
export function createQueue(type) {
  const settings = pairsField("Arguments", { presets: QUEUE_ARGUMENTS });
  openForm({
    title: "Create a queue",
    fields: [
      textField("Name", "name", { required: true, maxlength: 255 }),
      sideBySide(
        selectField("Type", "type", [["", "The virtual host’s default"], "classic", "quorum", "stream"], type),
        vhostField(),
      ),
      sideBySide(
        checkField("Durable", "durable", true, "It outlasts a restart."),
        checkField("Auto-delete", "auto_delete", false, "It goes with its last consumer."),
      ),
      settings.element,
    ],
    submit: "Create",
    async action({ vhost, name, type: chosen, durable, auto_delete }) {
      const given = { ...(chosen && { "x-queue-type": chosen }), ...settings.read() };
      await call("PUT", ["queues", vhost, name], {
        body: { durable: !!durable, auto_delete: !!auto_delete, arguments: given },
      });
      go(href(["queues", vhost, name]));
      return `Declared the queue ${name}.`;
    },
  });
}

/** @param {Named} queue */
export function purgeQueue({ vhost, name }) {
  confirmLoss(
    `Purge ${name}?`,
    "Purge",
    async (signal) => {
      /** @type {Queue} */
      const queue = await get(["queues", vhost, name], {}, signal);
      const kept = queue.messages_unacknowledged + queue.messages_parked;
      return [
        "This removes ",
        strong(plural(queue.messages - queue.messages_unacknowledged, "message")),
        " for good, and any that arrive before you confirm.",
        kept > 0 && ` It leaves ${plural(kept, "that is", "that are")} unacknowledged or parked.`,
      ];
    },
    async () => {
      await call("DELETE", ["queues", vhost, name, "contents"]);
      return `Purged ${name}.`;
    },
  );
}

/** @param {Named} queue */
export function deleteQueue({ vhost, name }) {
  confirmLoss(
    `Delete ${name}?`,
    "Delete",
    async (signal) => {
      /** @type {Queue} */
      const { messages, messages_parked, consumers } = await get(["queues", vhost, name], {}, signal);
      return [
        "This removes the queue, its bindings and ",
        strong(plural(messages + messages_parked, "message")),
        messages_parked > 0 && ` (${plural(messages_parked, "is", "are")} parked)`,
        " for good.",
        consumers > 0 && ` It cancels ${plural(consumers, "consumer")}.`,
      ];
    },
    async () => {
      await call("DELETE", ["queues", vhost, name]);
      go(href(["queues"]));
      return `Deleted the queue ${name}.`;
    },
  );
}
