// Creating, changing and deleting a user.

import { go, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { user as self } from "../lib/session.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { checkField, textField } from "../ui/fields.js";
import { strong } from "../ui/parts.js";

/** @typedef {{name: string, tags: string[], password_hash: string, hashing_algorithm: string, limits: Record<string, number>}} User */

const TAGS = {
  management: "Uses the console in their virtual hosts.",
  policymaker: "Also changes policies there.",
  monitoring: "Also sees all nodes and connections.",
  administrator: "May do everything.",
};

/** @param {User} [user] */
export function editUser(user) {
  const others = user?.tags.filter((tag) => !Object.hasOwn(TAGS, tag)) ?? [];
  const boxes = Object.entries(TAGS).map(([tag, meaning]) => checkField(tag, tag, !!user?.tags.includes(tag), meaning));
  openForm({
    title: user ? `Change ${user.name}` : "Create a user",
    fields: [
      !user && textField("Name", "name", { required: true }),
      textField(
        "Password",
        "password",
        { type: "password", autocomplete: "new-password" },
        user ? "Leave it empty to keep the present one." : "Without one, the user can log in only with a certificate.",
      ),
      h("fieldset", {}, h("legend", {}, "Tags, which an application needs none of"), h("div.checks", {}, boxes)),
    ],
    submit: user ? "Save" : "Create",
    async action({ name = user?.name ?? "", password, ...ticked }) {
      if (!user && (await get(["users"], { columns: "name" })).some((/** @type {User} */ it) => it.name === name)) {
        throw new Error(`There is a user ${name} already.`);
      }
      // A put replaces the user, so a password that stays has to be sent back as its hash.
      const { password_hash, hashing_algorithm } = user ? await get(["users", name]) : {};
      const secret = password ? { password } : { password_hash, hashing_algorithm };
      await call("PUT", ["users", name], { body: { ...secret, tags: [...Object.keys(ticked), ...others] } });
      go(href(["users", name]));
      return `Saved the user ${name}.`;
    },
  });
}

/** @param {User} user */
export function deleteUser({ name }) {
  confirmLoss(
    `Delete ${name}?`,
    "Delete",
    async (signal) => {
      const { total_count } = await get(["connections", "username", name], { page: 1, page_size: 1 }, signal);
      return [
        "This removes the user and their permissions, and closes ",
        strong(plural(total_count, "connection")),
        ".",
        name === self.name && [" ", strong("It is you, so you will be locked out.")],
      ];
    },
    async () => {
      await call("DELETE", ["users", name]);
      go(href(["users"]));
      return `Deleted the user ${name}.`;
    },
  );
}
