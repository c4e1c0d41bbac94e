// Policies and operator policies.

import { deletePolicy, editPolicy } from "../forms/policy.js";
import { hrefWith } from "../lib/address.js";
import { hasTag, inChosenVhost } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { button, code, emptyState, fieldList, pageHeader, row, strong, switcher } from "../ui/parts.js";
import { actionsColumn, numberColumn, vhostColumn } from "../ui/table.js";

/** @import { Policy } from "../forms/policy.js" */

/** @param {import("../lib/types.js").Visit} visit */
export function policiesPage({ query, signal }) {
  const isOperators = !!query.operator;
  const [resource, needs] = isOperators
    ? /** @type {const} */ (["operator-policies", "administrator"])
    : /** @type {const} */ (["policies", "policymaker"]);
  const refusal = !hasTag(needs) && `You need the tag ${needs} for this`;
  /** @param {Policy} policy */
  const buttons = (policy) =>
    row(
      button("Change", () => editPolicy(resource, policy), { kind: "small", refusal, name: `Change ${policy.name}` }),
      button("Delete", () => deletePolicy(resource, policy), {
        kind: "small danger",
        refusal,
        name: `Delete ${policy.name}`,
      }),
    );
  /** @type {import("../ui/table.js").Column<Policy>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: (it) => strong(it.name) },
    vhostColumn(),
    { title: "Pattern", sort: "pattern", cell: (it) => code(it.pattern) },
    { title: "Applies to", sort: "apply-to", cell: (it) => it["apply-to"].replace("_", " ") },
    { title: "Definition", kind: "name", cell: (it) => fieldList(it.definition) },
    numberColumn("Priority", "priority"),
    actionsColumn(buttons),
  ];
  const advice = isOperators
    ? "An operator policy sets limits that no client and no other policy can exceed."
    : "A policy gives settings, such as a dead-letter exchange, to all queues whose names match, without a change to any client.";
  return [
    pageHeader("Policies", {
      about: "Of those that match a queue or an exchange, the one with the highest priority applies.",
      actions: button("Create a policy", () => editPolicy(resource), { icon: "plus", kind: "primary", refusal }),
    }),
    switcher("tabs", "Kind", [
      { label: "Policies", to: hrefWith({ operator: null, page: null }), isCurrent: !isOperators },
      { label: "Operator policies", to: hrefWith({ operator: true, page: null }), isCurrent: isOperators },
    ]),
    listing(signal, {
      noun: "policies",
      path: inChosenVhost(resource),
      columns,
      key: ({ vhost, name }) => [vhost, name],
      empty: () => emptyState("policy", `No ${resource.replace("-", " ")} yet`, advice),
      tools: vhostPicker(),
    }),
  ];
}
