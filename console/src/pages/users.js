// Users, and one of them.

import { limitsCard } from "../forms/limits.js";
import { deleteUser, editUser } from "../forms/user.js";
import { get } from "../lib/api.js";
import { Live } from "../lib/live.js";
import { user as self } from "../lib/session.js";
import { listing } from "../ui/listing.js";
import { badge, button, link, muted, pageHeader } from "../ui/parts.js";
import { view } from "../ui/view.js";
import { permissionCards } from "./permissions.js";

/** @import { Permission } from "../forms/permission.js" */
/** @import { User } from "../forms/user.js" */
/** @import { Visit } from "../lib/types.js" */

/** @param {User} user */
function tagsOf({ tags }) {
  return tags.length > 0 ? tags.map((tag) => badge(tag, tag === "administrator" ? "info" : "plain")) : muted("No tags");
}

/** @param {Visit} visit */
export async function usersPage({ signal }) {
  /** @type {Permission[]} */
  const permissions = await get(["permissions"], { columns: "user,vhost" }, signal);
  const granted = Map.groupBy(permissions, (it) => it.user);
  /** @param {User} user */
  const vhostsOf = ({ name }) =>
    granted.get(name)?.map(({ vhost }, index) => [index > 0 && ", ", link(vhost, ["vhosts", vhost])]) ??
    badge("no access", "warn");
  /** @type {import("../ui/table.js").Column<User>[]} */
  const columns = [
    {
      title: "Name",
      kind: "name",
      sort: "name",
      cell: ({ name }) => [link(name, ["users", name]), name === self.name && badge("you")],
    },
    { title: "Tags", sort: "tags", cell: tagsOf },
    { title: "Virtual hosts", kind: "name", cell: vhostsOf },
    { title: "Logs in with", cell: (it) => (it.password_hash ? "A password" : "A certificate only") },
  ];
  return [
    pageHeader("Users", { actions: button("Create a user", () => editUser(), { icon: "plus", kind: "primary" }) }),
    listing(signal, { noun: "users", path: ["users"], byName: true, columns, key: (it) => it.name, empty: () => null }),
  ];
}

/** @param {Visit} visit */
export async function userPage({ params: { name }, signal }) {
  /** @type {Live<User>} */
  const live = new Live(signal, (attempt) => get(["users", name], {}, attempt));
  await live.first();
  /** @param {User} user */
  const header = (user) =>
    pageHeader(name, {
      parent: ["Users", ["users"]],
      about: tagsOf(user),
      actions: [
        button("Change", () => editUser(user)),
        button("Delete", () => deleteUser(user), { icon: "trash", kind: "danger" }),
      ],
    });
  return [
    view(live, header),
    permissionCards(signal, { user: name }),
    view(live, (user) => limitsCard("user", name, user.limits), { quiet: true }),
  ];
}
