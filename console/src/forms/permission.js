// Granting and revoking permissions, on resources or on the keys of a topic exchange.

import { call } from "../lib/api.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { input, nameField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { strong } from "../ui/parts.js";

/** @typedef {{user: string, vhost: string, exchange?: string, configure?: string, write: string, read: string}} Permission */

/** @param {boolean} isTopic @param {Partial<Permission>} known */
export function editPermission(isTopic, known) {
  /** @param {string} label @param {"configure" | "write" | "read"} right @param {string} hint */
  const pattern = (label, right, hint) => textField(label, right, { value: known[right] ?? ".*", class: "mono" }, hint);
  const patterns = isTopic
    ? [
        nameField("Topic exchange", "exchange", ({ vhost }) => ["exchanges", vhost], {
          required: true,
          value: known.exchange,
          readonly: !!known.exchange,
        }),
        pattern("Write", "write", "A regular expression for the routing keys of publishes."),
        pattern("Read", "read", "The same for the keys of bindings."),
      ]
    : [
        pattern(
          "Configure",
          "configure",
          "A regular expression for the names to declare and delete. An empty one allows nothing.",
        ),
        pattern("Write", "write", "To publish to, and to bind as a destination."),
        pattern("Read", "read", "To consume, browse and purge, and to bind as a source."),
      ];
  openForm({
    title: `Set ${isTopic ? "topic " : ""}permissions${known.user ? ` of ${known.user}` : ""}${known.vhost ? ` in ${known.vhost}` : ""}`,
    fields: [
      sideBySide(
        known.user
          ? input("user", { type: "hidden", value: known.user })
          : nameField("User", "user", () => ["users"], { required: true }),
        known.vhost ? input("vhost", { type: "hidden", value: known.vhost }) : vhostField(),
      ),
      patterns,
    ],
    submit: "Save",
    async action({ user, vhost, ...body }) {
      await call("PUT", [isTopic ? "topic-permissions" : "permissions", vhost, user], { body });
      return `Saved the permissions of ${user} in ${vhost}.`;
    },
  });
}

/** @param {Permission} permission */
export function revoke({ user, vhost, exchange }) {
  const path = exchange === undefined ? ["permissions", vhost, user] : ["topic-permissions", vhost, user, exchange];
  confirmLoss(
    "Remove these permissions?",
    "Remove",
    () =>
      exchange === undefined
        ? [strong(user), " loses all access to ", strong(vhost), ", and their connections there are closed."]
        : [strong(user), " may then use any routing key on ", strong(exchange), "."],
    async () => {
      await call("DELETE", path);
      return `Removed the permissions of ${user}.`;
    },
  );
}
