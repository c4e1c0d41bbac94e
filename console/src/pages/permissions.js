// The permissions of a user, or those in a virtual host.

import { editPermission, revoke } from "../forms/permission.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Live } from "../lib/live.js";
import { button, card, code, link, muted, row } from "../ui/parts.js";
import { actionsColumn, table } from "../ui/table.js";
import { view } from "../ui/view.js";

/** @import { Permission } from "../forms/permission.js" */

/** @param {AbortSignal} signal @param {{user: string} | {vhost: string}} owner @param {boolean} isTopic */
function permissionCard(signal, owner, isTopic) {
  const path = [
    ...("user" in owner ? ["users", owner.user] : ["vhosts", owner.vhost]),
    isTopic ? "topic-permissions" : "permissions",
  ];
  /** @type {Live<Permission[]>} */
  const permissions = new Live(signal, (attempt) => get(path, {}, attempt));
  /** @param {string} title @param {"configure" | "write" | "read"} right */
  const pattern = (title, right) => ({
    title,
    cell: (/** @type {Permission} */ { [right]: source }) => (source ? code(source) : muted("Nothing")),
  });
  /** @param {Permission} it */
  const buttons = (it) =>
    row(
      button("Change", () => editPermission(isTopic, it), {
        kind: "small",
        name: `Change the permissions of ${it.user} in ${it.vhost}`,
      }),
      button("Remove", () => revoke(it), {
        kind: "small danger",
        name: `Remove the permissions of ${it.user} in ${it.vhost}`,
      }),
    );
  /** @type {import("../ui/table.js").Column<Permission>[]} */
  const columns = [
    "user" in owner
      ? { title: "Virtual host", kind: "name", cell: ({ vhost }) => link(vhost, ["vhosts", vhost]) }
      : { title: "User", kind: "name", cell: ({ user }) => link(user, ["users", user]) },
    isTopic ? { title: "Exchange", cell: (it) => it.exchange } : pattern("Configure", "configure"),
    pattern("Write", "write"),
    pattern("Read", "read"),
    actionsColumn(buttons),
  ];
  const none = isTopic
    ? "None, so any routing key is allowed."
    : "None. Without permissions in a virtual host, a user cannot connect to it.";
  const title = isTopic ? "Topic permissions" : "Permissions";
  return card(
    title,
    view(permissions, (rows) =>
      rows.length > 0
        ? table(columns, rows, { key: (it) => [it.user, it.vhost, it.exchange] })
        : h("p.body.muted", {}, none),
    ),
    button("Add", () => editPermission(isTopic, owner), {
      icon: "plus",
      kind: "small",
      name: `Add ${title.toLowerCase()}`,
    }),
  );
}

/** @param {AbortSignal} signal @param {{user: string} | {vhost: string}} owner */
export function permissionCards(signal, owner) {
  return [permissionCard(signal, owner, false), permissionCard(signal, owner, true)];
}
