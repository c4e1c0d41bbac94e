// Bindings: all of them, or those at one end.

import { createBinding, unbind } from "../forms/binding.js";
import { inChosenVhost } from "../lib/session.js";
import { listing, vhostPicker } from "../ui/listing.js";
import { badge, button, code, emptyState, exchangeLink, fieldList, muted, pageHeader, queueLink } from "../ui/parts.js";
import { actionsColumn, vhostColumn } from "../ui/table.js";

/** @import { Binding, Visit } from "../lib/types.js" */

/** @param {Binding} binding */
function destinationOf({ vhost, destination, destination_type }) {
  return destination_type === "queue"
    ? queueLink(vhost, destination)
    : [exchangeLink(vhost, destination), badge("exchange")];
}

/** @param {Partial<Binding>} known @param {string | false} refusal */
function shape(known, refusal) {
  /** @param {Binding} binding */
  const remove = (binding) =>
    binding.source === ""
      ? muted("Every queue has this one")
      : button("Unbind", () => unbind(binding), {
          kind: "small danger",
          refusal,
          name: `Unbind ${binding.destination} from ${binding.source}`,
        });
  /** @type {import("../ui/table.js").Column<Binding>[]} */
  const columns = [
    {
      title: "From",
      kind: "name",
      sort: "source",
      cell: (it) => exchangeLink(it.vhost, it.source),
      hidden: !!known.source,
    },
    {
      title: "Routing key",
      kind: "name",
      sort: "routing_key",
      cell: (it) => [code(it.routing_key), fieldList(it.arguments)],
    },
    { title: "To", kind: "name", sort: "destination", cell: destinationOf, hidden: !!known.destination },
    ...(known.vhost ? [] : [vhostColumn()]),
    actionsColumn(remove),
  ];
  const advice = known.destination
    ? "No exchange routes to this one."
    : "An exchange drops what no binding matches. Add one to route messages to a queue.";
  return {
    noun: "bindings",
    columns,
    key: (/** @type {Binding} */ it) => [it.vhost, it.source, it.destination_type, it.destination, it.properties_key],
    empty: () => emptyState("binding", "No bindings yet", advice),
  };
}

/** @param {AbortSignal} signal @param {string[]} path @param {Partial<Binding>} known @param {string | false} refusal */
export function bindingList(signal, path, known, refusal) {
  const tools = button("Add a binding", () => createBinding(known), { icon: "plus", refusal });
  return listing(signal, { ...shape(known, refusal), path, tools });
}

/** @param {Visit} visit */
export function bindingsPage({ signal }) {
  return [
    pageHeader("Bindings", {
      actions: button("Add a binding", () => createBinding({}), { icon: "plus", kind: "primary" }),
    }),
    listing(signal, {
      ...shape({}, false),
      path: inChosenVhost("bindings"),
      query: { explicit: true },
      tools: vhostPicker(),
    }),
  ];
}
