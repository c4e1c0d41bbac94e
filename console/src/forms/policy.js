// Creating, changing and deleting a policy.

import { call } from "../lib/api.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { input, selectField, sideBySide, textField, vhostField } from "../ui/fields.js";
import { pairsField } from "../ui/pairs.js";
import { code } from "../ui/parts.js";
import { ALTERNATE, POLICY_KEYS } from "./presets.js";

/** @typedef {{vhost: string, name: string, pattern: string, "apply-to": string, priority: number, definition: import("../lib/types.js").Fields}} Policy */

const SUBJECTS = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];

/** @param {string} resource `policies` or `operator-policies`. @param {Policy} [policy] */
export function editPolicy(resource, policy) {
  const definition = pairsField("Definition", { initial: policy?.definition, presets: [...POLICY_KEYS, ALTERNATE] });
  openForm({
    title: policy ? `Change ${policy.name}` : `Create ${resource === "policies" ? "a" : "an operator"} policy`,
    fields: [
      sideBySide(
        textField("Name", "name", { required: true, value: policy?.name, readonly: !!policy }),
        policy ? input("vhost", { type: "hidden", value: policy.vhost }) : vhostField(),
      ),
      textField(
        "Pattern",
        "pattern",
        { required: true, value: policy?.pattern, placeholder: "^orders\\." },
        "A regular expression for names. A limit or a TTL acts at once on the queues that match, and can drop their messages.",
      ),
      sideBySide(
        selectField("Applies to", "subject", SUBJECTS, policy?.["apply-to"]),
        textField("Priority", "priority", { type: "number", required: true, value: policy?.priority ?? 0 }),
      ),
      definition.element,
    ],
    submit: "Save",
    async action({ vhost, name, pattern, subject, priority }) {
      const body = { pattern, "apply-to": subject, priority, definition: definition.read() };
      await call("PUT", [resource, vhost, name], { body });
      return `Saved the policy ${name}.`;
    },
  });
}

/** @param {string} resource @param {Policy} policy */
export function deletePolicy(resource, { vhost, name, pattern }) {
  confirmLoss(
    `Delete ${name}?`,
    "Delete",
    () => [
      "What matches ",
      code(pattern),
      " loses these settings at once, and takes those of the next policy by priority.",
    ],
    async () => {
      await call("DELETE", [resource, vhost, name]);
      return `Deleted the policy ${name}.`;
    },
  );
}
