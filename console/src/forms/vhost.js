// Creating, changing and deleting a virtual host.

import { go, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { checkField, selectField, textField } from "../ui/fields.js";
import { strong } from "../ui/parts.js";

/**
 * @typedef {object} Vhost
 * @property {string} name
 * @property {string} description
 * @property {string} default_queue_type
 * @property {boolean} [protected_from_deletion]
 * @property {number} messages
 * @property {number} messages_ready
 * @property {number} messages_unacknowledged
 * @property {import("../lib/types.js").MessageStats} [message_stats]
 */

/** @param {Vhost} [vhost] */
export function editVhost(vhost) {
  openForm({
    title: vhost ? `Change ${vhost.name}` : "Create a virtual host",
    fields: [
      !vhost && textField("Name", "name", { required: true }, "You get all permissions in it."),
      textField("Description", "description", { value: vhost?.description }),
      selectField(
        "Default queue type",
        "default_queue_type",
        ["classic", "quorum", "stream"],
        vhost?.default_queue_type,
      ),
      checkField("Protect it from deletion", "protect", !!vhost?.protected_from_deletion),
    ],
    submit: vhost ? "Save" : "Create",
    async action({ name = vhost?.name ?? "", protect, ...rest }) {
      await call("PUT", ["vhosts", name], { body: { ...rest, protected_from_deletion: !!protect } });
      go(href(["vhosts", name]));
      return `Saved the virtual host ${name}.`;
    },
  });
}

/** @param {Vhost} vhost */
export function deleteVhost({ name }) {
  confirmLoss(
    `Delete ${name}?`,
    "Delete",
    async (signal) => {
      const counted = { page: 1, page_size: 1 };
      const [{ messages }, { concerns }, queues, connections] = await Promise.all([
        get(["vhosts", name], {}, signal),
        get(["attention", name], {}, signal),
        get(["queues", name], counted, signal),
        get(["vhosts", name, "connections"], counted, signal),
      ]);
      const parked = concerns.find((/** @type {{concern: string}} */ it) => it.concern === "parked")?.messages ?? 0;
      return [
        `This removes ${plural(queues.total_count, "queue")} with `,
        strong(plural(messages + parked, "message")),
        `, and all exchanges, policies and permissions in it, for good. It closes ${plural(connections.total_count, "connection")}.`,
      ];
    },
    async () => {
      await call("DELETE", ["vhosts", name]);
      go(href(["vhosts"]));
      return `Deleted the virtual host ${name}.`;
    },
  );
}
