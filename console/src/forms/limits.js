// The limits of a user or of a virtual host.

import { call } from "../lib/api.js";
import { count } from "../lib/format.js";
import { hasTag } from "../lib/session.js";
import { openForm } from "../ui/dialog.js";
import { sideBySide, textField } from "../ui/fields.js";
import { button, card, facts, muted } from "../ui/parts.js";

const LIMITS = {
  user: { "max-connections": "Connections", "max-channels": "Channels" },
  vhost: { "max-connections": "Connections", "max-queues": "Queues" },
};

/** @param {"user" | "vhost"} kind @param {string} name @param {Record<string, number>} values */
export function limitsCard(kind, name, values) {
  const limits = Object.entries(LIMITS[kind]).map(([key, label]) => ({
    key,
    label,
    most: values[key] >= 0 ? values[key] : null,
  }));
  const edit = () =>
    openForm({
      title: `Limits of ${name}`,
      fields: sideBySide(
        limits.map(({ key, label, most }) =>
          textField(label, key, { type: "number", min: 0, value: most, placeholder: "No limit" }),
        ),
      ),
      submit: "Save",
      async action(given) {
        for (const [key, value] of Object.entries(given)) {
          await call(value ? "PUT" : "DELETE", [`${kind}-limits`, name, key], { body: { value } });
        }
        return "Saved the limits. What is open already stays.";
      },
    });
  const shown = facts(limits.map(({ label, most }) => [label, most === null ? muted("No limit") : count(most)]));
  return card(
    "Limits",
    shown,
    hasTag("administrator") && button("Change", edit, { kind: "small", name: "Change the limits" }),
  );
}
